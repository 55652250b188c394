"""The posterior of the transfer error, for the least favourable prior that weighs one sample.

If the source is P, a reward with values V in the estimate P̂ has the counterpart r + γ(P̂ - P)V
(Theorem 3.1). For all rewards in [0, 1] at once, that moves a pair by at most γ / (1 - γ) times
the total variation between its two rows.

A row is drawn as Dirichlet(counts, 1), and the last part, its unseen share, is left free to go to
any state. The error in that draw bounds the error under every Dirichlet prior of total weight 1.
With two next states, these are the Beta draws of Clopper and Pearson's interval.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
from scipy import stats

from bayes_irl._util.arviz_data import CHAINS
from bayes_irl._util.errors import InputError
from bayes_irl.transfer.bounds import log_level
from bayes_irl.transfer.discounted import Moves, Pairs, Visits
from bayes_irl.uncertainty.draws import Stream, draw_key, map_draws, seed_key
from bayes_irl.uncertainty.rows import DirichletRows

_LEAST_PER_CHAIN, _LEAST_DELTA = 100, 1e-4
_SURE = 0.95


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
    return float(np.sort(draws)[int(stats.binom.ppf(_SURE, len(draws), 1 - delta))])


def _with_unseen(key: Array, counts: Int[Array, "*row part"]) -> Float[Array, "*row part_and_one"]:
    """Dirichlet(counts, 1)."""
    unseen = jnp.ones((*counts.shape[:-1], 1))
    return DirichletRows(jnp.concatenate([counts, unseen], axis=-1)).sample(key)


def _drawn_policy(shared: tuple, index: Array) -> Float[Array, "state action_and_unseen"]:
    seed, decisions = shared
    return _with_unseen(draw_key(seed, Stream.GUARD, index), decisions)


def _drawn_errors(shared: tuple, index: Array) -> Float[Array, "3 state action"]:
    seed, moves, estimate, values = shared
    deficit = estimate - _with_unseen(draw_key(seed, Stream.MODEL, index), moves)[..., :-1]
    drifts = [deficit @ (values - unseen) for unseen in (values.max(), values.min())]
    return jnp.stack([deficit.clip(0).sum(axis=-1), *drifts])


def row_errors(
    moves: Moves,
    estimate: Float[np.ndarray, "state action next_state"],
    values: Float[np.ndarray, " state"],
    draws: int,
    seed: int,
) -> Float[np.ndarray, "3 state action draw"]:
    """The largest total variation between P̂ and P, and the least and the greatest (P̂ - P)V."""
    drawn = map_draws(_drawn_errors, (seed_key(seed), moves, estimate, values), range(draws))
    return np.moveaxis(drawn, 0, -1)


def variation_scale(moves: Moves) -> Pairs:
    """c, where c / √N is about the posterior mean of each row's total variation."""
    counts = moves.sum(axis=2)
    share = moves / counts[..., None]
    return np.sqrt(share * (1 - share) / (2 * np.pi)).sum(axis=2) + 1 / np.sqrt(counts)


class LoggedExpert(NamedTuple):
    """The expert's decisions in each state, and ρ.

    An action counts as optimal if it is played at least ρ times as often as the favourite in that
    state. Rarer ones are slips. Where this is misjudged, a reward's counterpart moves by the
    action's gap (Theorem 3.1).
    """

    decisions: Visits
    slip_ratio: float

    @property
    def optimal(self) -> Bool[np.ndarray, "state action"]:
        """The estimate. It has every action of a state in which the expert was never seen."""
        return self.decisions >= self.slip_ratio * self.decisions.max(axis=1, keepdims=True)

    @property
    def policy(self) -> Pairs:
        """The logged frequencies, without the slips."""
        weight = np.where(self.optimal, np.maximum(self.decisions, 1), 0)
        return weight / weight.sum(axis=1, keepdims=True)

    def doubtful(self, delta: float) -> Bool[np.ndarray, "state action"]:
        """The actions that Hoeffding's intervals leave on both sides of the line."""
        made = np.maximum(self.decisions.sum(axis=1, keepdims=True), 1)
        radius = np.sqrt(log_level(made, self.decisions.size, delta) / (2 * made))
        share = self.decisions / made
        return self._misjudged(share - radius, share + radius)

    def misjudged(self, draws: int, seed: int) -> Bool[np.ndarray, "state action draw"]:
        """The same in posterior draws, each with one unseen decision that may be any action."""
        drawn = map_draws(_drawn_policy, (seed_key(seed), self.decisions), range(draws))
        seen, unseen = drawn[..., :-1], drawn[..., -1:]
        return np.moveaxis(self._misjudged(seen, seen + unseen), 0, -1)

    def _misjudged(
        self,
        least: Float[np.ndarray, "*draw state action"],
        most: Float[np.ndarray, "*draw state action"],
    ) -> Bool[np.ndarray, "*draw state action"]:
        """Whether some weights between these would put an action on the other side of the line."""
        others = ~np.eye(least.shape[-1], dtype=bool)
        rival = np.stack([most.max(axis=-1, where=row, initial=0) for row in others], axis=-1)
        may_be_slip = least.clip(0) < self.slip_ratio * rival
        may_be_optimal = most >= self.slip_ratio * least.max(axis=-1, keepdims=True)
        return np.where(self.optimal, may_be_slip, may_be_optimal)
