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
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from bayes_irl._util.compiled import compiled_quickly
from bayes_irl._util.errors import InputError
from bayes_irl.uncertainty.rows import DirichletRows

UNSEEN = 0.25
"""The most weight, in observations, of a decision or an outcome that the log has not shown."""

_COSTLY, _COSTLIEST = 500_000, 10_000_000  # multiplications in a backup
_MANY_ENTRIES, _MOST_ENTRIES = 20_000, 500_000  # of the transitions
_TOPPED_UP = 40  # draws; enough for the default delta, even if it is split between two ends

PerReward = Float[np.ndarray, " reward"]
PerDraw = Float[np.ndarray, "draw reward"]


class Span(NamedTuple):
    least: np.ndarray
    most: np.ndarray


def unseen_weight(seen: np.ndarray) -> float:
    """The weight in each of these rows. What K rows hide adds up as noise does, like √K."""
    return min(UNSEEN, 1 / math.sqrt(np.count_nonzero(seen) or 1))


@compiled_quickly
def unseen_share(key: Any, seen: Any, weight: Any = UNSEEN) -> Any:
    """Beta(weight, seen), which is 1 where nothing was seen, unless the weight is 0 too.

    The arguments are arrays, or like pytrees of them. Give them by position.
    """
    counts, shaped = ravel_pytree(jax.tree.map(lambda n: jnp.asarray(n, float), seen))
    weights, _ = ravel_pytree(jax.tree.map(lambda n, w: jnp.full(jnp.shape(n), w), seen, weight))
    return shaped(DirichletRows(jnp.stack([weights, counts], axis=1)).sample(key)[:, 0])


def guard_stride(draws: int, delta: float, products: int = 0) -> int:
    """The guard costs three plain draws, so it takes every fifth; every tenth if they are costly.

    `products` is the number of multiplications in one backup. Five guard draws are kept in each
    tail, or on the largest problems three, as in the calibration study.
    """
    wanted = draws // (5 if products < _COSTLY else 10)
    in_tail = 5 if products < _COSTLIEST else 3
    return max(1, draws // max(math.ceil(in_tail / delta), wanted))


def fold_deals(entries: int) -> int:
    """How often the visits are dealt into folds. With many rows, one deal matters less."""
    return 8 if entries < _MANY_ENTRIES else 3 if entries < _MOST_ENTRIES else 1


def check_tail(draws: int, tail: float) -> None:
    """Refuse a `tail` that is beyond the draws: a fresh one tops n others once in n + 1 times."""
    needed = math.ceil(round(1 / tail, 6)) - 1
    if needed > draws:
        raise InputError(
            f"With draws={draws:,}, an end of an interval misses at least once in {draws + 1:,} "
            f"times, and delta asks for {tail:.3g}. That needs {needed:,} draws or more. "
            "Raise draws, or raise delta."
        )


def guard_rounds(draws: int, tail: float) -> int:
    """How many times over the guard must run a handful of `draws`, to reach the `tail`."""
    if draws < _TOPPED_UP and tail * _TOPPED_UP >= 1:
        return math.ceil((1 / tail - 1) / draws)
    check_tail(draws, tail)
    return 1


def low_quantile(draws: PerDraw, tail: Any) -> PerReward:
    """An order statistic that a fresh draw falls below with probability `tail` at most.

    With too few draws for that it is the least of them, so see `check_tail`. An array of tails
    gives a row for each.
    """
    return np.sort(draws, axis=0)[np.maximum(np.int_(tail * (len(draws) + 1)) - 1, 0)]


def high_quantile(draws: PerDraw, tail: Any) -> PerReward:
    return -low_quantile(-draws, tail)


def interval_ends(floors: PerDraw, ceilings: PerDraw, tail: float) -> Span:
    """Each end misses a fresh draw with probability `tail` at most."""
    return Span(low_quantile(floors, tail), high_quantile(ceilings, tail))
