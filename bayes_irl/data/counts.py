"""What a log says once its order is forgotten."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_irl.data.log import Log, has_outcome
from bayes_irl.data.space import Space


@dataclass(frozen=True, eq=False)
class Counts:
    """The data that a NumPyro program receives.

    `state`, `action`, `next_state`, `terminated` and `count` have one entry per distinct logged
    transition. They hold positions in the labels `states` and `actions`; `next_state` is -1 for an
    ending whose state the log does not name. `decisions` and `starts` count the expert's alone.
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


class Entries(NamedTuple):
    """Cells of a (stage, state, action, outcome) table, sorted by `row`.

    `row` is (stage * S + state) * A + action, and `shape` is (stages, S, A).
    """

    row: Int[np.ndarray, " entry"]
    outcome: Int[np.ndarray, " entry"]
    shape: tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class TransitionCounts:
    """How often each outcome followed each (stage, state, action)."""

    entries: Entries
    count: Int[np.ndarray, " entry"]

    @cached_property
    def visits(self) -> Int[np.ndarray, "#stage state action"]:
        shape = self.entries.shape
        return np.bincount(self.entries.row, self.count, np.prod(shape)).astype(int).reshape(shape)


def count_transitions(log: Log, space: Space, stages: int | None = None) -> TransitionCounts:
    """Count transitions, pooled over stages unless their number is given."""
    keep = has_outcome(log) & (log.stage < (stages or np.inf))
    shape, outcomes = (stages or 1, *space.shape), len(space.next_state)
    stage = log.stage[keep] if stages else np.zeros(keep.sum(), int)
    row = np.ravel_multi_index((stage, log.state[keep], log.action[keep]), shape)
    outcome = space.outcome(log.next_state[keep], log.terminated[keep])
    cell, count = np.unique(row * outcomes + outcome, return_counts=True)
    return TransitionCounts(Entries(cell // outcomes, cell % outcomes, shape), count)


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


def count_starts(log: Log) -> Int[np.ndarray, " state"]:
    return np.bincount(log.state[first_rows(log)], minlength=len(log.states))
