import itertools

import cvxpy
import numpy as np
import pytest
from hypothesis import given
from transfer.truth import A, S, evaluate, model, policies, seeds

from bayes_irl import MDP, InputError
from bayes_irl.transfer import travel_samples, uniform_samples
from bayes_irl.transfer.bounds import Pruning, allocate, q_error, reward_error
from bayes_irl.transfer.discounted import discounted


@given(seed=seeds)
def test_the_bound_takes_the_worst_policy_unless_pruning_rules_it_out(seed):
    rng = np.random.default_rng(seed)
    mdp, errors = model(rng), rng.random((S, A))
    target, gaps = discounted(mdp, 0.9), np.array([[0.0, 1]] * S)
    values = [evaluate(mdp.transitions, errors, policy, 0.9).max() for policy in policies()]
    for pruning, worst in [
        (None, max(values)),
        (Pruning(gaps, 11), max(values)),
        (Pruning(gaps, 1e-7), values[0]),
    ]:
        assert q_error(target, errors, pruning) == pytest.approx(errors.max() + 0.9 * worst, 1e-5)


def test_a_pruned_pair_keeps_its_own_q_error():
    target = discounted(MDP(np.ones((1, 2, 1)), [1]), 0.5)
    found = q_error(target, np.array([[0.01, 1]]), Pruning(np.array([[0.0, 1]]), 0.04))
    assert found == pytest.approx(1 + 0.5 * 0.0596)


@pytest.mark.parametrize("pruning", [None, Pruning(np.array([[0.0, 1], [1, 0], [0, 1]]), 0.2)])
@pytest.mark.parametrize("size", [10**3, 10**10])
def test_no_exchange_of_samples_improves_the_allocation(pruning, size):
    rng = np.random.default_rng(size)
    target, scale = discounted(model(rng), 0.9), 1 + rng.random((S, A))
    counts = rng.integers(size // 10, size, (S, A))
    added, step = allocate(target, counts, scale, 20 * size, pruning), size // 5
    assert added.sum() == 20 * size
    assert added.min() >= 0
    least = q_error(target, scale / np.sqrt(counts + added), pruning)
    assert least < 0.99 * q_error(target, scale / np.sqrt(counts + 20 * size / 6), pruning)
    for give, take in itertools.permutations(np.eye(S * A).reshape(-1, S, A), 2):
        if ((moved := added + step * (take - give)) >= 0).all():
            assert q_error(target, scale / np.sqrt(counts + moved), pruning) > least * (1 - 1e-4)


def test_a_solver_failure_is_an_error(monkeypatch):
    def fail(*_, **__):
        raise cvxpy.SolverError("no progress")

    monkeypatch.setattr(cvxpy.Problem, "solve", fail)
    target = discounted(model(np.random.default_rng(0)), 0.9)
    with pytest.raises(RuntimeError, match="no progress"):
        allocate(target, np.ones((S, A), int), np.ones((S, A)), 7)


def test_the_first_bound_on_the_chain_is_the_reference():
    assert reward_error(np.ones((6, 10)), 0.9, 0.1).max() / 0.1 == pytest.approx(379, abs=0.5)


def test_the_bound_covers_values_chosen_after_the_samples():
    states, count, rng = 1000, 1000, np.random.default_rng(0)
    seen = rng.multinomial(count, np.full(states, 1 / states)) / count
    worst = 0.9 / 0.1 * abs(seen - 1 / states).sum() / 2
    printed = 9 * np.sqrt(2 * np.log(12 * states * count**2 / 0.1) / count)
    assert printed < worst < reward_error(np.full((states, 1), count), 0.9, 0.1).max()


@pytest.mark.parametrize(("epsilon", "expected"), [(10, 2.5e5), (1, 3.4e7), (0.1, 4.4e9)])
def test_uniform_sample_sizes_are_the_reference_and_within_the_theorem(epsilon, expected):
    found, k = uniform_samples(6, 10, epsilon=epsilon, discount=0.9), (90 / epsilon) ** 2
    assert found == pytest.approx(expected, rel=0.02)
    assert found <= 60 * 8 * k * np.log(4 * k * np.sqrt(7200))


@pytest.mark.parametrize("gaps", [[0, 1], [[0, -1]], [["wide"]], [[0, 1], [0]]])
def test_bad_gaps_are_refused(gaps):
    with pytest.raises(InputError, match="gaps must be"):
        travel_samples(gaps, epsilon=1, discount=0.9)


def test_only_a_large_gap_saves_samples():
    counts = travel_samples([[0, 0.05, 0.3, 50]], epsilon=0.1, discount=0.9)
    np.testing.assert_allclose(reward_error(counts, 0.9, 0.1), [[0.01, 0.01, 0.05, 0.1]], 1e-5)
