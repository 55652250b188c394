"""What a reward's range allows, and how far outcomes that the log has not shown could move a value.

A prediction with leverage h is as sure as a mean of 1 / h outcomes. As in a table with that count,
an unseen share of it goes to the best or the worst state met. The same share of that goes to the
greatest or least possible return, so a pair that is unlike any logged one may lead anywhere.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from bayes_irl.data.log import has_outcome
from bayes_irl.linear_mdp.planner import LinearModel, LinearValues, PerPair, StepReward, largest
from bayes_irl.planning.host import BEST, WORST
from bayes_irl.uncertainty.intervals import UNSEEN


@dataclass(frozen=True, eq=False)
class Extreme:
    """The greatest value of `to` times a reward, in each of its parts."""

    model: LinearModel
    pair: Float[np.ndarray, " stage"]
    going_on: float
    ending: float  # -inf where the process never ends

    def ahead(self, later: np.ndarray) -> np.ndarray:
        """The most that can follow a decision, if the next state has the value `later`."""
        return np.maximum(self.going_on + self.model.discount * later, self.ending)

    @cached_property
    def returns(self) -> Float[np.ndarray, " stage_and_last"]:
        if self.model.horizon is None:
            forever = (self.pair[0] + self.going_on) / (1 - self.model.discount)
            return np.full(2, max(forever, self.pair[0] + self.ending))
        returns = np.zeros(len(self.pair) + 1)
        for stage in reversed(range(len(self.pair))):
            returns[stage] = self.pair[stage] + self.ahead(returns[stage + 1])
        return returns


class RangedReward:
    """`arrival` has an entry for each decision, and then for each declared ending.

    A `staged` reward has a range for each stage; any other may earn its extremes at all stages.
    """

    def __init__(
        self, model: LinearModel, pair: PerPair, arrival: np.ndarray, staged: bool = False
    ) -> None:
        log, self.extremes = model.log, {}
        logged, declared = np.split(arrival, [len(log)])
        going_on = logged[has_outcome(log) & ~log.terminated]
        endings = np.append(logged[log.terminated], declared)
        for to in (WORST, BEST):
            best = largest(to * pair, model.legal)
            most = _by_stage(model, best) if staged else np.full(model.horizon or 1, best.max())
            onward = (to * going_on).max() if len(going_on) else 0
            self.extremes[to] = Extreme(model, most, onward, (to * endings).max(initial=-np.inf))
        limits = np.array([to * self.extremes[to].returns for to in (WORST, BEST)])
        self.reward = StepReward(pair, logged, limits)

    def unseen(
        self, model: LinearModel, found: LinearValues, to: float, weight: float = UNSEEN
    ) -> PerPair:
        """How far each action value moves when its unseen share, of this weight, goes `to`."""
        extreme, stage = self.extremes[to], model.nodes.stage
        met = extreme.pair + _by_stage(model, to * (found.policy * found.expected).sum(axis=1))
        near = np.minimum(np.append(met[1:], met[-1]), extreme.returns[1:])
        near = np.where(np.arange(len(near)) + 1 == model.horizon, 0, near)
        near, far = (extreme.ahead(later)[stage, None] for later in (near, extreme.returns[1:]))
        share = 1 - 1 / (1 + weight * model.leverage)
        return to * share * np.maximum(near + share * (far - near) - to * found.expected, 0)

    def lucky(self, model: LinearModel, found: LinearValues, weight: float = UNSEEN) -> StepReward:
        return self.reward._replace(pair=self.reward.pair + self.unseen(model, found, BEST, weight))

    def wary(self, model: LinearModel, found: LinearValues) -> StepReward:
        """The worst for pairs that the log does not cover, and little change for the others."""
        loss = self.unseen(model, found, WORST) * (1 - 1 / (1 + UNSEEN * model.leverage))
        return self.reward._replace(pair=self.reward.pair + loss)


def _by_stage(model: LinearModel, values: Float[np.ndarray, " node"]) -> np.ndarray:
    """Each stage's greatest value. A stage that no episode reaches gets the greatest of all."""
    found = np.full(model.horizon or 1, -np.inf)
    np.maximum.at(found, model.nodes.stage, values)
    return np.where(np.isinf(found), values.max(), found)
