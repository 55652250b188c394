"""What a log says once its order is forgotten."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_irl.data.log import Log, episode_clusters, has_outcome, went_on
from bayes_irl.data.space import Space


class ExpertRows(NamedTuple):
    """One entry for each of the expert's decisions within the horizon, as positions."""

    episode: Int[np.ndarray, " decision"]
    cluster: Int[np.ndarray, " decision"]
    stage: Int[np.ndarray, " decision"]
    state: Int[np.ndarray, " decision"]
    action: Int[np.ndarray, " decision"]


def expert_rows(log: Log, horizon: int | None) -> ExpertRows:
    columns = log.episode, episode_clusters(log)[log.episode], log.stage, log.state, log.action
    return ExpertRows._make(column[log.stage < (horizon or np.inf)] for column in columns)


@dataclass(frozen=True, eq=False)
class Counts:
    """The data that a NumPyro program receives.

    `state`, `action`, `next_state`, `terminated` and `count` have one entry per distinct logged
    transition. They hold positions in the labels `states` and `actions`; `next_state` is -1 for an
    ending whose state the log does not name. `decisions` and `starts` count the expert's alone.

    `went_on` counts the rows that did not end the process and whose next state is unknown, as at
    the end of a window. Each has the likelihood 1 - P(ending), and a model that leaves them out
    finds endings too common. It is 0 where the process cannot end.

    `expert` lists the decisions one by one, with their episodes (whose labels are `episodes`),
    clusters and stages, so that a program can model people or learning.
    """

    state: Int[np.ndarray, " transition"]
    action: Int[np.ndarray, " transition"]
    next_state: Int[np.ndarray, " transition"]
    terminated: Bool[np.ndarray, " transition"]
    count: Int[np.ndarray, " transition"]
    decisions: Int[np.ndarray, "state action"]
    starts: Int[np.ndarray, " state"]
    legal: Bool[np.ndarray, "state action"]
    states: pd.Index
    actions: pd.Index
    went_on: Int[np.ndarray, "state action"] | int = 0
    expert: ExpertRows | None = None
    episodes: pd.Index | None = None
    horizon: int | None = None


class Entries(NamedTuple):
    """Cells of a (stage, state, action, outcome) table, sorted by `row`.

    `row` is (stage * S + state) * A + action, and `shape` is (stages, S, A).
    """

    row: Int[np.ndarray, " entry"]
    outcome: Int[np.ndarray, " entry"]
    shape: tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class TransitionCounts:
    """How often each outcome followed each (stage, state, action).

    `went_on` counts the censored rows: they did not end, and their next state is unknown.
    """

    entries: Entries
    count: Int[np.ndarray, " entry"]
    went_on: Int[np.ndarray, "#stage state action"] | int = 0

    @cached_property
    def visits(self) -> Int[np.ndarray, "#stage state action"]:
        """The rows with a known outcome."""
        return self._by_row(self.count)

    @cached_property
    def continued(self) -> Int[np.ndarray, "#stage state action"]:
        """The rows that went on to a known state."""
        return self._by_row(self.count * self._goes_on)

    @cached_property
    def uncovered(self) -> Bool[np.ndarray, "#stage state action"]:
        """The pairs with no logged outcome, or that went on and never showed where to."""
        return (self.visits == 0) | ((self.continued == 0) & (self.went_on > 0))

    @cached_property
    def completed(self) -> Float[np.ndarray, " entry"]:
        """The counts, with each pair's censored rows shared among its logged next states.

        On a covered pair they are in proportion to the maximum-likelihood probabilities.
        """
        growth = 1 + self.went_on / np.maximum(self.continued, 1)
        return self.count * np.where(self._goes_on, growth.ravel()[self.entries.row], 1)

    @property
    def _goes_on(self) -> Bool[np.ndarray, " entry"]:
        return self.entries.outcome < self.entries.shape[1]

    def _by_row(self, count: Int[np.ndarray, " entry"]) -> Int[np.ndarray, "#stage state action"]:
        shape = self.entries.shape
        total = np.bincount(self.entries.row, count, np.prod(shape))
        return np.rint(total).astype(int).reshape(shape)


def count_transitions(log: Log, space: Space, stages: int | None = None) -> TransitionCounts:
    """Count transitions, pooled over stages unless their number is given."""
    shape, outcomes = (stages or 1, *space.shape), len(space.next_state)
    within = log.stage < (stages or np.inf)
    row = (log.stage * bool(stages) * shape[1] + log.state) * shape[2] + log.action
    keep = has_outcome(log) & within
    outcome = space.outcome(log.next_state[keep], log.terminated[keep])
    cell, count = np.unique(row[keep] * outcomes + outcome, return_counts=True)
    censored = went_on(log) & within & (len(space.endings) > 0)
    return TransitionCounts(
        Entries(cell // outcomes, cell % outcomes, shape),
        count,
        np.bincount(row[censored], minlength=np.prod(shape)).reshape(shape),
    )


def count_decisions(
    log: Log, horizon: int | None = None, *, by_stage: bool = False
) -> Int[np.ndarray, "#stage state action"]:
    """The decisions made within the horizon."""
    keep = log.stage < (horizon or np.inf)
    shape = ((horizon or 1) if by_stage else 1, len(log.states), len(log.actions))
    index = (log.stage[keep] * by_stage, log.state[keep], log.action[keep])
    return np.bincount(np.ravel_multi_index(index, shape), None, np.prod(shape)).reshape(shape)


def first_rows(log: Log) -> Int[np.ndarray, " episode"]:
    return np.flatnonzero(np.diff(log.episode, prepend=-1))


def cluster_ranks(log: Log) -> Int[np.ndarray, " episode"]:
    """Each episode's cluster, numbered in an order that names and the order of rows do not change.

    The order is that of a hash of each cluster's decisions, so equal clusters are adjacent.
    """
    code = np.zeros(len(log), np.uint64)
    for column in (log.stage, log.state, log.action, log.next_state, log.terminated):
        code = pd.util.hash_array(code + column.astype(np.uint64))
    first, cluster = first_rows(log), episode_clusters(log)
    total = np.zeros(cluster.max() + 1, np.uint64)
    np.add.at(total, cluster[log.episode[first]], pd.util.hash_array(np.add.reduceat(code, first)))
    return np.argsort(np.argsort(total))[cluster]


def count_starts(log: Log) -> Int[np.ndarray, " state"]:
    """The first states. An episode that joins after the others have started does not count."""
    first = first_rows(log)
    stage = log.stage[first]
    earliest = first[stage == stage.min()] if len(first) else first
    return np.bincount(log.state[earliest], minlength=len(log.states))
