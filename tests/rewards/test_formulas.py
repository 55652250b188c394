"""Formulas with parameters, and the prizes that formulas name in states which the log lacks."""

import numpy as np
import pandas as pd
import pytest
import shop

from bayes_irl.data.counts import space_of
from bayes_irl.rewards.cells import Domain
from bayes_irl.rewards.formulas import checked, compile_formula
from bayes_irl.rewards.masks import legal_mask, support_of
from bayes_irl.rewards.problem import pose
from bayes_irl.rewards.unshown import find_unshown


@pytest.mark.parametrize(
    ("text", "rows"), [("min(state, cap)*next_state", 600), ("cap*(state > 9)*next_state", 2)]
)
def test_a_large_problem_merges_only_pairs_that_agree_at_any_parameters(make_space, text, rows):
    domain = Domain(make_space(range(600), [0]), None)
    (term,) = compile_formula(checked(text, domain, "r", ["cap"]), ["cap"], domain)
    found = term.at({"cap": 50.0})[0, term.cells.pairs.of][:, term.cells.outcomes.of]
    state, next_state = np.indices((600, 600))
    expected = eval(text, {"min": np.minimum, "cap": 50, "state": state, "next_state": next_state})
    np.testing.assert_array_equal(found, expected)
    assert term.cells.shape[1] == rows


def unshown(reward, log):
    space, rewards = space_of(log), {"r": reward}
    place = space, legal_mask(None, space), support_of(None, space)
    found = find_unshown(rewards, pose(rewards, *place, horizon=3, discount=None), log)
    return [own.where for own in found.values()]


def test_a_prize_is_looked_for_in_a_columns_own_order():
    levels = pd.Categorical(["low", "mid", "high"], ["low", "mid", "high"], ordered=True)
    log = shop.read(pd.DataFrame({"episode": 0, "level": levels, "action": "a"}), ["level"])
    assert unshown("level > 'mid'", log) == []
    assert unshown("level < 'low'", log) == ["a state with level < 'low'"]


def test_a_prize_is_found_in_a_long_sum():
    log = shop.read([(0, x, "a") for x in range(399)], ["x"])
    reward = " + ".join(f"{x}*(x == {x})" for x in range(400))
    assert unshown(reward, log) == ["a state with x == 399"]
    assert unshown("x - (x == 500)", log) == []
