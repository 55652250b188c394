"""Layouts, and the solvers for problems that are large or mix slowly."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP
from scipy import sparse
from scipy.sparse.linalg import spsolve

from bayes_irl import InputError
from bayes_irl.data.counts import Entries
from bayes_irl.dynamics.layout import dense_kernel, kernel_of, lay_out
from bayes_irl.planning import newton, planner, sweeps
from bayes_irl.planning.host import BEST, OPTIMAL, WORST, Strategy, occupancy, plan, policy_return
from bayes_irl.rewards.task import Rewards, Support, make_task, plain_task

A = 2
LARGE = 1600


def packed(table, shared, **options):
    """The kernel of a table over (stage, state, action, outcome or elsewhere)."""
    row, outcome = table.reshape(-1, table.shape[-1]).nonzero()
    layout = lay_out(Entries(row, outcome, table.shape[:3]), shared, **options)
    return kernel_of(layout, table[table != 0])


def ragged(rng, shape, longest):
    length = np.where(rng.random(shape[:3]) < 0.05, longest, rng.integers(1, 7, shape[:3]))
    table = rng.random(shape) * (rng.random(shape).argsort() < length[..., None])
    return table / table.sum(axis=-1, keepdims=True)


@given(
    seed=st.integers(0, 2**32),
    stages=st.integers(1, 2),
    states=st.sampled_from([3, 120, 270]),
    longest=st.integers(1, 120),
)
def test_a_layout_loses_no_entry(seed, stages, states, longest):
    table = ragged(np.random.default_rng(seed), (stages, states, A, states + 1), longest)
    kernel = packed(table, np.ones(states))
    for stage in range(stages):
        found = kernel.probability[stage]
        if not kernel.dense:
            cells = np.eye(states + 1)
            for _, outcome, probability in kernel.spill:
                sums = (probability[stage, ..., None] * cells[outcome[stage]]).sum(axis=1)
                cells = np.vstack([cells, sums])
            found = (found[..., None] * cells[kernel.outcome[stage]]).sum(axis=2)
        np.testing.assert_array_equal(found.swapaxes(0, 1), table[stage])


def test_a_layout_ignores_probabilities_past_its_entries():
    layout = lay_out(Entries(np.array([0, 0, 1]), np.array([0, 1, 1]), (1, 2, 1)), np.ones(2))
    with jax.enable_x64(True):
        found = layout.kernel(np.array([0.1, 0.9, 1.0, 7.0])).probability
    np.testing.assert_array_equal(found, [[[[0.1, 0.9, 0], [0, 1, 0]]]])


@pytest.mark.parametrize(("states", "groups", "closed"), [(110, 3, False), (5, 9, True)])
def test_stages_groups_and_shares_match_dense_induction(states, groups, closed):
    rng, stages, outcomes = np.random.default_rng(0), 3, states + 1
    table = ragged(rng, (stages, states, A, outcomes + 1 - closed), min(100, states))
    table = np.pad(table, [(0, 0)] * 3 + [(0, int(closed))])
    shared, group = rng.random(outcomes), np.arange(states * A).reshape(states, A) % groups
    mask = (rng.random((groups, outcomes)) < 0.7) | np.eye(outcomes, dtype=bool)[0]
    pair, arrival = rng.normal(size=(stages, states, A, 2)), rng.normal(size=(1, *mask.shape, 2))
    parts = Rewards(pair, arrival, group), Support(mask, group), np.ones((states, A), bool)
    task, kernel = (
        make_task(*parts, horizon=stages, discount=0.9),
        packed(table, shared, closed=closed),
    )
    assert kernel.dense or len(kernel.spill) > 1

    other = mask * shared / (mask @ shared)[:, None]
    moves = table[..., :-1] + table[..., -1:] * other[group]
    share, policy = rng.random((1, states, A)), rng.dirichlet(np.ones(A), (stages, states))
    worst = followed = np.zeros((states, 2))
    for stage in reversed(range(stages)):
        later, own = (
            arrival[0, group] + 0.9 * np.pad(v, ((0, 1), (0, 0))) for v in (worst, followed)
        )
        support = table[stage, ..., :-1] > 0 if closed else mask[group]
        near = (moves[stage, ..., None] * later).sum(axis=2)
        far = np.where(support[..., None], later, np.inf).min(axis=2)
        worst = (pair[stage] + near + share[0, ..., None] * (far - near)).max(axis=1)
        action_values = pair[stage] + (moves[stage, ..., None] * own).sum(axis=2)
        followed = (policy[stage, ..., None] * action_values).sum(axis=1)
    start, wary = rng.dirichlet(np.ones(states)), OPTIMAL.sending(share, WORST)
    np.testing.assert_allclose(plan(task, kernel, wary)[0], worst)
    np.testing.assert_allclose(policy_return(task, kernel, policy, start), start @ followed)
    task = replace(task, arrival=0 * task.arrival)
    earned = (occupancy(task, kernel, wary, start) * pair).sum(axis=(0, 1, 2))
    np.testing.assert_allclose(earned, start @ plan(task, kernel, wary)[0])


@pytest.mark.parametrize("mixing", ["fast", "slow"])
def test_long_rows_and_elsewhere_with_no_horizon(mixing):
    rng, states = np.random.default_rng(0), 300
    table = np.zeros((states * A, states + 1))
    for row, cells in enumerate(table):
        length = 40 if row % 50 == 0 else 3
        near = (row // A + np.arange(length)) % states
        cells[near if mixing == "slow" else rng.permutation(states)[:length]] = rng.random(length)
        cells[-1] = 1e-4
    table = (table / table.sum(axis=1, keepdims=True)).reshape(1, states, A, -1)
    shared, rewards = rng.dirichlet(np.ones(states)), rng.normal(size=(states, A, 1))
    values = plan(plain_task(rewards, states, discount=0.9999), packed(table, shared))
    model = DiscreteDP(rewards[..., 0], table[0, ..., :-1] + table[0, ..., -1:] * shared, 0.9999)
    np.testing.assert_allclose(values[0, :, 0], model.solve("policy_iteration").v, rtol=1e-7)


@pytest.mark.parametrize("size", [0, 1e-50, 1, 1e50])
@pytest.mark.parametrize("ending", [0, 0.02])
def test_float32_guesses_cost_no_accuracy(monkeypatch, ending, size):
    monkeypatch.setattr(sweeps, "_ROUGH_PRODUCTS", 0)
    monkeypatch.setattr(newton, "solve", lambda *given: given[-1] * np.nan)
    rng, states = np.random.default_rng(0), 210
    moves = np.zeros((states, A, states + (ending > 0)))
    for row in moves.reshape(states * A, -1):
        row[rng.permutation(states)[:4]] = (1 - ending) * rng.dirichlet(np.ones(4))
        row[states:] = ending
    rewards = 1000 + rng.normal(size=(states, A))
    model = DiscreteDP(rewards, moves[..., :states] / (1 - ending), 0.99 * (1 - ending))
    exact = size * model.solve("policy_iteration").v
    task = plain_task(size * rewards[..., None], moves.shape[-1], discount=0.99)
    kernel = packed(moves[None], np.ones(moves.shape[-1]))
    for guess in (None, (exact + size * rng.normal(size=states))[None, :, None]):
        np.testing.assert_allclose(plan(task, kernel, guess=guess)[0, :, 0], exact, rtol=1e-10)


def test_rewards_that_converge_late_are_finished_alone_in_float32(monkeypatch):
    """Two of eight rewards have a prize on a loop, which the others avoid."""
    monkeypatch.setattr(sweeps, "_ROUGH_PRODUCTS", 0)
    monkeypatch.setattr(sweeps, "_sweep_once", lambda *given: (given[-1], np.ones(8, bool)))
    rng, states = np.random.default_rng(0), 220
    moves = np.zeros((states, A, states))
    for row in moves.reshape(states * A, -1):
        row[rng.permutation(states)[:4]] = rng.dirichlet(np.ones(4))
    moves[7, 0] = np.eye(states)[7]
    rewards = rng.random((states, A, 8))
    rewards[7, 0] = [0, 0, 1.2, 0, 0, 0, 2, 0]
    exact = [
        DiscreteDP(own, moves, 0.99).solve("policy_iteration") for own in np.moveaxis(rewards, 2, 0)
    ]
    task, kernel = plain_task(rewards, states, discount=0.99), packed(moves[None], np.ones(states))
    actions = np.array([own.sigma for own in exact]).T[None]
    values = np.array([own.v for own in exact]).T
    error = (1e-5 * 2 + 1e-6 * np.ptp(values, axis=0).max()) / (1 - 0.99)  # tolerance and rounding
    for strategy in (OPTIMAL, Strategy(actions=actions)):
        found = plan(
            task, kernel, strategy, guess=0 * values[None] + values.mean(0), tolerance=1e-5
        )
        np.testing.assert_allclose(found[0], values, rtol=0, atol=error)


def test_slow_rewards_among_many_are_finished_alone():
    """In a corridor, news of a prize at the far end travels one state in each policy iteration."""
    rng, states, slow = np.random.default_rng(0), 30, [3, 100, 299]
    moves = np.eye(states)[np.minimum(np.arange(states)[:, None] + np.arange(A), states - 1)]
    rewards = rng.uniform([[0], [-0.1]], [[0.001], [-0.05]], (states, A, 300))
    rewards[-1, 0, slow] = [1, 2, 3]
    task, kernel = plain_task(rewards, states, discount=0.95), dense_kernel(moves)
    exact = [DiscreteDP(rewards[..., r], moves, 0.95).solve("policy_iteration") for r in range(300)]
    assert [at for at, own in enumerate(exact) if own.num_iter > 10] == slow
    np.testing.assert_allclose(plan(task, kernel)[0].T, [own.v for own in exact], rtol=1e-9)


def test_many_rewards_share_a_factorisation_only_when_their_chains_are_equal():
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.full(4, 0.4), (4, A)), rng.normal(size=(4, A, 70))
    task, kernel = plain_task(rewards, 4, discount=0.99), dense_kernel(transitions)
    hopeful, start = OPTIMAL.sending(np.full((1, 4, A), 0.3), BEST), np.full(4, 0.25)
    values = np.zeros((4, 70))
    for _ in range(3000):
        values = (rewards + 0.99 * (0.7 * transitions @ values + 0.3 * values.max(axis=0))).max(1)
    earned = (occupancy(task, kernel, hopeful, start) * rewards).sum(axis=(0, 1, 2))
    np.testing.assert_allclose(earned, start @ values, rtol=1e-9)


def walk(steps, ends):
    """A line of states. Each action has its probabilities of a step back, of none, and ahead."""
    row = np.repeat(np.arange(LARGE * A), 3)
    outcome = row // A + np.tile([-1, 0, 1], LARGE * A)
    outcome = outcome % LARGE if ends == "joined" else outcome.clip(0, LARGE - (ends == "closed"))
    probability = np.tile(np.ravel(steps), LARGE).astype(float)
    layout = lay_out(Entries(row, outcome, (1, LARGE, A)), np.ones(LARGE + 1))
    moves = sparse.csr_array((probability, (row, outcome)), (LARGE * A, LARGE + 1))[:, :LARGE]
    return kernel_of(layout, probability), moves


@pytest.mark.parametrize(
    ("steps", "ends", "discount"),
    [
        ([[0, 0, 1], [0, 0, 1]], "joined", 0.999999),
        ([[0.5, 0, 0.5], [0.4, 0.2, 0.4]], "closed", 0.9999),
        ([[0.3, 0.1, 0.6], [0.1, 0.7, 0.2]], "closed", 0.9999),
        ([[0.5, 0, 0.5], [0.4, 0.2, 0.4]], "open", 1 - 1e-10),
    ],
    ids=["cycle", "diffusion", "drift", "ending"],
)
def test_large_chains_that_mix_slowly(steps, ends, discount, optimised):
    kernel, moves = walk(steps, ends)
    rewards, start = np.random.default_rng(0).random((LARGE, A, 1)), np.eye(1, LARGE)[0]
    task = replace(plain_task(rewards, LARGE + 1), discount=discount)
    values = plan(task, kernel)[0, :, 0]
    action = (rewards.ravel() + discount * moves @ values).reshape(LARGE, A).argmax(axis=1)
    pair = A * np.arange(LARGE) + action
    system = (sparse.eye_array(LARGE) - discount * moves[pair]).tocsc()
    np.testing.assert_allclose(values, spsolve(system, rewards.ravel()[pair]), rtol=1e-6)
    found = occupancy(task, kernel, Strategy(policy=np.eye(A)[action][None]), start)
    expected = spsolve(system.T.tocsc(), start)
    assert abs(found.sum(axis=(0, 2, 3)) - expected).sum() < 1e-7 * expected.sum()


def test_values_that_are_not_found_are_never_returned():
    transitions = np.full((3, A, 3), 1 / 3)
    task = plain_task(np.ones((3, A, 2)) * [1, 1e307], 3, discount=0.9999)
    with jax.enable_x64(True):
        found = np.asarray(planner.plan(task, dense_kernel(transitions)))
    np.testing.assert_allclose(found[0], [[1e4, np.nan]] * 3)
    with pytest.raises(InputError, match="did not converge"):
        plan(task, dense_kernel(transitions))
