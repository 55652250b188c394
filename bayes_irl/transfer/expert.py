"""Which actions a logged expert holds to be optimal, and where the log leaves that in doubt.

An action counts as optimal if the expert plays it at least ρ times as often as its favourite in
that state. Rarer ones are slips. Where this is misjudged, a reward's counterpart moves by the
action's gap (Theorem 3.1).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bayes_irl.transfer.bounds import log_level
from bayes_irl.transfer.discounted import Pairs, Visits


class LoggedExpert(NamedTuple):
    """The expert's decisions in each state, and ρ."""

    decisions: Visits
    slip_ratio: float

    @property
    def optimal(self) -> Bool[np.ndarray, "state action"]:
        """The estimate. It has every action of a state in which the expert was never seen."""
        return self.decisions >= self.slip_ratio * self.decisions.max(axis=1, keepdims=True)

    @property
    def policy(self) -> Pairs:
        """The logged frequencies, without the slips."""
        weight = self.optimal * np.maximum(self.decisions, 1)
        return weight / weight.sum(axis=1, keepdims=True)

    def doubtful(self, delta: float) -> Bool[np.ndarray, "state action"]:
        """The actions that Hoeffding's intervals leave on both sides of the line."""
        made = np.maximum(self.decisions.sum(axis=1, keepdims=True), 1)
        radius = np.sqrt(log_level(made, self.decisions.size, delta) / (2 * made))
        share = self.decisions / made
        return self._misjudged(share - radius, share + radius)

    def misjudged(self, draws: int, seed: int) -> Bool[np.ndarray, "state action draw"]:
        """The same in posterior draws, each with one unseen decision that may be any action."""
        rng, (states, actions) = np.random.default_rng([seed, 1]), self.decisions.shape
        seen = rng.standard_gamma(self.decisions, (draws, states, actions))
        unseen = rng.standard_exponential((draws, states, 1))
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
