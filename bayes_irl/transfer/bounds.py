"""From counts to reward errors, from reward errors to value errors, and back to counts.

Rewards lie in [0, 1], and docs/transfer.md derives the constants. With reward errors C, a policy's
values err by its occupancy μ times C. TRAVEL (Ramponi et al. 2021, Appendix D) takes the worst μ
among those with μ·gaps ≤ 4ε. By duality that is the least

    z + 4ε λ   with   (E - γ'P')v + λ gaps ≥ C,   v ≤ z,   λ ≥ 0.

A Q-value adds its own pair's error, so the bound is max C + γ' (z + 4ε λ). With C = c / √(N + n)
it is convex in the new samples n.
"""

import threading
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from bayes_irl._util.arguments import number, numbers, whole_number
from bayes_irl._util.errors import InputError, require
from bayes_irl._util.limits import check_memory
from bayes_irl.dynamics.known import MDP
from bayes_irl.transfer.discounted import (
    DiscountedMDP,
    Pairs,
    Visits,
    checked_discounts,
    discounted,
)
from bayes_irl.transfer.feasible import linear_program

_FIXED_POINT_STEPS = 50
_KEPT_PROGRAMS, _KEPT_ANSWERS = 4, 256


def log_level(counts: np.ndarray, pairs: int, delta: float) -> np.ndarray:
    """ℓ, such that exp(-ℓ) sums to less than δ / 7 over all pairs and all counts."""
    return np.log(12 * pairs) - np.log(delta) + 2 * np.log(counts)


def error_scale(counts: Pairs, discount: float, delta: float) -> Pairs:
    """c, where c / √N bounds each pair's reward error at all times (Lemma B.4).

    The second term is not the paper's. It takes over with many states, where the first would not
    cover a reward that was chosen after seeing the samples.
    """
    level = log_level(counts, counts.size, delta)
    square = np.maximum(2 * level, (level + len(counts) * np.log(2)) / 2)
    return discount / (1 - discount) * np.sqrt(square)


def reward_error(counts: Pairs, discount: float, delta: float) -> Pairs:
    """The bound after one sample allows for any row at all, so it also serves for none."""
    counts = np.maximum(counts, 1)
    return error_scale(counts, discount, delta) / np.sqrt(counts)


def _counts_for(error: Pairs, discount: float, delta: float) -> Pairs:
    """The least counts at which `reward_error` is within `error`."""
    counts = np.ones(error.shape)
    for _ in range(_FIXED_POINT_STEPS):
        counts = np.maximum(np.ceil((error_scale(counts, discount, delta) / error) ** 2), 1)
    return counts


def uniform_samples(
    states: int,
    actions: int,
    *,
    epsilon: float,
    discount: float,
    target_discount: float | None = None,
    delta: float = 0.1,
) -> int:
    """The samples in all with which uniform sampling reaches `epsilon` (Theorem 5.1)."""
    shape = whole_number(states, "states"), whole_number(actions, "actions")
    check_memory(64.0 * shape[0] * shape[1], "A count for each pair", "Give fewer states.")
    each = travel_samples(
        np.zeros(shape),
        epsilon=epsilon,
        discount=discount,
        target_discount=target_discount,
        delta=delta,
    )
    return int(each.sum())


def travel_samples(
    gaps: Any,
    *,
    epsilon: float,
    discount: float,
    target_discount: float | None = None,
    delta: float = 0.1,
    previous_epsilon: float | None = None,
) -> Pairs:
    """Theorem 6.1's samples for each pair, from the (S, A) gaps V*(s) - Q*(s, a) in the target.

    `previous_epsilon` is the accuracy one round before the last, by default `epsilon`. No pair
    is allowed a reward error above `epsilon`, since a Q-value inherits its own pair's error.
    """
    discount, target_discount = checked_discounts(discount, target_discount)
    epsilon = number(epsilon, "epsilon", least=1e-100)
    previous = epsilon if previous_epsilon is None else previous_epsilon
    share = _checked_gaps(gaps) / (6 * number(previous, "previous_epsilon", least=epsilon))
    error = epsilon * share.clip(1 - target_discount, 1)
    return _counts_for(error, discount, number(delta, "delta", most=1, strict=True))


def _checked_gaps(gaps: Any) -> Pairs:
    table = numbers(gaps, "gaps", ("state", "action"))
    if table.ndim != 2 or not table.size or not (table >= 0).all():
        raise InputError("gaps must be a (state, action) array of numbers that are at least 0.")
    return table


def q_error_bounds(mdp: MDP, reward: Any, estimate: Any, *, discount: float) -> tuple[Pairs, Pairs]:
    """Lower and upper bounds on Q*(reward) - Q*(estimate) in `mdp` (Lemma 4.1)."""
    model = discounted(mdp, discount)
    true, other = model.checked_reward(reward), model.checked_reward(estimate, "estimate")
    lower, upper = (model.solve(true - other, model.greedy(side)) for side in (other, true))
    return lower.action_values, upper.action_values


def value_loss(mdp: MDP, policy: Any, reward: Any, *, discount: float) -> float:
    """The paper's performance index: the sum over states of (V* - V of the policy)²."""
    model = discounted(mdp, discount)
    table = model.checked_reward(reward)
    lost = model.solve(table).values - model.solve(table, model.checked_policy(policy)).values
    return float(lost @ lost)


class Pruning(NamedTuple):
    """Keep only the policies whose discounted `gaps` sum to at most `allowance`."""

    gaps: Pairs
    allowance: float


def q_error(target: DiscountedMDP, errors: Pairs, pruning: Pruning | None = None) -> float:
    """The most that these reward errors can move an optimal Q-value of the target."""
    if pruning is None:
        return float(errors.max() + target.discount * target.solve(errors).values.max())
    states = len(errors)
    balance = np.hstack([target.shaping.reshape(-1, states).T, -np.eye(states)])
    occupancy = linear_program(
        np.append(-errors / errors.max(), np.zeros(states)),
        A_ub=np.append(pruning.gaps / pruning.allowance, np.zeros(states))[None],
        b_ub=[1],
        A_eq=np.vstack([balance, np.append(np.zeros(errors.size), np.ones(states))]),
        b_eq=np.append(np.zeros(states), 1),
    )
    return float(errors.max() + target.discount * occupancy[: errors.size] @ errors.ravel())


def spread_evenly(counts: Visits, batch: int) -> Visits:
    """Uniform sampling. What does not divide goes to the least sampled pairs."""
    each, left = divmod(batch, counts.size)
    added = np.full(counts.size, each)
    added[np.argsort(counts, axis=None, kind="stable")[:left]] += 1
    return added.reshape(counts.shape)


def allocate(
    target: DiscountedMDP, counts: Visits, scale: Pairs, batch: int, pruning: Pruning | None = None
) -> Visits:
    """The `batch` samples that minimise `q_error`, for reward errors of `scale` / √N."""
    # Scaling changes no optimum. Without it, Clarabel is inaccurate at large counts.
    typical = (counts.sum() + batch) / counts.size
    gaps = np.zeros(counts.shape) if pruning is None else pruning.gaps / pruning.allowance
    data = np.array([counts / typical, scale / scale.mean(), gaps])
    program = _program(target.shaping.tobytes(), target.shape, target.discount)
    return _rounded(program.shares(data.tobytes(), batch / typical), batch).reshape(counts.shape)


def _rounded(shares: Float[np.ndarray, " pair"], total: int) -> Int[np.ndarray, " pair"]:
    """Whole numbers that sum to `total`, by largest remainder."""
    exact = total * shares
    whole = np.floor(exact).astype(np.int64)
    whole[np.argsort(whole - exact, kind="stable")[: max(total - whole.sum(), 0)]] += 1
    return whole


class _Allocator:
    """The convex program of one target, compiled once.

    Until pruning bites, the allocation does not depend on what was observed, so repeated runs ask
    the same questions. Recent answers are kept for that reason.
    """

    def __init__(self, shaping: bytes, shape: tuple[int, int], discount: float) -> None:
        cp = self._cvxpy = require("cvxpy", "transfer")
        states, pairs = shape[0], shape[0] * shape[1]
        balance = sparse.csr_array(np.frombuffer(shaping).reshape(pairs, states))
        self._data = counts, scale, gaps = [cp.Parameter(pairs) for _ in range(3)]
        self._batch, self._share = cp.Parameter(nonneg=True), cp.Variable(pairs, nonneg=True)
        values, root, price = cp.Variable(states), cp.Variable(pairs), cp.Variable(nonneg=True)
        errors = cp.multiply(scale, root)
        self._problem = cp.Problem(
            cp.Minimize(cp.max(errors) + discount * (cp.max(values) + price)),
            [
                balance @ values + price * gaps >= errors,
                root >= cp.power(counts + self._batch * self._share, -0.5),
                cp.sum(self._share) == 1,
            ],
        )
        self._lock = threading.Lock()
        self.shares = lru_cache(_KEPT_ANSWERS)(self._solve)

    def _solve(self, data: bytes, batch: float) -> Float[np.ndarray, " pair"]:
        cp = self._cvxpy
        with self._lock, warnings.catch_warnings():
            # An inaccurate optimum costs samples at worst: ε is computed from the real counts.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            values = np.frombuffer(data).reshape(3, -1)
            for parameter, value in zip(self._data, values, strict=True):
                parameter.value = value
            self._batch.value = batch
            try:
                self._problem.solve(cp.CLARABEL, warm_start=False, enforce_dpp=True)
            except cp.SolverError as error:
                raise _failure(error) from error
            if self._problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
                raise _failure(self._problem.status)
            shares = self._share.value.clip(0)
        return shares / shares.sum()


def _failure(cause: object) -> RuntimeError:
    return RuntimeError(
        f'Clarabel could not allocate the samples ({cause}). strategy="uniform" needs no solver.'
    )


_program = lru_cache(_KEPT_PROGRAMS)(_Allocator)
