"""Where the next samples go, and the Q error that a set of reward errors allows in the target.

With reward errors C, a policy's values err by its occupancy μ times C. TRAVEL (Ramponi et al.
2021, Appendix D) takes the worst μ among those with μ·gaps ≤ 4ε. By duality that is the least

    z + 4ε λ   with   (E - γ'P')v + λ gaps ≥ C,   v ≤ z,   λ ≥ 0.

A Q-value adds its own pair's error, so the bound is max C + γ' (z + 4ε λ). With C = c / √(N + n)
it is convex in the new samples n.
"""

import threading
import warnings
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from bayes_irl._util.errors import require
from bayes_irl.transfer.cone import minimise
from bayes_irl.transfer.discounted import DiscountedMDP, Pairs, Visits

_KEPT_PROGRAMS, _KEPT_ANSWERS = 4, 256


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
    occupancy = minimise(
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
            for parameter, value in zip(
                self._data, np.frombuffer(data).reshape(3, -1), strict=True
            ):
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
