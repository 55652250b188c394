"""What a log says once its order is forgotten: its space, its counts, and keys of its content."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, UInt64

from bayes_irl._util.limits import MENDS, check_limit, check_memory
from bayes_irl.data.log import UNKNOWN, Log, episode_clusters, has_outcome, went_on

Keys = UInt64[np.ndarray, " decision"]


@dataclass(frozen=True, eq=False)
class Space:
    """Labels, and the numbering of outcomes.

    With S states, outcome s < S goes on to state s, and outcome S + i ends the process in state
    `endings[i]` (sorted; `UNKNOWN` where the log does not name it). `goes_on` is false for the
    states seen or declared solely as endings. `declared` says that the user fixed the order of
    both the states and the actions. `orders` is as in a `Log`.
    """

    states: pd.Index
    actions: pd.Index
    endings: Int[np.ndarray, " ending"]
    goes_on: Bool[np.ndarray, " state"]
    declared: bool
    orders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    @property
    def next_state(self) -> Int[np.ndarray, " outcome"]:
        return np.concatenate([np.arange(len(self.states)), self.endings])

    @property
    def terminated(self) -> Bool[np.ndarray, " outcome"]:
        return np.arange(len(self.next_state)) >= len(self.states)

    @property
    def default_support(self) -> Bool[np.ndarray, " outcome"]:
        return np.concatenate([self.goes_on, np.ones(len(self.endings), bool)])

    def outcome(
        self, next_state: Int[np.ndarray, " row"], terminated: Bool[np.ndarray, " row"]
    ) -> Int[np.ndarray, " row"]:
        """The number of each outcome; `UNKNOWN` for a row that was cut off."""
        ending = len(self.states) + np.searchsorted(self.endings, next_state)
        return np.where(terminated, ending, next_state)


def space_of(*logs: Log) -> Space:
    """The space of logs that have the same labels."""
    first = logs[0]
    states, actions = len(first.states), len(first.actions)
    what = f"{first.source}, with {states:,} states and {actions:,} actions"
    check_limit(states * actions, "state-action pairs", what)
    check_memory(24.0 * states * actions, f"{what},", MENDS["state-action pairs"])
    logged = [log.next_state[log.terminated] for log in logs]
    endings = np.unique(np.concatenate([*logged, *(log.endings for log in logs)]))
    goes_on = np.ones(len(first.states), bool)
    goes_on[endings[endings != UNKNOWN]] = False
    for log in logs:
        goes_on[log.state] = True
        goes_on[log.next_state[~log.terminated & (log.next_state != UNKNOWN)]] = True
    declared = first.declared_states and first.declared_actions
    orders = {name: order for log in reversed(logs) for name, order in log.orders.items()}
    return Space(first.states, first.actions, endings, goes_on, declared, orders)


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
    row = ((log.stage if stages else 0) * shape[1] + log.state) * shape[2] + log.action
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
    index = (log.stage[keep] if by_stage else 0, log.state[keep], log.action[keep])
    return np.bincount(np.ravel_multi_index(index, shape), None, np.prod(shape)).reshape(shape)


def first_rows(log: Log) -> Int[np.ndarray, " episode"]:
    return np.flatnonzero(np.diff(log.episode, prepend=-1))


def count_starts(log: Log) -> Int[np.ndarray, " state"]:
    """The first states. An episode that joins after the others have started does not count."""
    first = first_rows(log)
    stage = log.stage[first]
    earliest = first[stage == stage.min()] if len(first) else first
    return np.bincount(log.state[earliest], minlength=len(log.states))


def hashed(*columns: np.ndarray) -> Keys:
    frame = pd.DataFrame(dict(enumerate(columns)))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def summed(keys: Keys, unit: np.ndarray) -> Keys:
    """For each decision, a key of all the decisions in its unit, whatever their order."""
    totals = np.zeros(unit.max(initial=0) + 1, np.uint64)
    np.add.at(totals, unit, hashed(keys))
    return totals[unit]


def episode_keys(log: Log) -> Keys:
    """The key of each decision's episode. Episodes share one only if they are alike."""
    seen = [column for values in log.covariates.values() for column in values.T]
    rows = hashed(log.stage, log.state, log.action, log.next_state, log.terminated, *seen)
    return summed(rows, log.episode)


def cluster_ranks(log: Log) -> Int[np.ndarray, " episode"]:
    """Each episode's cluster, numbered in an order that names and the order of rows do not change.

    The order is that of the keys of the clusters' decisions, so equal clusters are adjacent.
    """
    cluster = episode_clusters(log)
    keys, of = np.zeros(cluster.max() + 1, np.uint64), cluster[log.episode]
    keys[of] = summed(episode_keys(log), of)
    return np.argsort(np.argsort(keys))[cluster]
