from dataclasses import dataclass

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.data.labels import unite


def walk(visited, name="state", **arguments):
    frame = pd.DataFrame({name: visited, "action": visited})
    return birl.read_log(frame, episode=None, state=name, terminated=False, **arguments)


@given(*[st.lists(st.integers(-5, 12), min_size=1, max_size=6)] * 2)
def test_uniting_gives_the_sorted_union_and_changes_no_row(first, second):
    logs = walk(first), walk(second)
    for before, after in zip(logs, unite(*logs), strict=True):
        assert after.states.tolist() == after.actions.tolist() == sorted({*first, *second})
        pd.testing.assert_frame_equal(after.to_frame(), before.to_frame())


def test_logs_that_agree_come_back_themselves():
    first, second = walk([0, 1]), walk([1, 0])
    assert unite(first, second) == (first, second)


def test_a_declared_order_wins_under_the_first_logs_names():
    first, second = unite(walk([1, 2], "node"), walk([1], states=[3, 2, 1]))
    assert first.states.tolist() == [3, 2, 1] and first.state.tolist() == [2, 1]
    assert second.states.name == "node"
    assert first.declared_states and not first.declared_actions


def test_a_label_outside_the_declared_ones_is_refused():
    with pytest.raises(birl.InputError, match="has 5 among its states"):
        unite(walk([1], states=[1, 2]), walk([5]))


def test_numbers_meet_the_text_that_spells_them():
    assert unite(walk([2, 10]), walk(["2", "3"]))[1].states.tolist() == [2, 3, 10]
    first, _ = unite(walk([7, 8]), walk(["007", "7", "end"]))
    assert first.states.tolist() == ["007", "7", "8", "end"] and first.state.tolist() == [1, 2]


def test_numbers_and_unrelated_text_are_refused():
    with pytest.raises(birl.InputError, match=r"numbers, like 0.*text, like 'keep'"):
        unite(walk([0, 1]), walk(["keep", "replace"]))


def test_columns_are_matched_by_name():
    frame = pd.DataFrame({"episode": 0, "x": [0, 1], "y": ["b", "a"], "action": 0})
    first = birl.read_log(frame[1:], state=["x", "y"], terminated=False)
    _, second = unite(first, birl.read_log(frame, state=["y", "x"], terminated=False))
    assert second.states[second.state].tolist() == [(0, "b"), (1, "a")]
    with pytest.raises(birl.InputError, match="as many columns"):
        unite(first, walk([0]))


def test_a_subclass_keeps_its_type_and_fields():
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Explored(birl.Log):
        reason: str

    united, _ = unite(Explored(**vars(walk([1])), reason="budget"), walk([0]))
    assert united.reason == "budget" and united.state.tolist() == [1]
