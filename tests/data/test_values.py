"""Cells that are easily misread: clock changes, large integers, floats, categories, identifiers."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.data.counts import space_of
from bayes_irl.data.labels import unite
from bayes_irl.data.log import concatenate, take, went_on
from bayes_irl.data.numerals import snapped
from bayes_irl.rewards.batch import tabulate
from bayes_irl.rewards.masks import legal_mask

LEVELS = ["low", "medium", "high"]


def read(as_csv=False, terminated=False, **arguments):
    """Arguments named in capitals are columns."""
    columns = {key.lower(): arguments.pop(key) for key in list(arguments) if key.isupper()}
    frame = pd.DataFrame({"episode": 0, "state": 0, "action": "go", **columns})
    source = io.StringIO(frame.to_csv(index=False)) if as_csv else frame
    return birl.read_log(source, terminated=terminated, **arguments)


def values(reward, log):
    return tabulate({"r": reward}, space_of(log), horizon=None).pair.ravel().tolist()


@pytest.mark.parametrize("as_csv", [False, True])
@pytest.mark.parametrize("zone", ["CET", "UTC"])
@pytest.mark.parametrize(
    ("start", "every"),
    [
        ("2024-03-29 09:00", "D"),
        ("2024-10-25 09:00", "D"),
        ("2024-03-28 09:00", "D"),  # the missing day is that of the change
        ("2024-03-30 09:00", "12h"),
        ("2024-03-18 09:00", "7D"),
    ],
)
def test_a_local_schedule_keeps_its_gap_across_a_clock_change(as_csv, zone, start, every):
    times = pd.date_range(start, periods=6, freq=every).delete(3).tz_localize("CET")
    log = read(as_csv, T=times.tz_convert(zone), step="t")
    assert log.stage.tolist() == [0, 1, 2, 4, 5] and log.next_state.tolist() == [0, 0, -1, 0, -1]


def test_hours_and_months_across_a_clock_change():
    hours = pd.date_range("2024-10-27 00:00", periods=6, freq="h", tz="CET")
    months = pd.date_range("2024-01-01 09:00", periods=6, freq="MS", tz="CET")
    for times in (hours, months):
        assert read(True, T=times.delete(4), step="t").stage.tolist() == [0, 1, 2, 3, 5]


@pytest.mark.parametrize("user", [2**53 + 1, -(2**53) - 1, 2**63 + 1, 10**24 + 1])
@pytest.mark.parametrize("other", [None, 0.5])
def test_a_large_integer_is_told_from_its_neighbours(user, other):
    users = pd.Series([user - 1, user, other, user + 1], dtype=object)
    for where in (f"user == {user}", f"user in (7, {user})", f"{user - 1} < user <= {user}"):
        for as_csv in (False, True):
            assert read(as_csv, USER=users, STATE=range(4), where=where).states.tolist() == [1]
    exact = users.map(Decimal, na_action="ignore")
    assert len(read(USER=exact, where=f"user == {user}")) == 1


def test_large_identifiers_that_are_already_floats_get_a_note():
    assert "may have been rounded" in read(EPISODE=[2.0**53, 1]).notes[0]


def test_an_ordered_categorical_compares_in_its_own_order():
    levels = pd.Categorical(["high", "low", "medium"], LEVELS, ordered=True)
    assert read(LEVEL=levels, STATE=range(3), where="level >= 'medium'").states.tolist() == [0, 2]
    assert read(T=levels, STATE=range(3), step="t").state.tolist() == [1, 2, 0]
    for log in (read(STATE=levels), read(True, STATE=levels, states=LEVELS)):
        assert log.states.tolist() == LEVELS and values("state > 'low'", log) == [0, 1, 1]
        assert legal_mask("'high' > state", space_of(log)).ravel().tolist() == [True, True, False]
        rises = tabulate({"r": "next_state > state"}, space_of(log), horizon=None)
        np.testing.assert_array_equal(rises.arrival[0, rises.group[:, 0], :, 0], 1 - np.tri(3))
        with pytest.raises(birl.InputError, match=r"no place in state's order.*'medium'"):
            values("state > 'mediun'", log)
    ages = pd.cut([5, 50, 500], [0, 9, 99, 999])
    assert len(read(AGE=ages, where="age > '(9, 99]'")) == 1


def test_an_unused_category_is_declared():
    log = read(ACTION=pd.Categorical(["low", "high"], [*LEVELS, "?"]), missing="?")
    assert log.actions.tolist() == LEVELS and log.action.tolist() == [0, 2]
    assert "no row uses ('medium')" in log.notes[0]
    assert values("action == 'medium'", log) == [0, 1, 0]
    assert len(unite(log, read(ACTION=["other"]))[0].actions) == 4
    assert read(ACTION=pd.Categorical(["low"], LEVELS), actions=["low"]).actions.tolist() == ["low"]
    assert len(read(EPISODE=pd.Categorical(["low"], LEVELS)).episodes) == 1


@pytest.mark.parametrize("as_csv", [False, True])
def test_rounding_error_makes_no_second_label(as_csv):
    states = [0.1 + 0.2, 0.3, 0.1 + 0.2 - 0.3, 0, 1 / 3, 1 - 2 / 3, 0.300001, 1e-20]
    log = read(as_csv, STATE=states)
    assert log.states.tolist() == [0, 1e-20, 0.3, 0.300001, 1 / 3]
    assert values("(state == 0.1 * 3) + 2 * (state == 1/3)", log) == [0, 0, 1, 0, 2]


def test_rewards_and_bins_match_labels_up_to_rounding():
    grid, log = np.arange(4) * 0.1, read(STATE=[0.3, 0.1])
    assert read(STATE=[0.3], states=grid).state.tolist() == [3]
    assert read(STATE=[0.3], bins={"state": np.arange(6) * 0.1}).to_frame().state[0] == 0.3
    for labels in (grid, grid.astype("float32")):
        assert values(xr.DataArray(range(4), {"state": labels}), log) == [1, 3]
        assert values(pd.DataFrame({"state": labels, "reward": range(4)}), log) == [1, 3]


def test_float32_actions_equal_their_decimals():
    doses = np.float32([0.1, 0.7])
    forms = (doses, doses.astype(float), pd.Categorical(doses), pd.array(doses, "float[pyarrow]"))
    logs = [read(ACTION=form) for form in (*forms, doses.astype("float16"))]
    logs += [birl.read_log([([0, 0, 0], acts)], terminated=False) for acts in (doses, [*doses])]
    for log in logs:
        assert log.actions.tolist() == [0.1, 0.7] and values("action == 0.1", log) == [1, 0]


@given(st.integers(-(10**9) + 1, 10**9 - 1), st.integers(0, 12), st.floats(allow_nan=False))
def test_snapping_keeps_short_decimals_and_barely_moves_the_rest(digits, places, other):
    short = float(f"{digits}e-{places}")
    found = snapped(np.array([short, np.nextafter(short, 0), other]))
    assert found[:2].tolist() == [short, short]
    assert found[2] == pytest.approx(other, rel=1e-7, abs=1e-13)


@pytest.mark.parametrize(
    ("ids", "episodes", "note"),
    [
        (["P01", "p01"], 2, "two labels"),
        (["P 01", "P\u00a001"], 2, "two labels"),
        (["P01", "P\u200b01"], 2, "two labels"),
        (["1e3", "1000"], 2, "two labels"),
        (["007", "7"], 2, "two labels"),
        (["1.0", "1"], 1, "read as one"),
    ],
)
def test_identifiers_that_may_be_one_or_two_get_a_note(ids, episodes, note):
    log = read(True, EPISODE=ids)
    assert len(log.episodes) == episodes and note in log.notes[0]
    assert "two labels" in read(EPISODE=ids).notes[0]
    assert note in read(True, EPISODE=[0, 1], WHO=ids, cluster="who").notes[0]


def test_options_are_not_lost_in_any_form():
    assert read(STATE=["0,5", "1"], decimal=",").states.tolist() == [0.5, 1]
    assert len(read(STATE=[1, -9], missing=iter([-9]))) == 1
    assert read(STATE=[0, 1], terminated=np.True_).terminated.tolist() == [False, True]
    both = pd.DataFrame({"y": [1, 2], "state": [0, 0]})
    assert read(Y=[2], state=["state", "y"], states=both).state.tolist() == [1]


@pytest.mark.parametrize(
    "option",
    ["episode", "state", "action", "step", "next_state", "terminated", "where", "states", "actions",
     "bins", "missing", "decimal", "cluster", "endings", "encoding"],
)  # fmt: skip
def test_no_odd_option_ends_in_a_traceback(option):
    for odd in (
        object(),
        1.5,
        "no",
        [[1], {}],
        {"state": {}},
        np.array(3),
        np.eye(2),
        range(10**9),
    ):
        if isinstance(odd, range) and option not in ("states", "actions", "endings"):
            continue
        try:
            read(**{"STATE": [0, 1], option: odd})
        except birl.InputError:
            continue
        assert option in ("missing", "endings"), odd  # for which almost anything is a label


def test_continuous_states_and_actions_are_refused_before_they_are_counted():
    random = np.random.default_rng(0)
    log = read(STATE=random.random(30_000), ACTION=random.random(30_000))
    assert "Most actions occur once" in log.notes[1]
    with pytest.raises(birl.InputError, match=r"limit of 500,000,000.*bins="):
        space_of(log)


def test_binned_states_keep_their_values():
    log = read(STATE=[1.5, 7, 12, 3], EPISODE=[0, 0, 0, 1], bins={"state": 5})
    kept = take(log, log.stage > 0).binned["state"]
    np.testing.assert_array_equal([kept.value, kept.next_value], [[7, 12], [12, np.nan]])
    own = read(STATE=[1.5], TO=[9.5], next_state="to", bins={"state": 5})
    assert own.binned["state"].next_value.tolist() == [9.5]


@pytest.mark.parametrize(
    ("terminated", "known"), [("done", True), ("next_state == 9", False), ("state == 9", False)]
)
def test_a_cut_off_row_is_known_to_go_on_only_if_endings_show_on_their_own_row(terminated, known):
    columns = {"EPISODE": [0, 0, 1], "STATE": [0, 9, 0], "ACTION": [0, None, 0], "DONE": [1, 0, 0]}
    log = read(terminated=terminated, **columns)
    assert went_on(concatenate(log, log)).tolist() == [False, known] * 2
