"""The states that the rules reach from the logs, and the logged transitions that they forbid.

States are found stage by stage. With a horizon H, a state that is first reached at stage H is never
decided in. It is kept, since a reward may depend on arriving there, but it is not followed further:
its pairs stay where they are.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import LIMITS
from bayes_irl.data.log import UNKNOWN, Log, has_outcome, place
from bayes_irl.dynamics.rules.applied import Codes, Rules, Step
from bayes_irl.rewards.cells import classes

Legal = Callable[[Codes], Bool[np.ndarray, "state action"]]

_PATIENCE = 30  # stages with no horizon, after which the rules are suspected of running away
_SUSPECT = 200_000  # or as many branches
_WALK = 400
_FAR = 1e12
_SMALLER = (
    "Lower the horizon, bound a column with min or max, round it to whole steps, or rule out "
    "actions with legal=."
)
_AT_ONCE = 2_000_000  # branches
_LISTED = 6


class Reached(NamedTuple):
    """States in the order found, which begins with the log's own."""

    codes: Codes
    stage: Int[np.ndarray, " state"]  # the first at which it is followed; -1 if it never is
    goes_on: Bool[np.ndarray, " state"]
    following: Int[np.ndarray, "state action branch"]
    ended: Bool[np.ndarray, "state action branch"]


class _Numbering:
    """Numbers states as they appear: by the first column, then the first two, and so on."""

    def __init__(self, logged: Codes) -> None:
        self.keys = [np.zeros(0, int) for _ in logged.T]
        self.number(list(logged.T))

    def number(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        prefix = np.zeros((), int)
        for level, codes in enumerate(columns):
            key, known = prefix << 32 | codes, self.keys[level]
            local, distinct = pd.factorize(key.ravel())
            numbers, self.keys[level] = pd.factorize(np.append(known, distinct))
            prefix = numbers[len(known) :][local].reshape(key.shape)
        return prefix

    def __len__(self) -> int:
        return len(self.keys[-1])

    def codes(self, states: Int[np.ndarray, " state"]) -> Codes:
        columns = []
        for keys in reversed(self.keys):
            states, codes = np.divmod(keys[states], 1 << 32)
            columns.append(codes.astype(np.int32))
        return np.stack(columns[::-1], axis=1)


def reach(
    rules: Rules, legal: Legal, first_stage: Int[np.ndarray, " logged"], horizon: int | None
) -> Reached:
    """Follow the rules from each logged state, beginning at its `first_stage` (never, if -1)."""
    numbering, growth = _Numbering(rules.logged), _Growth(rules, legal, horizon)
    stage, layers, arrived = np.full(len(numbering), -1), [], np.zeros(0, int)
    for now in range(horizon or LIMITS["stages"] + 1):
        states = np.union1d(arrived, np.flatnonzero(first_stage == now))
        states = states[stage[states] < 0]
        if not len(states):
            if now >= first_stage.max():
                break
            continue
        codes = numbering.codes(states)
        growth.check(now, len(numbering), codes)
        step = _step(rules, codes, allowed := legal(codes))
        if (stuck := ~allowed.any(axis=1)).any():
            raise InputError(
                f"The rules go on to the state {rules.describe(codes[stuck.argmax()])}, where no "
                "action is legal. End the process there with terminated=, or widen legal=."
            )
        following, ended = np.broadcast_arrays(numbering.number(step.codes), step.ended)
        layers.append((states, following.astype(np.int32), ended))
        stage = np.append(stage, np.full(len(numbering) - len(stage), -1))
        stage[states], arrived = now, pd.unique(following[~ended])

    every = np.arange(len(numbering))
    shape = len(every), len(rules.space.actions), rules.branches
    following, ended = np.empty(shape, np.int32), np.zeros(shape, bool)
    following[:] = every[:, None, None]
    for states, *parts in layers:
        following[states], ended[states] = parts
    goes_on = stage >= 0
    goes_on[arrived] = True
    return Reached(numbering.codes(every), stage, goes_on, following, ended)


def _step(rules: Rules, states: Codes, legal: Bool[np.ndarray, "state action"]) -> Step:
    return rules.step(states, np.arange(legal.shape[1])[None], legal)


class _Growth:
    """Refuses, as early as it can, rules that reach too many states."""

    def __init__(self, rules: Rules, legal: Legal, horizon: int | None) -> None:
        self.rules, self.legal, self.horizon = rules, legal, horizon
        self.layer: Codes = rules.logged

    def check(self, stage: int, states: int, layer: Codes) -> None:
        rules, growing, self.layer = self.rules, len(layer) >= len(self.layer), layer
        branches = (states - len(rules.logged)) * len(rules.space.actions) * rules.branches
        suspect = stage > _PATIENCE or branches > _SUSPECT
        if self.horizon is None and suspect and self.runaway:
            raise InputError(
                f"The rule for {self.runaway} runs away: {self.runaway} has no bound that it "
                f"meets within {LIMITS['stages']:,} steps, so there are too many states. Give "
                "horizon=, bound it closer with min or max, or end the process with terminated=."
            )
        if stage == LIMITS["stages"]:
            raise InputError(f"The rules still find new states after {stage:,} steps. {_SMALLER}")
        rules.check_size(states, f"within {stage:,} steps", _SMALLER)
        if self.horizon is not None and growing:
            projected = states + len(layer) * (self.horizon - stage)
            try:
                rules.check_size(projected, "or more by the horizon", _SMALLER)
            except InputError:
                if self.runaway:  # otherwise the stages may yet shrink
                    raise

    @cached_property
    def runaway(self) -> str | None:
        """A column that still sets records after a long walk, and would at the limit on stages.

        This is a heuristic. The walk keeps, at each step, the new states that are furthest out.
        """
        rules, states = self.rules, self.layer
        saved = deepcopy(rules.columns)  # the walk's values are no part of the answer
        numeric = [at for at, column in enumerate(saved.values()) if not column.text]
        seen: set[bytes] = set()
        path: list[tuple[np.ndarray, np.ndarray]] = []
        try:
            while numeric and len(path) < _WALK:
                states = states[classes(len(states), states.T).first]
                states = states[[state.tobytes() not in seen for state in states]]
                if not len(states):
                    return None
                signed = self._signed(states, numeric)
                states = states[np.unique(signed.argmax(axis=0))]
                seen.update(state.tobytes() for state in states)
                path.append((states, signed.max(axis=0)))
                states = self._successors(states)
            return self._unbounded(path, numeric) if path else None
        finally:
            rules.columns = saved

    def _signed(self, states: Codes, numeric: list[int]) -> np.ndarray:
        """The numeric columns' values, and then their negatives."""
        columns = list(self.rules.columns.values())
        values = np.stack([columns[at].values[states[:, at]] for at in numeric], 1, dtype=float)
        return np.concatenate([values, -values], axis=1)

    def _successors(self, states: Codes) -> Codes:
        step = _step(self.rules, states, allowed := self.legal(states))
        *codes, live = np.broadcast_arrays(*step.codes, allowed[..., None] & ~step.ended)
        return np.stack([column[live] for column in codes], axis=1)

    def _unbounded(self, path: list[tuple[Codes, np.ndarray]], numeric: list[int]) -> str | None:
        """A column that rises from anywhere, or is no faster where its pace would take it."""
        half, records = _WALK // 2, np.stack([record for _, record in path])
        pace = (records[half:].max(axis=0) - records[:half].max(axis=0)) / half
        states, rising = np.concatenate([states for states, _ in path[half:]]), pace > 0
        far = np.full(len(pace), _FAR)
        beyond = self._rise_from(far, rising, states, numeric) > 0
        if not beyond.any():
            far = np.ceil(records.max(axis=0) + pace * LIMITS["stages"])
            rise = self._rise_from(far, rising, states, numeric)
            beyond = (rise > 0) & (rise <= 2 * np.diff(records[half:], axis=0).max(axis=0))
        if not beyond.any():
            return None
        return list(self.rules.columns)[numeric[beyond.argmax() % len(numeric)]]

    def _rise_from(
        self, far: np.ndarray, rising: np.ndarray, states: Codes, numeric: list[int]
    ) -> np.ndarray:
        """How far each signed column that is `rising` can move on, once all of those are `far`."""
        columns, states = list(self.rules.columns.values()), states.copy()
        for side in np.flatnonzero(rising):
            at, sign = numeric[side % len(numeric)], 1 if side < len(numeric) else -1
            states[:, at] = columns[at].number(sign * far[[side]])
        reached = self._signed(self._successors(states), numeric).max(axis=0, initial=-np.inf)
        return np.where(rising, reached - far, 0)


def refuse_contradictions(rules: Rules, log: Log) -> None:
    """Every logged transition must have a branch that gives it."""
    rows = np.flatnonzero(has_outcome(log))
    rows = rows[np.argsort(log.row[rows], kind="stable")]
    keys = (log.state, log.action, log.next_state, log.terminated)
    distinct = classes(len(rows), (key[rows] for key in keys))
    count = 1 + len(distinct.first) * rules.branches // _AT_ONCE
    parts = np.array_split(rows[distinct.first], count)
    possible = [np.any(_agreement(rules, log, part)[1].all(axis=0), axis=1) for part in parts]
    wrong = rows[~np.concatenate(possible)[distinct.of]]
    if len(wrong):
        at = wrong[0]
        labels = {name: own.tolist()[log.action[at]] for name, own in rules.actions.items()}
        action = ", ".join(f"{name} = {label!r}" for name, label in labels.items())
        raise InputError(
            f"{place(log, at)}: after {action} in the state "
            f"{rules.describe(rules.logged[log.state[at]])}, {_fault(rules, log, at)} "
            f"The rules forbid {len(wrong):,} of this log's {len(rows):,} transitions."
        )


def _agreement(
    rules: Rules, log: Log, rows: np.ndarray
) -> tuple[Step, Bool[np.ndarray, "column row branch"]]:
    """Where each branch agrees with the log: in each column, and last in whether it ended."""
    following = log.next_state[rows]
    step = rules.step(rules.logged[log.state[rows]], log.action[rows, None], np.ones((1, 1), bool))
    agree = [
        (codes[:, 0] == logged[:, None]) | (following == UNKNOWN)[:, None]
        for codes, logged in zip(step.codes, rules.logged[following].T, strict=True)
    ]
    agree.append(step.ended[:, 0] == log.terminated[rows, None])
    return step, np.stack([np.broadcast_to(a, (len(rows), rules.branches)) for a in agree])


def _fault(rules: Rules, log: Log, at: int) -> str:
    step, agree = _agreement(rules, log, np.array([at]))
    columns = zip(rules.columns.items(), step.codes, rules.logged[log.next_state[at]], strict=True)
    for ((name, column), codes, logged), fits in zip(columns, agree, strict=False):
        if not fits.any():
            labels, formula = column.labels(name).tolist(), rules.formulas[f"next_{name}"]
            given = [repr(labels[code]) for code in dict.fromkeys(codes.ravel())]
            listed = " or ".join(given if len(given) <= _LISTED else [*given[:_LISTED], "..."])
            mend = "give its shock more values" if len(given) > 1 else "add a shock"
            return (
                f'the next {name} is {labels[logged]!r}, but the rule "{formula.text}" gives '
                f"{listed}. Mend the row or the rule, or {mend}."
            )
    if agree[:-1].all(axis=0).any():
        logged, ruled = ("ends", "goes on") if log.terminated[at] else ("goes on", "ends")
        return f"the process {logged}, but by the rules it {ruled}. Mend the row, or terminated=."
    return (
        f"the next state is {rules.describe(rules.logged[log.next_state[at]])}, and no single "
        "value of the shocks gives all of these. Mend the row, or give each rule its own shock."
    )
