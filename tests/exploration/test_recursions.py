"""The published recursions, against hand calculations on two states and two stages."""

from math import e, log, sqrt

import jax
import numpy as np
import pytest

from bayes_irl.exploration.optimism import BoundedReward, Constants, Seen, bpi_ucbvi, rf_express
from bayes_irl.exploration.rflin import RFLin
from bayes_irl.linear_mdp.planner import StepReward, bonus_width
from bayes_irl.linear_mdp.rollouts import Rollouts, labelled_log

M = 10**6
# [stage][action][state] holds how often the pair led to state 0 and to state 1.
COUNT = M * np.array(
    [[[[3, 1], [0, 0]], [[1, 1], [0, 0]]], [[[1, 0], [2, 2]], [[2, 1], [0, 2]]]], float
)
REWARD = np.array([[0.1, 0.9], [0.3, 0.2]])  # [action][state]


def seen(count=COUNT, starts=(6 * M, 0), allowed=True):
    outcome = np.broadcast_to(np.arange(2), (2, 2, 2))
    allowed = np.broadcast_to(allowed, (2, 2)).T
    return Seen(outcome, count.swapaxes(1, 2), np.array(starts, float), allowed)


def beta(n, states=2, horizon=2):
    return log(3 * 2 * 2 * horizon / 0.1) + states * log(8 * e * (n + 1))


def run(recursion, *arguments, scale=1.0):
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, recursion(*arguments, Constants(4, 2, 2, 0.1, scale)))


def bpi(counted, reward=REWARD, least=0.0, most=1.0):
    return run(
        bpi_ucbvi, counted, BoundedReward(reward.T[None], np.zeros((1, 2, 2, 2)), least, most)
    )


@pytest.mark.parametrize("scale", [1.0, 0.01])
def test_rf_express_by_hand(scale):
    def bonus(n):
        return scale * 15 * 4 * beta(n * M) / (n * M)

    later = bonus(1), bonus(2)  # each state's least played action
    first = bonus(4) + 1.5 * (0.75 * later[0] + 0.25 * later[1])
    second = bonus(2) + 1.5 * (0.5 * later[0] + 0.5 * later[1])
    policy, w = run(rf_express, seen(), scale=scale)
    assert second > first
    assert w == pytest.approx(second, rel=1e-12)
    assert policy[0].tolist() == [[False, True], [True, True]]  # state 1 is unplayed: a tie
    assert policy[1].tolist() == [[True, False], [False, True]]


def test_rf_express_is_capped_at_the_horizon_on_few_episodes():
    policy, w = run(rf_express, seen(COUNT / M))
    assert w == 2
    assert policy.all()


def test_a_varied_start_is_one_more_stage():
    def bonus(n):
        return 15 * 9 * beta(n * M, horizon=3) / (n * M)

    first = bonus(2) + 4 / 3 * (bonus(1) + bonus(2)) / 2
    expected = bonus(10) + 4 / 3 * (0.6 * first + 0.4 * 3)  # state 1 is unplayed, so W = H = 3
    assert run(rf_express, seen(starts=(6 * M, 4 * M)))[1] == pytest.approx(expected, rel=1e-12)


def test_an_illegal_action_is_neither_played_nor_waited_for():
    count = COUNT.copy()
    count[:, 1] = 0
    policy, w = run(rf_express, seen(count, allowed=np.array([[True], [False]])))
    assert not policy[:, 1].any()
    assert w < 0.01


def test_bpi_ucbvi_by_hand():
    def second(n):
        return 4 * beta(n * M) / (n * M)

    # At stage 2, state 0 prefers action 1 (3M plays) and state 1 prefers action 0 (4M plays).
    up = np.array([0.3 + 14 * second(3), 0.9 + 14 * second(4)])
    low = np.array([0.3 - 14 * second(3), 0.9 - 14 * second(4)])
    gap = np.array([36 * second(3), 36 * second(4)])
    # At stage 1, action 1 earns 0.3 and leads to each state half the time.
    deviation = (up[1] - up[0]) / 2 * sqrt(beta(2 * M, states=1) / (2 * M))
    bonus = 3 * deviation + 14 * second(2) + (up - low).mean() / 2
    policy, found = bpi(seen())
    assert found.upper == pytest.approx(0.3 + bonus + up.mean(), rel=1e-12)
    assert found.lower == pytest.approx(0.3 - bonus + low.mean(), rel=1e-12)
    assert found.gap == pytest.approx(6 * deviation + 36 * second(2) + 2.5 * gap.mean(), rel=1e-12)
    assert policy[0, :, 0].tolist() == [False, True]
    assert policy[1].tolist() == [[False, True], [True, False]]


@pytest.mark.parametrize("count", [COUNT, COUNT / M])
def test_bpi_ucbvi_converts_rewards_in_the_papers_range(count):
    plain, signed = bpi(seen(count))[1], bpi(seen(count), 2 * REWARD - 1, -1.0, 1.0)[1]
    assert signed == pytest.approx((2 * plain.upper - 2, 2 * plain.lower - 2, 2 * plain.gap))


def test_rflin_planning_by_hand():
    # One feature per action. Action 0 led to states 0 and 1, and action 1 to state 1.
    rflin = RFLin(lambda states, actions: np.eye(2)[actions], 2, 2, 3, 0.1, 1)
    states, actions = (
        np.array([[0, 0, 0], [0, 1, 0], [0, 1, 0]]),
        np.array([[0, 0], [0, 0], [1, 0]]),
    )
    played = labelled_log(Rollouts(states, actions, np.full(3, 2), np.zeros(3, bool)))
    model, _ = rflin.model(played, np.arange(2))
    pair = REWARD.T[model.nodes.state] + 0.1 * np.sqrt(model.leverage)
    # At stage 2, Λ = diag(4, 1), so the bonuses are 0.1 / 2 and 0.1.
    later = np.array([0.3 + 0.1, 0.9 + 0.05])
    mean = (later[0] + 2 * later[1]) / 3
    first = 0.1 + mean + (later.sum() - 2 * mean) / 3 + 0.1 / sqrt(3)
    second = 0.3 + mean + (later[1] - mean) / 2 + 0.1 / sqrt(2)
    found = model.solve(StepReward(pair, np.zeros(6), np.array([[0, 0], [2, 1]])))
    assert found.action_values[0] == pytest.approx([first, second])
    assert found.values[0] == pytest.approx(second)
    assert bonus_width(2, 2, 3, 0.1) == pytest.approx(2 * sqrt(2 * log(13) + log(20)))
