"""Four guesses at where a pair leads, each made without the pair's own data.

0. where this state's other actions lead;
1. where this action leads from other states;
2. the same step as this action takes elsewhere, if states are numbers;
3. where anything leads. This also stands in for a guess that has no data.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_irl.data.counts import Space, TransitionCounts
from bayes_irl.data.labels import levels, sort_labels

_SHORTLIST = 16
_WIDEST = 2**40

Ints = Int[np.ndarray, " cell"]


class SparseVector(NamedTuple):
    """The keys are sorted."""

    key: Int[np.ndarray, " entry"]
    value: Float[np.ndarray, " entry"]

    @classmethod
    def summing(cls, key: np.ndarray, value: np.ndarray) -> "SparseVector":
        distinct, where = np.unique(key, return_inverse=True)
        return cls(distinct, np.bincount(where, value, len(distinct)))

    def get(self, key: Ints, default: float = 0) -> np.ndarray:
        if not len(self.key):
            return np.full(len(key), default)
        at = np.minimum(np.searchsorted(self.key, key), len(self.key) - 1)
        return np.where(self.key[at] == key, self.value[at], default)


def _positions(states: pd.Index) -> Int[np.ndarray, " state"] | None:
    """Where the states lie on a line, so that a step is a difference. None if they are all text."""
    columns = levels(states)
    if not any(column.dtype.kind in "iuf" for column in columns):
        return None
    position, size = np.zeros(len(states), int), 1
    for column in columns:
        place = sort_labels(column)[0]
        if column.dtype.kind in "iu" and int(column.max()) - int(column.min()) < 10**6:
            place = column.to_numpy(int) - int(column.min())
        position, size = position * (place.max() + 1) + place, size * (int(place.max()) + 1)
        if size > _WIDEST:
            return None
    return position


class Guesses:
    """What all actions' guesses share. `seen` is pooled over stages."""

    def __init__(self, seen: TransitionCounts, space: Space) -> None:
        self.states, actions = space.shape
        self.state, self.action = np.divmod(seen.entries.row, actions)
        self.outcome, self.count, self.visits = seen.entries.outcome, seen.count, seen.visits[0]
        self.next_state, self.outcomes = space.next_state, len(space.next_state)
        self.by_state = SparseVector.summing(self.state * self.outcomes + self.outcome, self.count)
        # Each row has one vote for each of its outcomes, so that busy rows do not drown the rest.
        votes = np.bincount(self.outcome, minlength=self.outcomes)
        spread = max(min(space.default_support.sum() / 2, np.count_nonzero(votes)), 1)
        self.anywhere = votes + spread * space.default_support / space.default_support.sum()
        # A step lands on the state's going-on outcome if it has one, and else on its ending.
        landing = np.arange(self.states)
        landing = np.where(space.goes_on, landing, space.outcome(landing, ~space.goes_on))
        landing = np.where(
            np.isin(np.arange(self.states), space.endings), landing, range(self.states)
        )
        self.position = _positions(space.states)
        self.lands = np.isin(np.arange(self.outcomes), landing) & (self.position is not None)
        if self.position is not None:
            self.landing = SparseVector.summing(self.position, landing)

    def step(self, state: Ints, outcome: Ints) -> Ints:
        if self.position is None:
            return np.zeros_like(state)
        return self.position[self.next_state[outcome]] - self.position[state]


class ActionGuesses:
    """The guesses for one action's rows."""

    def __init__(self, common: Guesses, action: int) -> None:
        self.common, mine = common, common.action == action
        self.state, self.outcome = common.state[mine], common.outcome[mine]
        self.count, self.visits = common.count[mine], common.visits[:, action]
        self.own = SparseVector(self.state * common.outcomes + self.outcome, self.count)
        self.by_outcome = np.bincount(self.outcome, self.count, common.outcomes)
        stepped = self.count * common.lands[self.outcome]
        self.by_step = SparseVector.summing(common.step(self.state, self.outcome), stepped)
        self.totals = np.stack(
            [
                common.visits.sum(axis=1) - self.visits,
                self.visits.sum() - self.visits,
                self._steps_in_range() - np.bincount(self.state, stepped, common.states),
                common.anywhere.sum() - np.bincount(self.state, minlength=common.states),
            ]
        )

    def _steps_in_range(self) -> Float[np.ndarray, " state"]:
        position = self.common.position
        if position is None:
            return np.zeros(self.common.states)
        running = np.append([0], np.cumsum(self.by_step.value))
        ends = np.searchsorted(self.by_step.key, [-position, position.max() - position + 1])
        return running[ends[1]] - running[ends[0]]

    def at(self, state: Ints, outcome: Ints) -> Float[np.ndarray, "guess cell"]:
        common, cell = self.common, state * self.common.outcomes + outcome
        own, total = self.own.get(cell), self.totals[:, state]
        others = np.stack(
            [
                common.by_state.get(cell) - own,
                self.by_outcome[outcome] - own,
                common.lands[outcome] * (self.by_step.get(common.step(state, outcome)) - own),
                common.anywhere[outcome] - (own > 0),
            ]
        )
        guess = others / np.where(total > 0, total, 1)
        return np.where(total > 0, guess, guess[-1])

    def shortlist(self, weight: Float[np.ndarray, " guess"], least: float) -> tuple[Ints, Ints]:
        """The unseen cells to which some weighted guess may give at least `least`."""
        common = self.common
        state, outcome = np.divmod(common.by_state.key, common.outcomes)
        near = weight[0] * common.by_state.value >= least * self.totals[0, state]
        cells, every = [common.by_state.key[near]], np.arange(common.states)

        def likeliest(count: np.ndarray, share: float) -> np.ndarray:
            top = np.argsort(-count, kind="stable")[:_SHORTLIST]
            return top[share * count[top] > least * math.fsum(count)]

        for outcome in np.union1d(
            likeliest(self.by_outcome, weight[1]), likeliest(common.anywhere, 1)
        ):
            cells.append(every * common.outcomes + outcome)
        for step in self.by_step.key[likeliest(self.by_step.value, weight[2])]:
            landing = common.landing.get(common.position + step, -1).astype(int)
            cells.append((every * common.outcomes + landing)[landing >= 0])
        cell = np.setdiff1d(np.concatenate(cells), self.own.key)
        return np.divmod(cell, common.outcomes)
