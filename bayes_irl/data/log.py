"""A log of decisions, with its labels coded as integers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_irl.data.frames import row_name

UNKNOWN = -1
"""The `next_state` of a row that was cut off, or that ended in a state the log does not name."""

_PER_DECISION = ("episode", "stage", "state", "action", "next_state", "terminated", "row")


class Binned(NamedTuple):
    """A state column before it was cut into `bins`, which are a width or edges."""

    bins: Float[np.ndarray, "*edge"]
    value: Float[np.ndarray, " decision"]
    next_value: Float[np.ndarray, " decision"]  # NaN where the next state is unknown

    def take(self, keep: Any) -> "Binned":
        return Binned(self.bins, self.value[keep], self.next_value[keep])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Log:
    """One entry per decision, sorted by episode and stage. `read_log` makes one.

    `states`, `actions` and `episodes` hold the labels and are named after the log's columns
    (a `MultiIndex` for several); the arrays hold positions in them. `stage` counts from 0 at
    each episode's first row. `row` is the row's number in `source`, or in its `file` if there
    were several, for messages.

    `clusters` holds one label for each episode, or is None if each episode stands alone.
    `endings` are the positions, sorted, of the states that were declared to end the process.
    `orders` lists, from low to high, the text labels of each column that has an order of its own.
    `endings_show_later` says that an ending is told from the state after it, so that a row with no
    next state may have ended the process unseen.
    """

    states: pd.Index
    actions: pd.Index
    episodes: pd.Index
    episode: Int[np.ndarray, " decision"]
    stage: Int[np.ndarray, " decision"]
    state: Int[np.ndarray, " decision"]
    action: Int[np.ndarray, " decision"]
    next_state: Int[np.ndarray, " decision"]
    terminated: Bool[np.ndarray, " decision"]
    row: Int[np.ndarray, " decision"]
    source: str
    declared_states: bool = False
    declared_actions: bool = False
    clusters: pd.Index | None = None
    endings: Int[np.ndarray, " ending"] = field(default_factory=lambda: np.zeros(0, int))
    orders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    binned: Mapping[str, Binned] = field(default_factory=dict)
    file: pd.Categorical | None = None
    endings_show_later: bool = False
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        head = (
            f"Log of {self.source}: {len(self):,} decisions in {len(self.episodes):,} episodes, "
            f"{len(self.states):,} states, {len(self.actions):,} actions"
        )
        if self.clusters is not None:
            head += f", {self.clusters.nunique():,} clusters"
        return "\n".join([head, *self.notes])

    def to_frame(self) -> pd.DataFrame:
        """The log in its own labels, with `step`, `next_<column>` and `terminated` columns."""
        following = self.states.to_frame(index=False).add_prefix("next_").convert_dtypes()
        parts = [
            self.episodes[self.episode].to_frame(index=False),
            pd.DataFrame({"step": self.stage}),
            self.states[self.state].to_frame(index=False),
            self.actions[self.action].to_frame(index=False),
            following.reindex(self.next_state).reset_index(drop=True),
            pd.DataFrame({"terminated": self.terminated}),
        ]
        return pd.concat(parts, axis=1)


def place(log: Log, decision: Any) -> str:
    """Where a decision stands in the source, to open a message: "bus.csv, row 812"."""
    return f"{log.source}, {row_name(log.row, log.file, decision)}"


def episode_clusters(log: Log) -> Int[np.ndarray, " episode"]:
    """Each episode's cluster, numbered from 0. Index it by `log.episode` for each decision's."""
    return np.arange(len(log.episodes)) if log.clusters is None else log.clusters.factorize()[0]


def with_states(log: Log, states: pd.Index, moved: Int[np.ndarray, " state"]) -> Log:
    """The log under other state labels, among which its state s is at `moved[s]`."""
    return replace(
        log,
        states=states,
        state=moved[log.state],
        next_state=np.append(moved, UNKNOWN)[log.next_state],
        endings=np.unique(moved[log.endings]),
    )


def has_outcome(log: Log) -> Bool[np.ndarray, " decision"]:
    """Which rows give a transition. The others were cut off."""
    return log.terminated | (log.next_state != UNKNOWN)


def went_on(log: Log) -> Bool[np.ndarray, " decision"]:
    """Which rows are known not to have ended the process, though their next state is unknown."""
    return ~has_outcome(log) & (not log.endings_show_later)


def last_rows(log: Log) -> Int[np.ndarray, " episode"]:
    """The position of each episode's last decision."""
    return np.flatnonzero(np.append(log.episode[1:] != log.episode[:-1], True))


def take(log: Log, keep: Bool[np.ndarray, " decision"]) -> Log:
    """Some of a log's decisions, with all its labels."""
    kept: dict[str, Any] = {name: getattr(log, name)[keep] for name in _PER_DECISION}
    binned = {name: column.take(keep) for name, column in log.binned.items()}
    return replace(log, binned=binned, file=None if log.file is None else log.file[keep], **kept)


def concatenate(first: Log, second: Log) -> Log:
    """The episodes of two logs with the same labels, numbered afresh."""
    second = replace(second, episode=second.episode + len(first.episodes))
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(first, name), getattr(second, name)])
        for name in _PER_DECISION
    }
    episodes = pd.RangeIndex(len(first.episodes) + len(second.episodes), name="episode")
    joined["endings"] = np.union1d(first.endings, second.endings)
    joined["clusters"] = _joint_clusters(first, second)
    joined["orders"] = {**second.orders, **first.orders}
    joined["endings_show_later"] = first.endings_show_later or second.endings_show_later
    return replace(first, episodes=episodes, binned={}, file=None, **joined)


def _joint_clusters(first: Log, second: Log) -> pd.Index | None:
    """Two logs share a cluster only if they name it by the same columns and the same label."""
    a, b = first.clusters, second.clusters
    if a is None and b is None:
        return None
    if a is not None and b is not None and a.names == b.names and None not in a.names:
        return a.append(b)
    return pd.Index(
        np.append(episode_clusters(first), episode_clusters(second) + len(first.episodes))
    )
