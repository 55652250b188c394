"""Episodes of different people, or of one who changes. docs/method.md explains this.

Let A be the advantage of the pooled policy π. For any population of policies, Markov or not,

    J^expert = J^π + E[Σ_t γ^t A(s_t, a_t)].

If π itself made every episode, the terms of that sum are uncorrelated and have mean 0. Otherwise
those of one cluster agree in sign. The *design effect* is the variance of the clusters' sums over
what uncorrelated terms would give. The posterior takes decisions as independent, so the variance
beyond that is added to the expert's return, by giving each cluster a random weight in each draw.

The sum's mean over the log also corrects J^π. That is needed where the episodes are mixed, and
where the expert may mind the stage: π is smoothed over stages, and so plays worse than the expert.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl.data.counts import cluster_ranks, first_rows
from bayes_irl.data.log import Log, take
from bayes_irl.planning.host import Strategy, look_ahead, plan, state_occupancy
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.task import Task
from bayes_irl.rewards.task import settle
from bayes_irl.uncertainty.clusters import cluster_weights, neighbours
from bayes_irl.uncertainty.draws import SeedKey, Stream, draw_key, generator, map_draws, seed_key
from bayes_irl.uncertainty.intervals import PerDraw, PerReward

MOST_EFFECT = 1.5
"""A design effect up to this is not reported, however surely it exceeds 1."""

_DEVIATIONS = 4
_MOST_UNITS = 1000  # more clusters are merged at random, which leaves the variance as it is
_MOST_TESTED = 8  # rewards, in the test of neighbouring episodes

PerUnit = Float[np.ndarray, "unit reward"]


class Mixing(NamedTuple):
    """`influence` is each cluster's part in the expert's return. It sums to 0."""

    effect: PerReward
    limit: PerReward  # the largest design effect that one steady expert would plausibly show
    bias: PerReward  # J^expert - J^π
    influence: PerUnit
    extra: PerReward  # the share of the influences' variance that the posterior lacks
    blocks: int = 0  # of neighbouring episodes, if those stand in for clusters

    @property
    def mixed(self) -> Bool[np.ndarray, " reward"]:
        return self.effect > self.limit

    def shifts(self, draws: int, seed: int) -> tuple[PerDraw, PerDraw, PerDraw]:
        """What to add to the expert's return: in a plain draw, for a floor, and for a ceiling.

        The last two count one more cluster, as good or as poor as the most extreme in the log.
        """
        units, extra = len(self.influence) + 1, self.extra
        concentration = np.zeros(max(1 << units.bit_length(), 128))  # padded, to share programs
        concentration[:units] = 1 - 1 / units  # a sum with these weights has the variance Σ x²
        shared = seed_key(seed), concentration
        weights = map_draws(_weights, shared, range(draws), effort="least")[:, :units]
        plain = self.bias + np.sqrt(extra) * (weights[:, 1:] @ self.influence)
        unseen = extra * weights[:, :1]
        best, worst = self.influence.max(axis=0), self.influence.min(axis=0)
        return plain, plain + unseen * best, plain + unseen * worst


def _weights(shared: tuple[SeedKey, Float[Array, " unit"]], index: Array) -> Float[Array, " unit"]:
    seed, concentration = shared
    return cluster_weights(draw_key(seed, Stream.CLUSTERS, index), concentration)


def _units(log: Log) -> Int[np.ndarray, " decision"]:
    """Each decision's cluster. Where the log has a single one, its episodes stand in."""
    rank = cluster_ranks(log)
    if not rank.any():
        rank = cluster_ranks(replace(log, clusters=None))
    return (
        generator(0, Stream.CLUSTERS).permutation(rank.max() + 1)[rank][log.episode] % _MOST_UNITS
    )


def _blocks(log: Log, scores: Float[np.ndarray, "episode reward"]) -> Int[np.ndarray, " episode"]:
    """In the order of the labels, and of the rows. A learner's steady drift is no dependence."""
    place, places = np.zeros(len(scores)), [np.arange(len(scores))]
    place[log.episode] = log.row
    if (np.diff(place) < 0).any() and log.file is None:
        places.append(np.argsort(np.argsort(place)))
    trend = np.vander(places[0] / len(scores), 2)
    scores = scores - trend @ np.linalg.lstsq(trend, scores)[0]
    return neighbours(scores / np.maximum(np.linalg.norm(scores, axis=0), 1e-300), places).block


def _advantages(
    log: Log, task: Task, kernel: Kernel, policy: np.ndarray, values: np.ndarray
) -> Iterator[tuple[Int[np.ndarray, " row"], Float[np.ndarray, "pair reward"]]]:
    """The log's rows at each stage, and that stage's advantages."""
    stages = log.stage if task.horizon else np.zeros(len(log), int)
    by_stage = np.split(np.argsort(stages, kind="stable"), np.cumsum(np.bincount(stages))[:-1])
    for stage, rows in enumerate(by_stage):
        own = policy[min(stage, len(policy) - 1), ..., None]
        value = look_ahead(task, kernel, values, stage=stage).action_values
        value = value - task.noise.temperature * np.log(np.where(own > 0, own, 1))
        advantage = np.where(own > 0, value - values[stage][:, None], 0)
        advantage[abs(advantage) <= 1e-9 * (task.size + abs(values[stage]))[:, None]] = 0
        yield rows, advantage.reshape(-1, len(task.size))


def _by_unit(
    unit: np.ndarray, cell: np.ndarray, weight: np.ndarray, table: np.ndarray, units: int
) -> PerUnit:
    return sparse.coo_array((weight, (unit, cell)), (units, len(table))) @ table


def find_mixing(
    log: Log,
    task: Task,
    kernel: Kernel,
    policy: Float[np.ndarray, "#stage state action"],
    start: Float[np.ndarray, " state"],
    *,
    staged: bool,
) -> Mixing:
    """`policy` is fitted to the expert's `log`, and plays every action that the log does.

    `staged` says that the expert may mind the stage.
    """
    log = take(log, log.stage < task.horizon) if task.horizon else log
    unit, first, pooled = _units(log), first_rows(log), Strategy(policy=policy)
    units, pair = unit.max() + 1, log.state * policy.shape[2] + log.action
    values = plan(task, kernel, pooled, every_stage=True)
    # A decision's weight in J^π, and in the episodes' own mean return.
    occupancy = state_occupancy(task, kernel, pooled, start).sum(axis=(0, 2))
    in_model = occupancy[log.state] / np.bincount(log.state)[log.state]
    in_episode = task.discount**log.stage / len(first)
    modelled, direct, squares = np.zeros((3, units, len(task.size)))
    by_pair = np.zeros((policy[0].size, len(task.size)))
    tested = np.arange(0, len(task.size), -(-len(task.size) // _MOST_TESTED))
    by_episode = np.zeros((len(log.episodes), len(tested)))
    for rows, advantage in _advantages(log, task, kernel, policy, values):
        cells = unit[rows], pair[rows]
        by_pair += np.bincount(pair[rows], in_model[rows], len(by_pair))[:, None] * advantage
        modelled += _by_unit(*cells, in_model[rows], advantage, units)
        direct += _by_unit(*cells, in_episode[rows], advantage, units)
        squares += _by_unit(*cells, in_model[rows] ** 2, advantage**2, units)
        terms = in_model[rows, None] * advantage[:, tested][pair[rows]]
        np.add.at(by_episode, log.episode[rows], terms)
    if log.clusters is None or log.clusters.nunique() == 1:
        block = _blocks(log, by_episode)
        if (blocks := block.max() + 1) < len(block):
            log = replace(log, clusters=pd.Index(block))
            return find_mixing(log, task, kernel, policy, start, staged=staged)._replace(
                blocks=blocks
            )
    # What a pooled policy's draws lack: the variance of a pair's advantage over the stages.
    visits = np.maximum(np.bincount(pair, minlength=len(by_pair)), 1)[:, None]
    over_stages = squares.sum(axis=0) - (by_pair**2 / visits).sum(axis=0)
    starts = np.zeros_like(direct)
    if log.clusters is not None:  # a person's episodes may begin alike, too
        lag = settle(task, values[0] - plan(task, kernel)[0])
        lag = np.where(np.isfinite(lag), lag, 0)
        lag = (lag - start @ lag) / len(first)
        lag[abs(lag) <= 1e-9 * (task.size + abs(values[0])) / len(first)] = 0
        openings = unit[first], log.state[first], np.ones(len(first))
        starts = _by_unit(*openings, lag, units)
        squares += _by_unit(*openings, lag**2, units)

    share = np.bincount(unit[first], minlength=units)[:, None] / len(first)
    inflation = np.sqrt(units / max(units - 1, 1))
    one, other = (
        inflation * (own + starts - share * own.sum(axis=0)) for own in (modelled, direct)
    )
    independent = np.maximum(squares.sum(axis=0), 1e-300)
    effect = (one**2).sum(axis=0) / independent
    spread = np.sqrt(2 * ((squares / independent) ** 2).sum(axis=0))
    limit = np.maximum(1 + _DEVIATIONS * spread, MOST_EFFECT)
    corrected = (effect > limit) | staged
    influence = np.where(corrected & ((other**2).sum(axis=0) > (one**2).sum(axis=0)), other, one)
    drawn = np.maximum(independent - corrected * (len(policy) == 1) * over_stages, 1e-300)
    extra = 1 - drawn / np.maximum((influence**2).sum(axis=0), drawn)
    return Mixing(effect, limit, corrected * direct.sum(axis=0), influence, extra)
