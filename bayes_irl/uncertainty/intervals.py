"""The guard's rules, which hold for any model. They are calibrated by simulation, and no theorem.

The plain posterior is overconfident in two ways, and docs/method.md says how each is met.
A maximum over noisy dynamics is too high, so the floor comes from a *witness*: a policy that is
judged on data which it was not planned on. And the log has not shown everything, so
Beta-drawn *unseen shares* of decisions, outcomes and starts go to the extreme.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from bayes_irl._util.compiled import compiled
from bayes_irl.uncertainty.rows import DirichletRows

UNSEEN = 0.25
"""The most weight, in observations, of a decision or an outcome that the log has not shown."""

_DEAR, _DEAREST = 500_000, 10_000_000

PerReward = Float[np.ndarray, " reward"]
PerDraw = Float[np.ndarray, "draw reward"]


class Span(NamedTuple):
    least: np.ndarray
    most: np.ndarray


def unseen_weight(seen: np.ndarray) -> float:
    """The weight in each of these rows. What K rows hide adds up as noise does, like √K."""
    return min(UNSEEN, 1 / math.sqrt(np.count_nonzero(seen) or 1))


@compiled
def _beta_rows(seen: Any, weight: Any) -> Float[Array, "cell 2"]:
    rows = jax.tree.map(lambda n, w: jnp.stack(jnp.broadcast_arrays(w, n), -1), seen, weight)
    return ravel_pytree(rows)[0].reshape(-1, 2)


@compiled
def _shaped_as(seen: Any, drawn: Float[Array, "cell 2"]) -> Any:
    return ravel_pytree(jax.tree.map(lambda n: jnp.asarray(n, float), seen))[1](drawn[:, 0])


def unseen_share(key: Any, seen: Any, weight: Any = UNSEEN) -> Any:
    """Beta(weight, seen), which is 1 where nothing was seen, unless the weight is 0 too.

    The arguments are arrays, or like pytrees of them.
    """
    return _shaped_as(seen, DirichletRows(_beta_rows(seen, weight)).sample(key))


def guard_stride(draws: int, delta: float, products: int = 0) -> int:
    """The guard costs three plain draws, so it takes every fifth; every tenth if they are dear.

    `products` is the number of multiplications in one backup. Five guard draws are kept in each
    tail, or on the largest problems three, as in the calibration study.
    """
    wanted = draws // (5 if products < _DEAR else 10)
    in_tail = 5 if products < _DEAREST else 3
    return max(1, draws // max(math.ceil(in_tail / delta), wanted))


def fold_deals(entries: int) -> int:
    """How often the visits are dealt into folds. With many rows, one deal matters less."""
    return 8 if entries < 20_000 else 3 if entries < _DEAR else 1


def low_quantile(draws: PerDraw, tail: float) -> PerReward:
    """An order statistic that a fresh draw falls below with probability `tail` at most."""
    return np.sort(draws, axis=0)[max(int(tail * (len(draws) + 1)) - 1, 0)]


def high_quantile(draws: PerDraw, tail: float) -> PerReward:
    return -low_quantile(-draws, tail)
