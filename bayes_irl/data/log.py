"""A log of decisions, with its labels coded as integers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

UNKNOWN = -1
"""The `next_state` of a row that was cut off, or that ended in a state the log does not name."""

_PER_DECISION = ("episode", "stage", "state", "action", "next_state", "terminated", "row")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Log:
    """One entry per decision, sorted by episode and stage. `read_log` makes one.

    `states`, `actions` and `episodes` hold the labels and are named after the log's columns
    (a `MultiIndex` for several); the arrays hold positions in them. `stage` counts from 0 at
    each episode's first row. `row` is the row's number in `source`, for messages.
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
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        head = (
            f"Log of {self.source}: {len(self):,} decisions in {len(self.episodes):,} episodes, "
            f"{len(self.states):,} states, {len(self.actions):,} actions"
        )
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


def has_outcome(log: Log) -> Bool[np.ndarray, " decision"]:
    """Which rows give a transition. The others were cut off."""
    return log.terminated | (log.next_state != UNKNOWN)


def last_rows(log: Log) -> Int[np.ndarray, " episode"]:
    """The position of each episode's last decision."""
    return np.flatnonzero(np.append(log.episode[1:] != log.episode[:-1], True))


def take(log: Log, keep: Bool[np.ndarray, " decision"]) -> Log:
    """Some of a log's decisions, with all its labels."""
    return replace(log, **{name: getattr(log, name)[keep] for name in _PER_DECISION})


def concatenate(first: Log, second: Log) -> Log:
    """The episodes of two logs with the same labels, numbered afresh."""
    second = replace(second, episode=second.episode + len(first.episodes))
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(first, name), getattr(second, name)])
        for name in _PER_DECISION
    }
    episodes = pd.RangeIndex(len(first.episodes) + len(second.episodes), name="episode")
    return replace(first, episodes=episodes, **joined)
