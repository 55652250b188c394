"""The posterior of the transfer error, for the least favourable prior that weighs one sample.

If the source is P, a reward with values V in the estimate P̂ has the counterpart r + γ(P̂ - P)V
(Theorem 3.1). For all rewards in [0, 1] at once, that moves a pair by at most γ / (1 - γ) times
the total variation between its two rows.

A row is drawn as Dirichlet(counts, 1), and the last part, its unseen share, is left free to go to
any state. The error in that draw bounds the error under every Dirichlet prior of total weight 1.
With two next states, these are the Beta draws of Clopper and Pearson's interval.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import bdtr

from bayes_irl._util.errors import InputError
from bayes_irl.transfer.discounted import Moves, Pairs

CHAINS = 4
_LEAST_PER_CHAIN, _LEAST_DELTA = 100, 1e-4
_SURE = 0.95
_CELLS_AT_ONCE = 2_000_000

PairDraws = Float[np.ndarray, "state action draw"]


def draws_for(delta: float) -> int:
    """Enough draws that four of them lie beyond the 1 - δ quantile."""
    if delta < _LEAST_DELTA:
        raise InputError(
            f"delta={delta:g} is too far in the tail for posterior draws. Give delta of at least "
            f"{_LEAST_DELTA:g}, or go by epsilon_frequentist."
        )
    return CHAINS * max(_LEAST_PER_CHAIN, math.ceil(1 / delta))


def high_end(draws: Float[np.ndarray, " draw"], delta: float) -> float:
    """A draw that lies above the true 1 - δ quantile with probability about 0.95.

    The draws' own quantile would not do: a rule that looks after each round stops on a low one.
    """
    below = bdtr(np.arange(len(draws)), len(draws), 1 - delta)
    return float(np.sort(draws)[np.searchsorted(below, _SURE)])


class RowErrors(NamedTuple):
    """Draws of how the true rows differ from the estimate's."""

    moves: Moves
    estimate: Float[np.ndarray, "state action next_state"]
    draws: int
    seed: int

    def _deficits(self) -> Iterator[Float[np.ndarray, "state action draw next_state"]]:
        """Batches of draws of P̂ - P, before the unseen share is added to P."""
        rng, step = np.random.default_rng(self.seed), max(_CELLS_AT_ONCE // self.moves.size, 1)
        states, actions, _ = self.moves.shape
        for first in range(0, self.draws, step):
            shape = states, actions, min(step, self.draws - first)
            seen = rng.standard_gamma(self.moves[:, :, None], (*shape, states))
            total = seen.sum(axis=-1) + rng.standard_exponential(shape)
            yield self.estimate[:, :, None] - seen / total[..., None]

    def variation(self) -> PairDraws:
        """The largest total variation between P̂ and P."""
        return np.concatenate([part.clip(0).sum(axis=-1) for part in self._deficits()], axis=-1)

    def drift(self, values: Float[np.ndarray, " state"]) -> tuple[PairDraws, PairDraws]:
        """The least and the greatest (P̂ - P)V."""
        centred = values[:, None] - [values.max(), values.min()]
        both = np.concatenate([part @ centred for part in self._deficits()], axis=2)
        return both[..., 0], both[..., 1]


def variation_scale(moves: Moves) -> Pairs:
    """c, where c / √N is about the posterior mean of each row's total variation."""
    counts = moves.sum(axis=2)
    share = moves / counts[..., None]
    return np.sqrt(share * (1 - share) / (2 * np.pi)).sum(axis=2) + 1 / np.sqrt(counts)
