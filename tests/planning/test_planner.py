import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP, backward_induction

from bayes_irl._util.compiled import our_modes
from bayes_irl.dynamics.layout import dense_kernel
from bayes_irl.planning.host import BEST, WORST, Strategy, optimal_policy, plan
from bayes_irl.planning.planner import action_values
from bayes_irl.rewards.task import Rewards, Support, make_task, plain_task, settle

S, A, R = 3, 2, 2
seeds = st.integers(0, 2**32)


def small(seed, outcomes=S):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.full(outcomes, 0.4), (S, A)), rng.normal(size=(S, A, R)), rng


def evaluate(transitions, reward, policy, discount):
    moves = np.einsum("sa,sat->st", policy, transitions[..., : len(policy)])
    return np.linalg.solve(np.eye(len(policy)) - discount * moves, (policy * reward).sum(1))


def deterministic_policies():
    return [np.eye(A)[list(actions)] for actions in itertools.product(range(A), repeat=S)]


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.9999])
@given(seed=seeds)
def test_discounted_optimum_is_quantecons_and_the_best_of_all_policies(seed, discount):
    transitions, rewards, _ = small(seed)
    values = plan(plain_task(rewards, S, discount=discount), dense_kernel(transitions))[0]
    for reward, found in zip(rewards.transpose(2, 0, 1), values.T, strict=True):
        expected = DiscreteDP(reward, transitions, discount).solve("policy_iteration").v
        every = [evaluate(transitions, reward, p, discount) for p in deterministic_policies()]
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)
        np.testing.assert_allclose(found, np.max(every, axis=0), rtol=1e-7, atol=1e-7)


@given(seed=seeds)
def test_finite_horizon_is_quantecons(seed):
    transitions, rewards, _ = small(seed)
    task = plain_task(rewards, S, horizon=5, discount=0.95)
    values = plan(task, dense_kernel(transitions), every_stage=True)
    expected, actions = backward_induction(DiscreteDP(rewards[..., 1], transitions, 0.95), 5)
    np.testing.assert_allclose(values[..., 1], expected[:-1], atol=1e-12)
    found = optimal_policy(task, dense_kernel(transitions))
    np.testing.assert_array_equal(found.actions[..., 1], actions)
    np.testing.assert_allclose(plan(task, dense_kernel(transitions), found)[0], values[0])


@given(seed=seeds)
def test_undiscounted_with_endings(seed):
    transitions, rewards, _ = small(seed, S + 1)
    transitions = 0.9 * transitions + 0.1 * np.eye(S + 1)[S]
    values = plan(plain_task(rewards, S + 1), dense_kernel(transitions))[0, :, 0]
    every = [evaluate(transitions, rewards[..., 0], p, 1) for p in deterministic_policies()]
    np.testing.assert_allclose(values, np.max(every, axis=0), atol=1e-7)


@pytest.mark.parametrize(("loop", "leave", "value"), [(0, 1, 1), (0, -1, 0), (1, 0, np.inf)])
def test_undiscounted_loops(loop, leave, value):
    transitions = np.stack([np.eye(S + 1)[:S], np.eye(S + 1)[[S] * S]], axis=1)
    task = plain_task(np.broadcast_to([[loop], [leave]], (S, A, R)), S + 1)
    for guess in (None, np.full((1, S, R), 5.0)):
        found = settle(task, plan(task, dense_kernel(transitions), guess=guess))
        np.testing.assert_allclose(found, value, atol=1e-5)


@pytest.mark.parametrize("share_to", [BEST, WORST])
@pytest.mark.parametrize("free_to", [BEST, WORST])
@given(seed=seeds)
def test_shares_supports_and_next_state_rewards_match_plain_value_iteration(
    seed, share_to, free_to
):
    transitions, pair, rng = small(seed, S + 1)
    arrival, group = rng.normal(size=(S * A, S + 1, R)), np.arange(S * A).reshape(S, A)
    mask = (rng.random((S * A, S + 1)) < 0.5) | np.eye(S + 1, dtype=bool)[0]
    legal = (rng.random((S, A)) < 0.6) | np.eye(A, dtype=bool)[0]
    policy, free, share = rng.dirichlet(np.ones(A), S), rng.random(S), rng.random((S, A))
    values = np.zeros((S, R))
    for _ in range(150):
        table = arrival[group] + 0.8 * np.pad(values, ((0, 1), (0, 0)))
        far = share_to * np.where(mask[group][..., None], share_to * table, -np.inf).max(2)
        near = (transitions[..., None] * table).sum(2)
        q = pair + near + share[..., None] * (far - near)
        chosen = free_to * np.where(legal[..., None], free_to * q, -np.inf).max(1)
        values = (1 - free[:, None]) * (policy[..., None] * q).sum(1) + free[:, None] * chosen
    rewards = Rewards(pair[None], arrival[None], group)
    task = make_task(rewards, Support(mask, group), legal, horizon=None, discount=0.8)
    strategy = Strategy(policy=policy[None], free=free[None], free_to=free_to)
    for horizon in (None, 150):
        found = plan(
            replace(task, horizon=horizon),
            dense_kernel(transitions),
            strategy.sending(share[None], share_to),
        )
        np.testing.assert_allclose(found[0], values, atol=1e-9)


def test_the_soft_optimum_is_the_value_of_its_own_policy():
    transitions, rewards, _ = small(0)
    task, kernel = plain_task(rewards, S, discount=0.9, temperature=0.7), dense_kernel(transitions)
    values = np.zeros((S, R))
    for _ in range(300):
        values = 0.7 * np.log(np.exp((rewards + 0.9 * transitions @ values) / 0.7).sum(axis=1))
    np.testing.assert_allclose(plan(task, kernel)[0], values, atol=1e-9)
    np.testing.assert_allclose(plan(task, kernel, optimal_policy(task, kernel))[0], values)


@pytest.mark.parametrize("horizon", [None, 3])
def test_action_values_include_the_actions_that_are_not_allowed(horizon):
    transitions, rewards, _ = small(0)
    task = plain_task(rewards, S, horizon=horizon, discount=0.9, temperature=0.7)
    allowed = np.arange(A * S).reshape(1, A, S) > 0
    task, kernel = replace(task, allowed=allowed), dense_kernel(transitions)
    values = plan(task, kernel, every_stage=True)
    later = values if horizon is None else [*values[1:], 0 * values[0]]
    expected = [(rewards + 0.9 * transitions @ own).swapaxes(0, 1) for own in later]
    with our_modes():
        np.testing.assert_allclose(action_values(task, kernel, values), expected)
