"""Least-squares value iteration in a linear MDP.

If p(· | s, a) = φ(s, a)·μ, the mean of any function of the outcome is linear in φ. So a backup is
one ridge regression over the logged transitions, and values are needed at the logged states alone:

    y = γ V(s'),   Λ = λ I + Σ φ φᵀ,   Q(s, a) = r(s, a) + m + φ(s, a)·Λ⁻¹ Σ φ (y - m)

m is the mean of y, so that a constant added to the reward changes no shortfall. With a horizon each
stage has its own regression. Without one there is a single regression, and Q is its fixed point.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl.data.log import UNKNOWN, Log, has_outcome
from bayes_irl.planning.host import BEST, WORST
from bayes_irl.uncertainty.intervals import UNSEEN

_ITERATIONS = 30  # of policy iteration, which may end up alternating between two near ties
_SETTLED = 1e-3  # of the spread of values: what policy iteration may leave ungained
_TIE = 1e-9

Features = Float[np.ndarray, "node action feature"]
PerPair = Float[np.ndarray, "node action"]
PerDecision = Float[np.ndarray, " decision"]


class Places(NamedTuple):
    """Where values are needed: each state met, or with a horizon each (stage, state), in order."""

    stage: Int[np.ndarray, " node"]
    state: Int[np.ndarray, " node"]
    here: Int[np.ndarray, " decision"]
    following: Int[np.ndarray, " decision"]  # -1 if nothing more is earned, or it is unknown


def nodes_of(log: Log, horizon: int | None) -> Places:
    size = len(log.states)
    onward = ~log.terminated & (log.next_state != UNKNOWN) & (log.stage + 1 != horizon)
    stride = 0 if horizon is None else size
    here, there = log.stage * stride + log.state, (log.stage + 1) * stride + log.next_state
    keys, node = np.unique(np.append(here, there[onward]), return_inverse=True)
    following = np.full(len(log), -1)
    following[onward] = node[len(log) :]
    return Places(keys // size, keys % size, node[: len(log)], following)


class Regression:
    """One stage's regression. Feature 0 is the constant 1, and its weight is the mean m."""

    def __init__(self, model: "LinearModel", nodes: slice, rows: Int[np.ndarray, " row"]) -> None:
        self.nodes, self.rows, self.following = nodes, rows, model.nodes.following[rows]
        _, actions, size = model.features.shape
        played = model.nodes.here[rows] * actions + model.log.action[rows]
        pairs, pair = np.unique(played, return_inverse=True)
        self.design = model.features.reshape(-1, size)[pairs]
        cells = pair, np.arange(len(rows))
        self.merge = sparse.csr_array((model.weight[rows], cells), (len(pairs), len(rows)))
        gram = (self.design.T * self.merge.sum(axis=1)) @ self.design
        self.inverse = np.zeros_like(gram)
        self.inverse[1:, 1:] = np.linalg.inv(gram[1:, 1:] + model.ridge * np.eye(size - 1))
        self.solver = self.inverse.copy()
        self.solver[:, 0] = (np.eye(size)[0] - self.inverse @ gram[0]) / (gram[0, 0] or 1)

    def fit(self, target: Any) -> Float[np.ndarray, "feature *column"]:
        return self.solver @ (self.design.T @ (self.merge @ target))

    def leverage(self, features: Float[np.ndarray, "*pair feature"]) -> Float[np.ndarray, "*pair"]:
        """φᵀ Λ⁻¹ φ, which is 1 / (n + λ) for a one-hot feature seen n times."""
        return np.maximum((np.tensordot(features, self.inverse, 1) * features).sum(axis=-1), 0)


class StepReward(NamedTuple):
    """One reward. `limits` holds the least and the greatest return from each stage on."""

    pair: PerPair
    arrival: PerDecision  # the part that depends on the outcome
    limits: Float[np.ndarray, "2 stage"]


class LinearValues(NamedTuple):
    """`expected` is the regression's prediction of all that follows `pair`."""

    policy: PerPair
    weights: Float[np.ndarray, "stage feature"]
    expected: PerPair
    action_values: PerPair
    values: Float[np.ndarray, " node"]


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A log's transitions, each with a `weight` in the regression of its stage."""

    log: Log
    nodes: Places
    features: Features
    legal: Bool[np.ndarray, "node action"]
    weight: PerDecision
    horizon: int | None
    discount: float
    ridge: float

    @cached_property
    def stages(self) -> list[Regression]:
        edges = np.searchsorted(self.nodes.stage, np.arange(self.nodes.stage[-1] + 2))
        rows = np.flatnonzero(self.weight)
        rows = rows[np.argsort(self.nodes.here[rows], kind="stable")]
        parts = np.split(rows, np.searchsorted(self.nodes.here[rows], edges[1:-1]))
        spans = zip(pairwise(edges), parts, strict=True)
        return [Regression(self, slice(*span), part) for span, part in spans]

    @cached_property
    def leverage(self) -> PerPair:
        return np.concatenate([stage.leverage(self.features[stage.nodes]) for stage in self.stages])

    @property
    def steps(self) -> float:
        """The return of a reward of 1 at every stage."""
        if self.horizon is None:
            return 1 / (1 - self.discount)
        return (self.discount ** np.arange(self.horizon)).sum()

    def unseen_share(self, weight: float = UNSEEN) -> PerPair:
        """The mean of Beta(weight, n), where n is 1 over the leverage."""
        return 1 - 1 / (1 + weight * self.leverage)

    def played(self, table: Any) -> Any:
        """Each decision's entry in a table over nodes and actions."""
        return table[self.nodes.here, self.log.action]

    def regret(self, found: LinearValues) -> PerPair:
        return largest(found.action_values, self.legal)[:, None] - found.action_values

    def residuals(self, reward: StepReward, found: LinearValues) -> PerDecision:
        """How much better than expected each transition turned out."""
        target = reward.arrival + self.discount * np.append(found.values, [0])[self.nodes.following]
        return np.where(self.weight > 0, target - self.played(found.expected), 0)

    def noise(self, reward: StepReward, found: LinearValues) -> PerDecision:
        """The residuals, enlarged by their leverage to vary as much as the outcomes do."""
        kept = 1 - self.weight * self.played(self.leverage)
        return self.residuals(reward, found) / np.sqrt(np.maximum(kept, _TIE))

    def solve(self, reward: StepReward, guess: PerPair | None = None) -> LinearValues:
        """The optimum: by backward induction (Lazzati et al. 2025, Eq. 14), or policy iteration."""
        if self.horizon is None:
            action_values = reward.pair if guess is None else guess
            for _ in range(_ITERATIONS):
                found = LinearChain(self, greedy(action_values, self.legal)).evaluate(reward)
                action_values = found.action_values
                gain = (largest(action_values, self.legal) - found.values).max()
                if gain <= _SETTLED * (1 - self.discount) * np.ptp(found.values):
                    break
            return found
        values, expected, weights = np.zeros(len(self.legal) + 1), np.zeros(self.legal.shape), []
        for index, stage in reversed(list(enumerate(self.stages))):
            at, later = stage.nodes, self.discount * values[stage.following]
            weights.append(stage.fit(reward.arrival[stage.rows] + later))
            expected[at] = _predicted(self.features[at], weights[-1])
            best = largest(reward.pair[at] + expected[at], self.legal[at])
            values[at] = np.clip(best, *reward.limits[:, index])
        policy = greedy(action_values := reward.pair + expected, self.legal)
        return LinearValues(policy, np.array(weights[::-1]), expected, action_values, values[:-1])


class LinearChain:
    """A model under one policy. The weights then obey w_h = (their own part) + M_h w_{h+1}."""

    def __init__(self, model: LinearModel, policy: PerPair) -> None:
        self.model, self.policy = model, policy
        chosen = np.pad(np.einsum("na,naf->nf", policy, model.features), ((0, 1), (0, 0)))
        self.steps = [model.discount * stage.fit(chosen[stage.following]) for stage in model.stages]

    @property
    def stable(self) -> bool:
        """Whether repeated backups converge. With poor features and no horizon they may not."""
        return self.model.horizon is not None or abs(np.linalg.eigvals(self.steps[0])).max() < 1

    def _carried(self, steps: list[np.ndarray], own: list[np.ndarray]) -> np.ndarray:
        if self.model.horizon is None:
            return np.linalg.solve(np.eye(len(steps[0])) - steps[0], own[0])[None]
        totals = [own[0]]
        for step, part in zip(steps, own[1:], strict=False):
            totals.append(part + step @ totals[-1])
        return np.array(totals)

    def weights(self, target: Any) -> Float[np.ndarray, "stage feature *column"]:
        """The weights that follow from adding `target` to each decision's outcome."""
        own = [stage.fit(target[stage.rows]) for stage in self.model.stages[::-1]]
        return self._carried(self.steps[-2::-1] or self.steps, own)[::-1]

    def influence(self, mass: PerPair) -> PerDecision:
        """The gradient of Σ mass Q in each decision's target: the transpose of `weights`."""
        model, found = self.model, np.zeros(len(self.model.log))
        own = [np.tensordot(mass[s.nodes], model.features[s.nodes], 2) for s in model.stages]
        totals = self._carried([step.T for step in self.steps], own)
        for stage, total in zip(model.stages, totals, strict=True):
            found[stage.rows] = stage.merge.T @ (stage.design @ (total @ stage.solver))
        return found

    def evaluate(self, reward: StepReward) -> LinearValues:
        model, now = self.model, (self.policy * reward.pair).sum(axis=1)
        later = model.discount * np.append(now, [0])[model.nodes.following]
        weights = self.weights(reward.arrival + later)
        parts = zip(model.stages, weights, strict=True)
        expected = np.concatenate(
            [_predicted(model.features[stage.nodes], w) for stage, w in parts]
        )
        values = now + (self.policy * expected).sum(axis=1)
        return LinearValues(self.policy, weights, expected, reward.pair + expected, values)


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

    A prediction with leverage h is as sure as a mean of 1 / h outcomes. As in a table with that
    count, an unseen share of it goes to the best or the worst state met. The same share of that
    goes to the greatest or least possible return, so a pair unlike any logged may lead anywhere.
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
        share = model.unseen_share(weight)
        return to * share * np.maximum(near + share * (far - near) - to * found.expected, 0)

    def lucky(self, model: LinearModel, found: LinearValues, weight: float = UNSEEN) -> StepReward:
        return self.reward._replace(pair=self.reward.pair + self.unseen(model, found, BEST, weight))

    def wary(self, model: LinearModel, found: LinearValues) -> StepReward:
        """The worst for pairs that the log does not cover, and little change for the others."""
        loss = self.unseen(model, found, WORST) * model.unseen_share()
        return self.reward._replace(pair=self.reward.pair + loss)


def _by_stage(model: LinearModel, values: Float[np.ndarray, " node"]) -> np.ndarray:
    """Each stage's greatest value. A stage that no episode reaches gets the greatest of all."""
    found = np.full(model.horizon or 1, -np.inf)
    np.maximum.at(found, model.nodes.stage, values)
    return np.where(np.isinf(found), values.max(), found)


def _predicted(features: Features, weights: Float[np.ndarray, " feature"]) -> PerPair:
    return (features.reshape(-1, len(weights)) @ weights).reshape(features.shape[:2])


def largest(values: Float[np.ndarray, "node action *column"], legal: Any) -> np.ndarray:
    return reduce(np.maximum, np.where(legal, values, -np.inf).swapaxes(0, 1))


def greedy(action_values: PerPair, legal: Any) -> PerPair:
    """The policy that picks evenly among the best legal actions."""
    best = largest(action_values, legal)[:, None]
    chosen = legal & (action_values >= best - _TIE * abs(best).max())
    return chosen / chosen.sum(axis=1, keepdims=True)


def with_constant(features: Features) -> Features:
    return np.concatenate([np.ones((*features.shape[:2], 1)), features], axis=-1)


def bonus_width(features: int, horizon: int, episodes: int, delta: float) -> float:
    """RFLin's β for rewards in [0, 1], with its unknown constant set to 1."""
    size = features * math.log(1 + features * horizon * episodes)
    return horizon * math.sqrt(size + math.log(horizon / delta))
