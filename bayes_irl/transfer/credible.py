"""The posterior of the transfer error, under a Dirichlet prior on each row of the source.

If the source is P, a reward with values V in the estimate P̂ has the counterpart r + γ(P̂ - P)V
(Theorem 3.1). For all rewards in [0, 1] at once, that moves a pair by at most γ / (1 - γ) times
the total variation between its two rows.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from bayes_irl._util.errors import InputError
from bayes_irl.transfer.world import Pairs, World

Tally = Int[np.ndarray, "state action next_state"]

CHAINS = 4
_LEAST_PER_CHAIN, _LEAST_DELTA = 100, 1e-4
_CELLS_AT_ONCE = 2_000_000


class Worst(NamedTuple):
    """Draws of the error that covers every reward, and each pair's mean part in it."""

    q_errors: Float[np.ndarray, " draw"]
    reward_errors: Pairs


def draws_for(delta: float) -> int:
    """Enough draws that four of them lie beyond the 1 - δ quantile."""
    if delta < _LEAST_DELTA:
        raise InputError(
            f"delta={delta:g} is too far in the tail for posterior draws. Give delta of at least "
            f'{_LEAST_DELTA:g}, or use the frequentist epsilon of strategy="travel".'
        )
    return CHAINS * max(_LEAST_PER_CHAIN, math.ceil(1 / delta))


def _deviations(
    tally: Tally, draws: int, seed: int
) -> Iterator[Float[np.ndarray, "draw state action next_state"]]:
    """Batches of draws of P̂ - P. A row's prior weighs as much as one sample."""
    from bayes_irl.posterior.rows import draw_dense  # NumPyro is slow to import

    rng, estimate = np.random.default_rng(seed), tally / tally.sum(axis=2, keepdims=True)
    step = max(_CELLS_AT_ONCE // tally.size, 1)
    for first in range(0, draws, step):
        shape = min(step, draws - first), *tally.shape
        yield estimate - draw_dense(np.broadcast_to(tally + 1 / len(tally), shape), rng)


def worst_errors(tally: Tally, discount: float, target: World, draws: int, seed: int) -> Worst:
    parts = _deviations(tally, draws, seed)
    distance = np.concatenate([abs(part).sum(axis=-1) / 2 for part in parts])
    errors = np.moveaxis(discount / (1 - discount) * distance, 0, -1)
    return Worst(target.solve(errors).action_values.max(axis=(0, 1)), errors.mean(axis=-1))


def errors_of(
    reward: Pairs, tally: Tally, estimate: World, target: World, draws: int, seed: int
) -> Float[np.ndarray, " draw"]:
    """How far the target's Q* for one reward is from that for its counterpart, in each draw."""
    values = estimate.discount * estimate.solve(reward).values
    moved = np.concatenate([reward + part @ values for part in _deviations(tally, draws, seed)])
    drawn = target.solve(np.moveaxis(moved, 0, -1)).action_values
    return abs(drawn - target.solve(reward).action_values[..., None]).max(axis=(0, 1))
