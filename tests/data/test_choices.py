"""Covariates, long tables and weights, and that they survive each operation on logs."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.data.labels import join, unite
from bayes_irl.data.log import concatenate, covariates_as_states, place, take

NAN = np.nan
TRIPS = """\
person,trip,mode,took,price,income,town,w
1,1,car,1,3.5,40,Bath,2
1,1,bus,0,1.25,40,Bath,2
1,1,rail,0,6,40,Bath,2
1,2,bus,1,1.5,40,Bath,2
1,2,car,0,,40,Bath,2
2,3,rail,1,7,55,,0.5
2,3,car,0,4,55,,0.5
"""
LONG = {"alternative": "mode", "action": "took", "step": "trip", "state": []}
PANEL = LONG | {"episode": "person", "terminated": False}
SEEN = {"covariates": ["price", "income", "town"], "weight": "w"}


def read(text=TRIPS, **options):
    return birl.read_log(io.StringIO(text), **PANEL | SEEN | options)


def test_a_long_table_gives_each_covariate_at_each_action():
    log = read()
    assert (log.actions.name, log.actions.tolist()) == ("mode", ["bus", "car", "rail"])
    assert (log.action.tolist(), log.episode.tolist()) == ([1, 0, 2], [0, 0, 1])
    prices = [[1.25, 3.5, 6], [1.5, NAN, NAN], [NAN, 4, 7]]
    np.testing.assert_array_equal(log.covariates["price"], prices)
    assert log.covariates["income"].tolist() == [[40], [40], [55]]
    assert log.covariates["town"].tolist() == [["Bath"], ["Bath"], [None]]
    assert log.offered.tolist() == [[1, 1, 1], [1, 1, 0], [0, 1, 1]]
    assert log.weight.tolist() == [2, 2, 0.5]
    assert [place(log, 1, a)[-5:] for a in (None, 0, 1, 2)] == ["row 5", "row 5", "row 6", "row 5"]
    assert (len(log.states), log.next_state.tolist(), log.notes) == (1, [0, 0, 0], ())
    assert list(log.to_frame())[:5] == ["person", "step", "mode", "terminated", "price_bus"]


def test_without_episodes_each_decision_stands_alone():
    log = birl.read_log(io.StringIO(TRIPS), **LONG, cluster="person")
    assert (log.episodes.tolist(), log.clusters.tolist()) == ([1, 2, 3], [1, 1, 2])
    assert not log.stage.any()
    wide = birl.read_log(pd.DataFrame({"action": [0, 1, 1]}), state=[])
    assert wide.episode.tolist() == [0, 1, 2]


@given(st.integers(0, 10**6), st.sampled_from([",", ";"]))
def test_long_and_wide_forms_hold_the_same(seed, separator):
    random = np.random.default_rng(seed)
    wide = pd.DataFrame({"episode": np.arange(12) // 3, "step": np.arange(12) % 3})
    wide = wide.assign(state=random.integers(3, size=12), alt=random.choice(["a", "b"], 12))
    wide = wide.assign(w=random.integers(1, 9, 12) / 4, age=random.normal(size=12).round(4))
    wide = wide.assign(
        price_a=random.normal(size=12).round(4), price_b=random.normal(size=12).round(4)
    )
    parts = [wide.assign(took=wide.alt == a, alt=a, price=wide[f"price_{a}"]) for a in "ab"]
    long = pd.concat(parts).sample(frac=1, random_state=seed)
    text = long.to_csv(sep=separator, decimal="." if separator == "," else ",", index=False)
    both = {"step": "step", "terminated": True, "weight": "w", "actions": ["a", "b"]}
    first = birl.read_log(wide, action="alt", covariates=["age", "price_a", "price_b"], **both)
    second = birl.read_log(
        io.StringIO(text), action="took", alternative="alt", covariates=["age", "price"], **both
    )
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1,1,rail,0", "1,1,rail,1", "row 4: took marks two rows .* this and row 2"),
        ("1,2,bus,1", "1,2,bus,0", "row 5: took marks no row"),
        ("1,1,rail", "1,1,car", "row 4: 'car' is listed twice .* in row 2"),
        ("1,1,rail", "1,1,", "row 4: mode is missing"),
        ("1,1,rail,0", "1,1,rail,rail", "row 4: took is 'rail', .* 1 in the chosen row"),
        (",,0.5", ",,-0.5", "row 7: the weight w is -0.5"),
        (",,0.5", ",,", "row 7: the weight w is missing"),
        ("4,55,,0.5", "4,55,,1", "row 8: w is not what it is in row 7"),
        ("6,40", "inf,40", "row 4: price is"),
    ],
)
def test_a_fault_is_named_with_its_row(old, new, message):
    with pytest.raises(birl.InputError, match=message):
        read(TRIPS.replace(old, new))


def test_a_decision_has_one_state():
    with pytest.raises(birl.InputError, match="row 3: price is not what it is in row 2"):
        read(state="price", covariates=None)


def test_where_drops_an_alternative_with_the_decisions_that_chose_it():
    log = read(where="mode != 'bus'")
    assert log.actions.tolist() == ["car", "rail"]
    assert log.covariates["price"].tolist() == [[3.5, 6], [4, 7]]
    assert "row 6; 1 in all" in log.notes[0]
    assert read(where="person == 2 and price > 0").weight.tolist() == [0.5]


def test_a_decision_with_no_mark_at_all_is_a_missing_action():
    log = read(TRIPS.replace("bus,1", "bus,").replace("1,2,car,0", "1,2,car,"))
    assert log.action.tolist() == [1, 2]


@pytest.mark.parametrize("late", ["7", "7.5", '"1,007.5"', "NA", "-99"])
def test_numbers_are_read_alike_wherever_an_odd_one_stands(late):
    numbers = np.arange(300).repeat(450).tolist()  # more rows than pandas parses at a time
    text = "episode,action,x\n" + "".join(f"{i},0,{i}\n" for i in numbers) + f"007,1,{late}\n"
    log = birl.read_log(io.StringIO(text), state=[], covariates="x", terminated=False, missing=-99)
    assert len(log.episodes) == 301
    value = {"7": 7, "7.5": 7.5, '"1,007.5"': 1007.5}.get(late, NAN)
    np.testing.assert_array_equal(log.covariates["x"][np.argsort(log.row), 0], [*numbers, value])


def test_an_infinite_covariate_may_be_declared_missing():
    frame = pd.DataFrame({"action": [0, 1], "ratio": [0.5, np.inf]})
    log = birl.read_log(frame, state=[], covariates="ratio", missing=np.inf)
    np.testing.assert_array_equal(log.covariates["ratio"][:, 0], [0.5, NAN])


def test_a_word_among_many_numbers_is_an_error():
    text = "action,x\n" + "".join(f"0,{i}.5\n" for i in range(30)) + "1,3.O\n"
    with pytest.raises(birl.InputError, match=r"row 32: x is '3\.O'"):
        birl.read_log(io.StringIO(text), state=[], covariates="x")


def test_operations_on_logs_carry_what_was_seen():
    log = read()
    other, moved = unite(read(actions=["walk", "rail", "car", "bus"]), log)
    pd.testing.assert_frame_equal(other.to_frame(), moved.to_frame())
    np.testing.assert_array_equal(moved.covariates["price"][0], [NAN, 6, 3.5, 1.25])
    assert place(moved, 0, 1).endswith("row 4")
    both = concatenate(take(log, log.episode == 1), read(covariates="income", weight=None))
    assert both.weight.tolist() == [0.5, 1, 1, 1]
    assert both.covariates["income"][:, 0].tolist() == [55, 40, 40, 55]
    assert np.isnan(both.covariates["price"][1:]).all()


def test_join_keeps_labels_that_are_distinct():
    logs = birl.read_logs(io.StringIO(TRIPS), by="person", **PANEL | SEEN, cluster="income")
    log, group = join(logs)
    pd.testing.assert_frame_equal(log.to_frame(), read().to_frame())
    assert (group.tolist(), log.clusters.tolist()) == ([0, 1], [40, 55])
    assert place(log, 2, 1).endswith("row 8 of the open file (person 2)")
    log, group = join({"a": read(), "b": logs[2]})
    assert (log.episodes.tolist(), group.tolist()) == (["a: 1", "a: 2", "b: 2"], [0, 0, 1])
    with pytest.raises(birl.InputError, match="has none"):
        join({"a": read(), "b": read(weight=None)})


MACHINES = pd.DataFrame({
    "episode": [1, 1, 2, 2, 2],
    "state": [0, 1, 0, 2, 3],
    "action": [0, 1, 0, 0, None],
    "size": [9, 9, 5, 5, 5],
    "load": [1, 1, 1, 2, 2],
})  # fmt: skip


@pytest.mark.parametrize("state", [["state"], []])
def test_a_constant_covariate_folds_into_the_state(state):
    log = birl.read_log(MACHINES, state=state, covariates="size", terminated=False)
    expected = birl.read_log(MACHINES, state=[*state, "size"], terminated=False)
    folded = covariates_as_states(log)
    pd.testing.assert_index_equal(folded.states, expected.states, exact="equiv")
    known = expected.next_state >= 0
    assert folded.state.tolist() == expected.state.tolist()
    assert folded.next_state[known].tolist() == expected.next_state[known].tolist()


def test_what_no_state_holds_is_refused_with_the_reason():
    with pytest.raises(birl.InputError, match="row 3: the covariate load changes within"):
        covariates_as_states(birl.read_log(MACHINES, covariates="load", terminated=False))
    with pytest.raises(birl.InputError, match="has weights"):
        covariates_as_states(read())
    with pytest.raises(birl.InputError, match="row 5: this decision has no row for rail"):
        covariates_as_states(read(weight=None))
    with pytest.raises(birl.InputError, match="price differs between the alternatives"):
        covariates_as_states(read(weight=None, where="trip == 1"))


def test_the_yogurt_panel(shared_data):
    path = shared_data / "choices" / "yogurt_long.csv"
    log = birl.read_log(
        path, episode="id", step="chid", state=[], action="choice", alternative="alt",
        covariates=["price", "feat"], terminated=False,
    )  # fmt: skip
    table = pd.read_csv(path)
    assert (len(log), len(log.episodes)) == (2412, 100)
    prices = table.pivot(index="chid", columns="alt", values="price")
    np.testing.assert_array_equal(log.covariates["price"], prices)
    assert log.actions[log.action].tolist() == table.alt[table.choice == 1].tolist()
