"""Values by enumeration and linear algebra, independent of the planner."""

import itertools

import numpy as np
from hypothesis import strategies as st

from bayes_irl import MDP

S, A = 3, 2
seeds = st.integers(0, 2**32)


def model(rng):
    return MDP(rng.dirichlet(np.full(S, 0.5), (S, A)), np.full(S, 1 / S))


def evaluate(moves, reward, policy, discount):
    followed = np.einsum("sa,sat->st", policy, moves)
    return np.linalg.solve(np.eye(len(moves)) - discount * followed, (policy * reward).sum(axis=1))


def policies():
    return [np.eye(A)[list(actions)] for actions in itertools.product(range(A), repeat=S)]


def best_q(moves, reward, discount):
    values = np.max([evaluate(moves, reward, p, discount) for p in policies()], axis=0)
    return reward + discount * moves @ values


def is_optimal(moves, reward, policy, discount):
    best = best_q(moves, reward, discount).max(axis=1)
    return np.allclose(evaluate(moves, reward, policy, discount), best, rtol=0, atol=1e-7)


def any_policy(rng):
    """Deterministic in most states, mixed in some."""
    weights = np.eye(A)[rng.integers(A, size=S)] + (rng.random((S, A)) < 0.2) * rng.random((S, A))
    return weights / weights.sum(axis=1, keepdims=True)
