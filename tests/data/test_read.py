import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.data.labels import unite
from bayes_irl.data.log import UNKNOWN, has_outcome


def read(terminated=False, **arguments):
    """Arguments named in capitals are columns; one episode and one action unless they are given."""
    columns = {key.lower(): arguments.pop(key) for key in list(arguments) if key.isupper()}
    frame = pd.DataFrame({"episode": 0, "action": "go", **columns})
    return birl.read_log(frame, terminated=terminated, **arguments)


def moves(log):
    known = log.next_state != UNKNOWN
    return list(zip(log.states[log.state[known]], log.states[log.next_state[known]], strict=True))


def test_no_transition_is_invented_after_the_last_row():
    assert moves(read(STATE=[0, 1, 2])) == [(0, 1), (1, 2)]


def test_a_last_row_with_no_action_is_the_final_observation():
    log = read(STATE=[0, 1, 2, 3], ACTION=[0, 1, 0, None])
    assert moves(log) == [(0, 1), (1, 2), (2, 3)]
    assert log.actions.tolist() == [0, 1] and log.actions.dtype.kind == "i"
    assert log.notes == ()


def test_episodes_of_different_lengths_are_not_padded():
    log = read(EPISODE=[0] + [1] * 3 + [2] * 5, STATE=range(9))
    assert log.stage.tolist() == [0, 0, 1, 2, 0, 1, 2, 3, 4]
    assert has_outcome(log).tolist() == [0, 1, 1, 0, 1, 1, 1, 1, 0]


def test_only_termination_gives_the_last_row_an_outcome():
    assert read(True, STATE=[0, 1]).terminated.tolist() == [False, True]
    assert has_outcome(read(False, STATE=[0, 1])).tolist() == [True, False]


def test_terminated_has_no_default():
    with pytest.raises(birl.InputError, match=r"True: .* False: "):
        birl.read_log(pd.DataFrame({"episode": [0], "state": [0], "action": [0]}))


@pytest.mark.parametrize("terminated", [True, "before", "on it", "state == 9", "next_state == 9"])
def test_each_way_to_flag_an_ending_gives_it_to_the_last_decision(terminated):
    flags = {"BEFORE": [0, 1, None], "ON IT": ["no", "no", "yes"]}
    log = read(terminated, STATE=[0, 1, 9], ACTION=["a", "a", None], **flags)
    assert log.terminated.tolist() == [False, True]
    assert moves(log) == [(0, 1), (1, 9)]


def test_a_flag_that_is_neither_true_nor_false_is_refused():
    with pytest.raises(birl.InputError, match=r"row 1: done is 2.*done == 2"):
        read("done", STATE=[0, 1], DONE=[0, 2])


def test_an_episode_cannot_go_on_after_it_ends():
    with pytest.raises(birl.InputError, match=r"row 0: the process ends.*row 1"):
        read("done", STATE=[0, 1], DONE=[1, 0])


def test_only_the_actions_seen_exist():
    assert read(STATE=0, ACTION=[3, 0, 2]).actions.tolist() == [0, 2, 3]


def test_declared_labels_keep_their_order_and_may_be_unseen():
    log = read(STATE=[5, 7], states=range(19_999, -1, -1), actions=["stop", "go"])
    assert len(log.states) == 20_000 and moves(log) == [(5, 7)]
    assert log.action.tolist() == [1, 1]
    assert log.declared_states and log.declared_actions


def test_an_undeclared_label_is_refused_with_its_row_and_the_nearest():
    with pytest.raises(birl.InputError, match=r"row 1: 'kep' is not.*'keep'"):
        read(STATE=[0, 1], ACTION=["keep", "kep"], actions=["keep", "replace"])


def test_several_columns_make_one_state():
    log = read(X=[1, 0, 0], Y=list("abc"), state=["x", "y"])
    assert log.states.names == ["x", "y"]
    assert log.states.tolist() == [(0, "b"), (0, "c"), (1, "a")]
    assert log.state.tolist() == [2, 0, 1]
    declared = [[1, "a"], [9, "z"], [0, "c"], [0, "b"]]
    assert read(X=[1, 0, 0], Y=list("abc"), state=["x", "y"], states=declared).state[1] == 3


def test_labels_are_any_values():
    assert moves(read(STATE=[(0, 1), "home", 3])) == [((0, 1), "home"), ("home", 3)]


@pytest.mark.parametrize(
    ("labels", "note"),
    [
        (["left", "NA"], "missing='NA'"),
        ([1, 2, "n/a"], "read as missing"),
        ([1, 2, 3, "(4)"], "because it holds '(4)'"),
    ],
)
def test_a_label_that_looks_like_a_slip_gets_a_note(labels, note):
    assert note in read(STATE=labels).notes[0]


@pytest.mark.parametrize("slip", ["KEEP", "keep.", "Keep ", "ke\u200bep"])
def test_one_label_typed_in_two_ways_is_refused_or_settled(slip):
    typed = ["keep", "swap", slip, "keep"]
    for column in ("ACTION", "STATE", "KIND"):
        with pytest.raises(birl.InputError, match=r"row 2: \w+ is .* here, and 'keep' elsewhere"):
            read(**{"STATE": [0] * 4, "KIND": 0, column: typed}, covariates="kind")
    log = read(STATE=[0] * 4, ACTION=typed, actions=["keep", "swap"], terminated=False)
    assert log.action.tolist() == [0, 1, 0, 0]
    assert len(read(STATE=[0] * 4, ACTION=typed, actions=typed[:2], where="action == 'keep'")) == 3
    assert read(STATE=[0] * 4, ACTION=typed, actions=typed[:3]).action.tolist() == [0, 1, 2, 0]
    with pytest.raises(birl.InputError, match=r"row 2: kind is .* where= tests for 'keep'"):
        read(STATE=[0] * 4, KIND=typed, where="kind == 'keep'")
    assert len(read(STATE=[0] * 4, KIND=typed, where=f"kind in ('keep', '{slip}')")) == 3
    with pytest.raises(birl.InputError, match="has 'keep' among its actions"):
        unite(read(STATE=[0], ACTION="keep"), read(STATE=[0], ACTION=slip))


DAYS = pd.to_datetime(["2023-12-31", "2024-01-05", "2024-01-31", "2024-02-01"])


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS.date,
        DAYS + pd.Timedelta(hours=23),
        DAYS.tz_localize("Europe/Rome"),
        *(DAYS.strftime(form) for form in ("%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%d 09:30")),
    ],
)
def test_dates_are_compared_as_dates(dates):
    for where, kept in {
        "date <= '2024-01-05'": [0, 1],
        "date > '2024-01-05'": [2, 3],
        "date == '2024-01-05'": [1],
        "'2024-01-05' <= date < '31/01/2024'": [1],
        "date == '2024-01'": [1, 2],
        "date < '2024-01-04 23:30'": [0],
    }.items():
        assert read(STATE=range(4), DATE=dates, where=where).states.tolist() == kept, where


def test_a_doubtful_date_has_no_order():
    dates = {"STATE": [0, 1], "DATE": ["01/02/2024", "01/03/2024"]}
    with pytest.raises(birl.InputError, match="date is '01/02/2024', and either the day or"):
        read(**dates, where="date <= '2024-01-05'")
    assert read(**dates, where="date == '01/03/2024'").states.tolist() == [1]
    assert len(read(STATE=[0, 1], HOUR=["9:30", "10:15"], where="hour < '10:00'")) == 1


@pytest.mark.parametrize("argument", ["missing", "endings", "states", "actions", "origin"])
@pytest.mark.parametrize("value", [object(), [object()], [(1, object())], {"state": len}])
def test_what_is_no_label_is_refused(argument, value):
    with pytest.raises(birl.InputError, match=argument):
        read(STATE=[0, 1], **{argument: value})


def test_a_repeated_step_is_refused_with_both_rows():
    with pytest.raises(birl.InputError, match=r"row 2: .*twice in episode 0.*row 1"):
        read(STATE=[0, 1, 2], STEP=[0, 1, 1], step="step")


@pytest.mark.parametrize(
    "arguments",
    [
        {"STATE": [0, 1, 3, 4], "STEP": [1, 2, 4, 5], "step": "step"},
        {"STATE": [0, 1, 3, 4], "STEP": [0, 10, 30, 40], "step": "step"},
        {"STATE": [0, 1, 3, 4], "STEP": [0.1, 0.2, 0.4, 0.5], "step": "step"},
        {"STATE": range(5), "where": "state != 2"},
        {"STATE": range(5), "STEP": range(5), "step": "step", "where": "step != 2"},
        {"STATE": [0, 1, None, 3, 4]},
        {"STATE": [0, 1, -99, 3, 4], "missing": -99},
        {"STATE": [0, 1, "?", 3, 4], "missing": {"state": ["?"]}},
    ],
)
def test_no_transition_crosses_a_gap(arguments):
    log = read(**arguments)
    assert moves(log) == [(0, 1), (3, 4)]
    assert log.stage.tolist() == [0, 1, 3, 4]
    assert any("gap" in note or "missing" in note for note in log.notes)


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-31", "2024-02-29", "2024-04-30", "2024-05-31"],
        ["2023-11", "2023-12", "2024-02", "2024-03"],
        ["30/01/2024", "31/01/2024", "02/02/2024", "03/02/2024"],
        ["1/30/24", "1/31/24", "2/2/24", "2/3/24"],
        ["9:00", "9:30", "10:30", "11:00"],
        pd.to_datetime(["2024-03-30", "2024-03-31", "2024-04-02", "2024-04-03"]).tz_localize("CET"),
        pd.to_timedelta([0, 4, 12, 16], unit="h"),
    ],
)
def test_dates_and_times_give_the_order_and_the_gaps(times):
    log = read(STATE=[4, 3, 1, 0], T=times[::-1], step="t")
    assert moves(log) == [(0, 1), (3, 4)]
    assert log.stage.tolist() == [0, 1, 3, 4]


def test_uneven_times_give_only_the_order():
    log = read(STATE=[2, 0, 1], T=[9.7, 0.2, 3.1], step="t")
    assert moves(log) == [(0, 1), (1, 2)] and "unevenly" in log.notes[0]


def test_ambiguous_dates_are_refused():
    with pytest.raises(birl.InputError, match="day or the month"):
        read(STATE=[0, 1], T=["01/02/2024", "02/01/2024"], step="t")


def test_a_row_keeps_its_own_next_state_across_a_gap():
    log = read(STATE=[0, 5], TO=[1, 6], STEP=[0, 5], step="step", next_state="to")
    assert moves(log) == [(0, 1), (5, 6)]


@pytest.mark.parametrize("step", [None, "step"])
def test_a_filter_that_drops_the_last_row_does_not_move_the_ending(step):
    log = read(True, STATE=range(3), STEP=range(3), step=step, where="state < 2")
    assert not log.terminated.any() and "cut off" in log.notes[0]


@pytest.mark.parametrize("step", [None, "step"])
def test_groups_may_reuse_episode_labels(step):
    frame = pd.DataFrame(
        {"who": list("aaabbbb"), "episode": [0, 1, 1, 0, 0, 1, 1], "step": [0, 0, 1, 0, 1, 0, 1]}
    ).assign(state=range(7), action=[0, 0, 0, 0, 1, 0, 1])
    logs = birl.read_logs(frame, by="who", step=step, terminated=True)
    assert moves(logs["a"]) == [(1, 2)] and moves(logs["b"]) == [(3, 4), (5, 6)]
    assert logs["a"].terminated.tolist() == [True, False, True]
    assert logs["a"].actions.tolist() == [0, 1]
    alone = birl.read_log(frame, where="who == 'a'", step=step, terminated=True)
    pd.testing.assert_frame_equal(alone.to_frame(), logs["a"].to_frame())


def test_bins_are_labelled_by_their_lower_edge():
    assert moves(read(STATE=[-0.05, 0.3, 0.39], bins={"state": 0.1})) == [(-0.1, 0.3), (0.3, 0.3)]
    log = read(STATE=[0, 5], TO=[4.9, 20], next_state="to", bins={"state": [0, 5, 20]})
    assert moves(log) == [(0, 0), (5, 5)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"state": "stat"}, "no column 'stat'. Did you mean 'state'"),
        ({"where": "stat > 0"}, "no column 'stat'. Did you mean 'state'"),
        ({"where": "action == 'goo'"}, "Did you mean 'go'"),
        ({"where": "state > 99"}, "no row"),
        ({"terminated": "state.tofile('x')"}, "not allowed"),
        ({"bins": {"state": [0, 5]}}, "row 1: state is 9, outside the bins"),
        ({"bins": {"state": 0}}, "positive width"),
        ({"bins": {"stat": 1}}, "Did you mean 'state'"),
        ({"states": [0, 9, 0]}, "0 twice"),
        ({"states": 90}, "must list"),
        ({"missing": "go"}, "no row with both"),
        ({"missing": [0, 9]}, "no row with both"),
        ({"next_state": ["state", "action"]}, "one column for each"),
        ({"EPISODE": [0, None]}, "row 1: episode is missing"),
        ({"STEP": [0, None], "step": "step"}, "row 1: step is missing"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(birl.InputError, match=message):
        read(STATE=[0, 9], **arguments)


cell = st.none() | st.integers(0, 3)
episodes = st.lists(st.lists(st.tuples(cell, cell, st.booleans()), max_size=6), max_size=4)


def as_frame(drawn):
    drawn = [[(0, 0, True), (1, 1, True)], *drawn]
    rows = [(e, t, *row) for e, episode in enumerate(drawn) for t, row in enumerate(episode)]
    return drawn, pd.DataFrame(rows, columns=["episode", "step", "state", "action", "keep"])


@given(episodes, st.randoms(use_true_random=False))
def test_shuffled_rows_agree_with_a_plain_loop(drawn, random):
    drawn, frame = as_frame(drawn)
    expected = []
    for e, episode in enumerate(drawn):
        decisions = [t for t, (s, a, keep) in enumerate(episode) if keep and None not in (s, a)]
        for t in decisions:
            after, _, kept = [*episode, (None, None, False)][t + 1]
            expected.append([e, t - decisions[0], *episode[t][:2], after if kept else None])
    shuffled = frame.iloc[random.sample(range(len(frame)), len(frame))]
    found = birl.read_log(shuffled, step="step", where="keep", terminated=False).to_frame()
    found = found.drop(columns="terminated").astype(object)
    assert found.where(found.notna(), None).to_numpy().tolist() == expected


@given(episodes, st.booleans())
def test_a_log_survives_its_own_frame(drawn, terminated):
    frame = birl.read_log(as_frame(drawn)[1], terminated=terminated).to_frame()
    again = birl.read_log(frame, step="step", next_state="next_state", terminated="terminated")
    pd.testing.assert_frame_equal(again.to_frame(), frame)


def test_the_bus_log_has_its_published_counts(shared_data):
    log = birl.read_log(
        shared_data / "rust_bus" / "bus_engines.csv", episode="Bus_ID", step="period",
        state="mileage", action="decision", terminated=False, where="group == 4",
        bins={"mileage": 5000},
    )  # fmt: skip
    frame = log.to_frame().dropna()
    travelled = (frame.next_mileage - frame.mileage * (frame.decision == 0)) // 5000
    assert np.bincount(travelled.astype(int)).tolist() == [1715, 2522, 55]
    assert log.action.sum() == 33 and log.notes == ()


def test_the_mouse_log_has_its_published_counts(shared_data):
    logs = birl.read_logs(
        shared_data / "mouse_labyrinth" / "labyrinth_steps.csv", by="session", episode="bout",
        step="step", state="node", next_state="next_node", terminated="next_node == 127",
    )  # fmt: skip
    found = {name: (len(log), log.terminated.sum(), log.notes) for name, log in logs.items()}
    assert found == {"A1b": (1565, 21, ()), "D9a": (3469, 47, ()), "D9b": (4444, 48, ())}


@pytest.mark.parametrize("options", [{"missing": [0, [1]]}, {"actions": [{"a": 1}]}])
def test_labels_that_are_containers_are_refused(options):
    frame = pd.DataFrame({"episode": 0, "state": [0, 1], "action": 0})
    with pytest.raises(birl.InputError, match="plain numbers or texts"):
        birl.read_log(frame, terminated=False, **options)
