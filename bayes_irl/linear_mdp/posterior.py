"""The shortfall in a linear MDP: its posterior, and the guard's floors and ceilings.

For any policy π, J^π - J^expert is the expert's mean discounted sum of V^π(s) - Q^π(s, a). That
holds for a mixed population too, it uses the expert's own start, and errors that all actions share
cancel. A draw reweighs the clusters. To first order, this moves each regression by its reweighted
residuals, and the expert's states then take the best action under the moved Q.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl.data.counts import episode_keys, first_rows, hashed, summed
from bayes_irl.data.log import UNKNOWN, Log, episode_clusters, has_outcome, take, went_on
from bayes_irl.data.read.episodes import follows
from bayes_irl.linear_mdp.planner import (
    LinearChain,
    LinearModel,
    LinearValues,
    PerDecision,
    PerPair,
    RangedReward,
    StepReward,
    largest,
    nodes_of,
)
from bayes_irl.planning.host import BEST, WORST
from bayes_irl.uncertainty.clusters import cluster_weights
from bayes_irl.uncertainty.draws import Stream, draw_key, generator, map_draws, seed_key
from bayes_irl.uncertainty.intervals import UNSEEN, unseen_share
from bayes_irl.uncertainty.options import Options

_SPLITS = 3  # into halves, so that the floor hangs little on any one
_STRETCH = 0.15  # of the floors below their median: the halves' errors are not independent
_CELLS = 1_000_000  # action values held at a time
_GROUPS = 1000  # more clusters than this are merged, which keeps them independent
_FEW_CLUSTERS = 20  # fewer cannot show the noise of a regression

Draws = Float[np.ndarray, " draw"]


def outcome_weights(log: Log, shown: Bool[np.ndarray, " decision"]) -> PerDecision:
    """1 for an outcome that is `shown`, but endings are thinned as their stage's other rows are.

    A row before a gap or a cut-off shows its outcome only if it ends, which favours endings.
    """
    going_on = np.bincount(log.stage, (has_outcome(log) | went_on(log)) & ~log.terminated)
    seen = np.bincount(log.stage, shown & ~log.terminated)
    share = np.divide(seen, going_on, out=np.ones(len(seen)), where=going_on > 0)
    return np.where(log.terminated, share[log.stage], shown)


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Each draw's weights for the clusters, and its unseen share of the expert's episodes."""

    cluster: Int[np.ndarray, " decision"]
    group: Int[np.ndarray, " decision"]  # whose weight moves the decision's transition
    weights: Float[np.ndarray, "group draw"]
    unseen: Draws

    def groups(self, size: int) -> Int[np.ndarray, " decision"]:
        """Of the first decisions; or, where the log is repeated, of each copy too."""
        return np.resize(self.group, size)

    def by_group(self, values: PerDecision) -> sparse.csr_array:
        cells = np.arange(len(values)), self.groups(len(values))
        return sparse.csr_array((values, cells), (len(values), len(self.weights)))

    def noise(self, values: PerDecision) -> Draws:
        """How a sum over transitions moves in each draw."""
        totals = np.bincount(self.groups(len(values)), values, len(self.weights))
        return totals @ self.weights - totals.sum()

    def weighted(self, values: PerDecision) -> Draws:
        return np.bincount(self.cluster[: len(values)], values, len(self.weights)) @ self.weights


def _draw(shared: tuple, index: Array) -> tuple[Float[Array, " group"], Array]:
    seed, concentration, clusters = shared
    weights = cluster_weights(draw_key(seed, Stream.CLUSTERS, index), concentration)
    return weights, unseen_share(draw_key(seed, Stream.GUARD, index), clusters)


def bootstrap(log: Log, size: int, options: Options) -> Bootstrap:
    """Clusters are numbered by what they hold, so that names and the order of rows do not matter.

    In a log of few clusters each transition has its own weight, as the Markov model allows.
    The first `size` decisions are the expert's.
    """
    of_expert = np.arange(len(log)) < size
    rows = hashed(episode_keys(log), log.stage, of_expert)
    cluster = episode_clusters(log)[log.episode]
    no_expert = np.bincount(cluster, of_expert)[cluster] == 0
    cluster = (
        pd.Series(rows).groupby([no_expert, summed(rows, cluster), cluster]).ngroup().to_numpy()
    )
    group = cluster.copy()
    for part in (of_expert, ~of_expert):
        sizes = np.bincount(cluster[part])
        if sizes.sum() ** 2 < _FEW_CLUSTERS * (sizes @ sizes):
            group[part] = group.max() + 1 + rows[part].argsort().argsort()
    groups = min(max(group.max(), cluster.max()) + 1, _GROUPS)
    concentration = np.where(np.arange(_GROUPS) < groups, 1.0, 0.0)  # one shape, so one program
    started = np.unique(cluster[of_expert & (log.stage == 0)])
    shared = seed_key(options.seed), concentration, np.float64(len(started))
    weights, unseen = map_draws(_draw, shared, range(options.draws))
    return Bootstrap(cluster % _GROUPS, group % _GROUPS, weights[:, :groups].T, unseen)


class Expert:
    """The first `size` decisions of a model's log. `visits` weighs each in the expert's return.

    An episode that was cut off is continued by a second linear model, fitted to the expert's own
    decisions: what follows a decision, under the expert's policy, is linear in φ too.
    """

    def __init__(self, model: LinearModel, size: int, weights: Bootstrap) -> None:
        self.model, self.size, self.weights = model, size, weights
        log = take(model.log, np.arange(len(model.log)) < size)
        first, linked = first_rows(log), follows(log.episode, log.stage)
        unbroken = log.stage == np.arange(size) - np.repeat(first, np.diff(first, append=size))
        starts = np.count_nonzero(log.stage == 0)  # an episode that joins later has no return
        self.logged = np.where(unbroken, model.discount**log.stage, 0) / starts
        self.start = (log.stage == 0) / starts
        row, following = np.arange(size), np.where(linked, np.arange(size) + 1, UNKNOWN)
        own = replace(log, states=pd.Index(row), state=row, next_state=following)
        kept = outcome_weights(log, linked)
        self.cut = np.where(log.stage + 1 == model.horizon, 0, self.logged * (1 - kept))
        self.visits, self.tail = self.logged, None
        if self.cut.any():
            self.tail = tail = self._own_chain(own, kept)
            self.influence = tail.influence(self.cut[tail.model.nodes.state, None])
            self.visits = self.logged + model.discount * np.roll(
                np.where(linked, self.influence, 0), 1
            )
        self.occupancy = self.spread(self.visits)
        self.first_nodes = self.spread(self.start).sum(axis=1)

    def _own_chain(self, log: Log, weight: PerDecision) -> LinearChain:
        """In this log each decision is a state of its own, and leads to the next decision."""
        log = replace(log, action=np.zeros_like(log.action))
        nodes, single = nodes_of(log, self.model.horizon), np.ones((self.size, 1))
        features = self.model.played(self.model.features)[nodes.state, None]
        changes = {"nodes": nodes, "features": features, "weight": weight}
        return LinearChain(replace(self.model, log=log, legal=single > 0, **changes), single)

    def spread(self, values: PerDecision) -> PerPair:
        """The decisions' values, summed for each node and action."""
        table, model = np.zeros(self.model.legal.shape), self.model
        np.add.at(table, (model.nodes.here[: self.size], model.log.action[: self.size]), values)
        return table

    def surplus(self, reward: StepReward, found: LinearValues) -> PerDecision:
        """Each decision's part in the logged return, less the one that the model predicts."""
        return self.logged * (self.model.weight * self.model.residuals(reward, found))[: self.size]

    def mean(self, terms: PerDecision) -> Draws:
        """The sum of `terms` in each draw of the clusters' weights."""
        return self.weights.weighted(terms) / self.weights.weighted(self.start)

    def total(self, table: PerPair, to: float | None = None) -> Draws:
        """The discounted sum of `table`. What was cut off has its unseen share sent `to`."""
        values = self.model.played(table)[: self.size]
        if self.tail is None:
            return self.mean(self.logged * values)
        own = self.tail.model
        arrival = np.zeros(self.size + len(own.log.endings))
        ranged = RangedReward(own, values[own.nodes.state, None], arrival)
        found = self.tail.evaluate(ranged.reward)
        drawn = self.mean(self.logged * values + self.cut * own.played(found.expected))
        drawn += self.weights.noise(self.influence * own.noise(ranged.reward, found))
        if to is not None:
            guessed = np.maximum(self.cut + self.visits - self.logged, 0)
            drawn += guessed @ own.played(ranged.unseen(own, found, to))
        return drawn


def caty(expert: Expert, reward: StepReward, bonus: float) -> tuple[float, float]:
    """CATY's shortfall with this β; and the plug-in one, or NaN if the values do not settle."""
    model = expert.model
    best = hopeful = model.solve(reward)
    if bonus:
        hopeful = model.solve(reward._replace(pair=reward.pair + bonus * model.leverage**0.5))
    lead = (expert.occupancy * (best.values[:, None] - best.action_values)).sum()
    hope = expert.first_nodes @ (hopeful.values - best.values)
    stable = LinearChain(model, best.policy).stable
    plug_in = (expert.occupancy * model.regret(best)).sum() if stable else np.nan
    return lead - expert.surplus(reward, best).sum() + hope, plug_in


class LinearEstimates(NamedTuple):
    """For one reward; or, stacked along a last axis, for all."""

    shortfall: Draws
    floor: Draws
    ceiling: Draws
    optimal: Draws
    surplus: Draws  # of the expert's logged return over the model's
    plug_in: Any
    unit: Any
    stable: Any


class LinearPosterior:
    """The first `size` decisions of the model's log are the expert's."""

    def __init__(self, model: LinearModel, size: int, weights: Bootstrap, seed: int) -> None:
        self.model, self.weights, self.expert = model, weights, Expert(model, size, weights)
        rng, group = generator(seed, Stream.FOLDS), weights.groups(len(model.log))
        sides = [rng.permutation(len(weights.weights))[group] % 2 for _ in range(_SPLITS)]
        self.halves = [
            [replace(model, weight=np.where(side == half, model.weight, 0)) for half in (0, 1)]
            for side in sides
        ]
        self.uniform = LinearChain(model, model.legal / model.legal.sum(axis=1, keepdims=True))

    def estimates(self, ranged: RangedReward) -> LinearEstimates:
        model, expert, reward = self.model, self.expert, ranged.reward
        best = model.solve(reward)
        lucky = model.solve(ranged.lucky(model, best), best.action_values)
        chain, noise = LinearChain(model, best.policy), model.noise(reward, best)
        moved = chain.weights(self.weights.by_group(noise)) @ (self.weights.weights - 1)
        regret, change = model.regret(best), self._change(best, moved)
        ceiling = np.maximum(
            expert.total(regret, BEST) + change,
            expert.total(model.regret(lucky), BEST) + self._change(lucky, moved),
        )
        worst = min(
            model.steps * model.regret(lucky)[model.legal].max(), np.ptp(reward.limits[:, 0])
        )
        leads = [self._lead(ranged, *two) for pair in self.halves for two in (pair, pair[::-1])]
        floor = (1 - self.weights.unseen) * np.mean(leads, axis=0)
        optimal = expert.mean(expert.start * best.values[model.nodes.here[: expert.size]])
        optimal += self.weights.noise(
            noise * chain.influence(expert.first_nodes[:, None] * best.policy)
        )
        return LinearEstimates(
            shortfall=expert.total(regret) + change,
            floor=floor - _STRETCH * np.maximum(np.median(floor) - floor, 0),
            ceiling=ceiling + self.weights.unseen * np.maximum(worst - ceiling, 0),
            optimal=optimal,
            surplus=expert.mean(expert.surplus(reward, best)),
            plug_in=(expert.occupancy * regret).sum(),
            unit=expert.first_nodes @ (best.values - self.uniform.evaluate(reward).values),
            stable=chain.stable and (expert.tail is None or expert.tail.stable),
        )

    def _change(self, found: LinearValues, moved: Float[np.ndarray, "stage feature draw"]) -> Draws:
        """How much the expert's regret changes when the weights have moved."""
        model, occupancy, change = self.model, self.expert.occupancy, np.zeros(moved.shape[-1])
        visited, regret = np.flatnonzero(occupancy.any(axis=1)), model.regret(found)
        stages = np.split(visited, np.flatnonzero(np.diff(model.nodes.stage[visited])) + 1)
        for nodes in stages:
            parts = -(-len(nodes) * model.legal.shape[1] * len(change) // _CELLS)
            for at in np.array_split(nodes, min(parts, len(nodes))):
                shift = np.tensordot(model.features[at], moved[model.nodes.stage[at[0]]], 1)
                gain = largest(shift - regret[at, :, None], model.legal[at, :, None])
                change += occupancy[at].sum(axis=1) @ gain
                change -= np.tensordot(occupancy[at], shift, 2)
        return change

    def _lead(self, ranged: RangedReward, planner: LinearModel, judge: LinearModel) -> Draws:
        """How much a witness, planned on one half and judged on the other, beats the expert by."""
        plain = planner.solve(ranged.reward)
        wary = planner.solve(ranged.wary(planner, plain), plain.action_values)
        witness = LinearChain(judge, wary.policy)
        if not witness.stable:
            return np.zeros(self.weights.weights.shape[1])
        found, leads = witness.evaluate(ranged.reward), []
        for reward in (ranged.wary(judge, found), ranged.lucky(judge, found, UNSEEN / 2)):
            doubted = witness.evaluate(reward)
            leads.append(self.expert.total(doubted.values[:, None] - doubted.action_values, WORST))
        mass = (
            self.expert.occupancy.sum(axis=1, keepdims=True) * witness.policy
            - self.expert.occupancy
        )
        noise = witness.influence(mass) * judge.noise(ranged.reward, found)
        return np.minimum(*leads) + self.weights.noise(noise)
