"""The Bayesian bootstrap over clusters, and the expert's mean discounted sum of any quantity.

An episode that was cut off is continued by a second linear model, fitted to the expert's own
decisions: what follows a decision, under the expert's policy, is linear in φ too.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl.data.content import episode_keys, hashed, summed
from bayes_irl.data.counts import first_rows
from bayes_irl.data.log import UNKNOWN, Log, episode_clusters, has_outcome, take, went_on
from bayes_irl.data.read.episodes import follows
from bayes_irl.linear_mdp.planner import LinearChain, LinearModel, PerDecision, PerPair, nodes_of
from bayes_irl.linear_mdp.ranges import RangedReward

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
    """An Exp(1) weight for each cluster in each draw. Normalised, they are Dirichlet(1, ..., 1)."""

    cluster: Int[np.ndarray, " decision"]
    group: Int[np.ndarray, " decision"]  # whose weight moves the decision's transition
    weights: Float[np.ndarray, "group draw"]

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


def bootstrap(log: Log, size: int, draws: int, rng: np.random.Generator) -> Bootstrap:
    """Clusters are numbered by what they hold, so that names and the order of rows do not matter.

    In a log of few clusters each transition has its own weight, as the Markov model allows.
    The first `size` decisions are the expert's.
    """
    of_expert = np.arange(len(log)) < size
    rows, cluster = (
        hashed(episode_keys(log), log.stage, of_expert),
        episode_clusters(log)[log.episode],
    )
    no_expert = np.bincount(cluster, of_expert)[cluster] == 0
    cluster = (
        pd.Series(rows).groupby([no_expert, summed(rows, cluster), cluster]).ngroup().to_numpy()
    )
    group = cluster.copy()
    for part in (of_expert, ~of_expert):
        sizes = np.bincount(cluster[part])
        if sizes.sum() ** 2 < _FEW_CLUSTERS * (sizes @ sizes):
            group[part] = group.max() + 1 + rows[part].argsort().argsort()
    weights = rng.standard_exponential((min(max(group.max(), cluster.max()) + 1, _GROUPS), draws))
    return Bootstrap(cluster % _GROUPS, group % _GROUPS, weights)


class Expert:
    """The first `size` decisions of a model's log. `visits` weighs each in the expert's return."""

    def __init__(self, model: LinearModel, size: int, weights: Bootstrap) -> None:
        self.model, self.size, self.weights = model, size, weights
        log = take(model.log, np.arange(len(model.log)) < size)
        first, linked = first_rows(log), follows(log.episode, log.stage)
        unbroken = log.stage == np.arange(size) - np.repeat(first, np.diff(first, append=size))
        self.clusters = len(np.unique(episode_clusters(log)[log.episode]))
        self.logged = unbroken * model.discount**log.stage / len(first)
        self.start = (log.stage == 0) / len(first)
        row, following = np.arange(size), np.where(linked, np.arange(size) + 1, UNKNOWN)
        own = replace(log, states=pd.Index(row), state=row, action=0 * row, next_state=following)
        kept = outcome_weights(log, linked)
        self.cut = self.logged * (1 - kept) * (log.stage + 1 != model.horizon)
        self.visits, self.tail = self.logged, None
        if self.cut.any():
            self.tail = tail = self._own_chain(own, kept)
            self.influence = tail.influence(self.cut[tail.model.nodes.state, None])
            self.visits = self.logged + model.discount * np.roll(self.influence * linked, 1)

    def _own_chain(self, log: Log, weight: PerDecision) -> LinearChain:
        """In this log each decision is a state of its own, and leads to the next decision."""
        nodes, single = nodes_of(log, self.model.horizon), np.ones((self.size, 1), bool)
        features = self.model.played(self.model.features)[nodes.state, None]
        changes = {"nodes": nodes, "features": features, "weight": weight}
        return LinearChain(replace(self.model, log=log, legal=single, **changes), 1.0 * single)

    def spread(self, values: PerDecision) -> PerPair:
        """The decisions' values, summed for each node and action."""
        table, model = np.zeros(self.model.legal.shape), self.model
        np.add.at(table, (model.nodes.here[: self.size], model.log.action[: self.size]), values)
        return table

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
