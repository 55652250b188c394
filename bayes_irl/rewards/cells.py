"""The cells that a reward or a mask is evaluated on.

Whatever uses only some columns is evaluated once for each distinct value of those columns, and
only where its value matters. That is what keeps S x A x S out of memory.
"""

import math
from collections.abc import Collection, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_irl._util.errors import InputError, suggest
from bayes_irl._util.limits import check_memory
from bayes_irl.data.counts import Space
from bayes_irl.data.formula import describe
from bayes_irl.data.log import UNKNOWN

Axis = Literal["stage", "state", "action", "next_state", "terminated"]
OUTCOME_AXES: tuple[Axis, ...] = ("next_state", "terminated")
LARGE = 250_000
"""Below this many cells, saving memory is not worth the time that it takes."""


class Classes(NamedTuple):
    """Things sorted into classes: the class of each thing, and the first thing of each class."""

    of: Int[np.ndarray, " thing"]
    first: Int[np.ndarray, " class"]


def classes(size: int, keys: Iterable[np.ndarray]) -> Classes:
    """Sort `size` things into the classes on which all the keys agree."""
    of = np.zeros(size, int)
    for position, key in enumerate(keys):
        codes, distinct = pd.factorize(key, use_na_sentinel=False)
        of = pd.factorize(of * len(distinct) + codes)[0] if position else codes
    # Classes are numbered in order of appearance, so each begins where the running maximum rises.
    return Classes(of, np.flatnonzero(np.diff(np.maximum.accumulate(of), prepend=-1)))


def equal_rows(table: np.ndarray) -> Classes:
    """The classes of equal slices along a table's first axis."""
    rows = (row.tobytes() for row in (table + 0.0 if table.dtype.kind == "f" else table))
    return classes(len(table), [np.fromiter(rows, object, len(table))])


class Term(NamedTuple):
    """A summand of a reward: values[h, row[pair], column[outcome]], over a domain."""

    values: Float[np.ndarray, "#stage row column"]
    row: Int[np.ndarray, " pair"]
    column: Int[np.ndarray, " outcome"]


class Cells(NamedTuple):
    """Stages x classes of pairs x classes of outcomes, with the labels of each.

    `unnamed` is the class of the ending whose state the log does not name, if next states are
    asked for. Its `next_` labels are placeholders.
    """

    shape: tuple[int, int, int]
    labels: dict[str, np.ndarray]
    pairs: Classes
    outcomes: Classes
    unnamed: int | None

    def term(self, values: np.ndarray) -> Term:
        return Term(np.broadcast_to(values, self.shape), self.pairs.of, self.outcomes.of)

    def first(self, wrong: Bool[np.ndarray, "#stage #row #column"]) -> str:
        """The first of the marked cells, in words."""
        cell = np.unravel_index(np.argmax(np.broadcast_to(wrong, self.shape)), self.shape)
        return describe(self.labels, self.shape, tuple(map(int, cell)))

    def finite_term(self, values: np.ndarray, what: str, mend: str) -> Term:
        wrong = ~np.isfinite(values)
        if wrong.any():
            raise InputError(f"{what} is {values[wrong].flat[0]}{self.first(wrong)}. {mend}")
        return self.term(values)


class Domain:
    """The pairs in `matters`, or all, and the outcomes of the default support, with their columns.

    A column of the log hides `stage`, `terminated` or a `next_` column of the same name.
    """

    def __init__(
        self, space: Space, horizon: int | None, matters: Bool[Any, "#state #action"] = True
    ) -> None:
        self.space, self.horizon = space, horizon
        self.state, self.action = np.nonzero(np.broadcast_to(matters, space.shape))
        self.outcomes = np.flatnonzero(space.default_support)
        self.next_state = space.next_state[self.outcomes]
        self.terminated = space.terminated[self.outcomes]
        self.axis: dict[str, Axis] = {}
        self.labels: dict[str, np.ndarray] = {}
        states = columns_of(space.states, "state")
        self._add("state", states)
        self._add("action", columns_of(space.actions, "action"))
        self._add("next_state", {f"next_{name}": labels for name, labels in states.items()})
        self._add("terminated", {"terminated": np.array([False, True])})
        if horizon is not None:
            self._add("stage", {"stage": np.arange(horizon)})
        self._classes: dict[tuple[str, frozenset[str]], Classes] = {}
        self._cells: dict[frozenset[str], Cells] = {}
        self.matched: dict[object, tuple[Cells, np.ndarray]] = {}
        """The rows of each reward table, which its columns share."""

    def _add(self, axis: Axis, columns: dict[str, np.ndarray]) -> None:
        for name, labels in columns.items():
            self.axis.setdefault(name, axis)
            self.labels.setdefault(name, labels)

    def on(self, *axes: str) -> list[str]:
        """The columns that lie along these axes."""
        return [name for name, axis in self.axis.items() if axis in axes]

    def require(self, names: Iterable[str], what: str) -> None:
        """Refuse a name that is no column."""
        for name in sorted(set(names) - self.axis.keys()):
            if name == "stage":
                raise InputError(f"{what} uses stage, which only a reward with horizon= can do.")
            raise InputError(f"{what}: there is no column {name!r}. {suggest(name, self.axis)}")

    def position(self, axis: Axis) -> Int[np.ndarray, " thing"]:
        """Where the label of each stage, pair or outcome stands in this axis's columns."""
        if axis == "stage":
            return np.arange(self.horizon or 1)
        return self.terminated.view(np.int8) if axis == "terminated" else getattr(self, axis)

    def pair_classes(self, names: Collection[str]) -> Classes:
        return self._classes_by(names, ("state", "action"))

    def outcome_classes(self, names: Collection[str]) -> Classes:
        return self._classes_by(names, OUTCOME_AXES)

    def _classes_by(self, names: Collection[str], axes: tuple[Axis, ...]) -> Classes:
        used = frozenset(name for name in names if self.axis[name] in axes)
        if (axes[0], used) not in self._classes:
            size = len(self.position(axes[0]))
            self._classes[axes[0], used] = classes(size, map(self._codes, used))
        return self._classes[axes[0], used]

    def _codes(self, name: str) -> Int[np.ndarray, " thing"]:
        position = self.position(self.axis[name])
        codes = pd.factorize(self.labels[name], use_na_sentinel=False)[0]
        return np.where(position == UNKNOWN, -1, codes[position])

    def cells(self, names: Collection[str], what: str, pairs: Classes | None = None) -> Cells:
        """The distinct cells of these columns, or of coarser `pairs` that are known to suffice."""
        if pairs is not None:
            return self._make_cells(names, what, pairs)
        key = frozenset(names)
        if key not in self._cells:
            self._cells[key] = self._make_cells(names, what, self.pair_classes(names))
        return self._cells[key]

    def named_cells(self, names: Collection[str], what: str) -> Cells:
        """The cells of these columns, each of which must have its labels."""
        cells = self.cells(names, what)
        if cells.unnamed is not None:
            raise unnamed_ending(what)
        return cells

    def labels_at(
        self, names: Collection[str], stage: np.ndarray, pair: np.ndarray, outcome: np.ndarray
    ) -> dict[str, np.ndarray]:
        """These columns, at the stages, pairs and outcomes of these numbers."""
        at = {"stage": stage, "state": pair, "action": pair} | dict.fromkeys(OUTCOME_AXES, outcome)
        return {
            name: self.labels[name][self.position(axis)[at[axis]]]
            for name, axis in self.axis.items()
            if name in names
        }

    def _make_cells(self, names: Collection[str], what: str, pairs: Classes) -> Cells:
        outcomes = self.outcome_classes(names)
        axes = {self.axis[name] for name in names}
        stages = self.position("stage") if "stage" in axes else np.zeros(1, int)
        shape = (len(stages), len(pairs.first), len(outcomes.first))
        if math.prod(shape) > LARGE:
            check_memory(48.0 * math.prod(shape), what, TOO_LARGE)
        labels = self.labels_at(names, *np.ix_(stages, pairs.first, outcomes.first))
        unnamed = outcomes.of[self.next_state == UNKNOWN] if "next_state" in axes else []
        return Cells(shape, labels, pairs, outcomes, int(unnamed[0]) if len(unnamed) else None)


TOO_LARGE = (
    "It ties too many states to too many outcomes. Write it as a sum whose terms use the state "
    "or the outcome but not both, or use fewer states."
)


def unnamed_ending(what: str) -> InputError:
    return InputError(
        f"{what} needs the next state where the process ends, and the log does not name it. "
        "Give the log a next_state= column, or a last row with the final state and no action; "
        "or write a formula such as where(terminated, 0, ...)."
    )


def columns_of(labels: pd.Index, default: str) -> dict[str, np.ndarray]:
    """An index's levels by name."""
    unnamed = (
        [default] if labels.nlevels == 1 else [f"{default}_{i}" for i in range(labels.nlevels)]
    )
    return {
        unnamed[level] if name is None else str(name): labels.get_level_values(level).to_numpy()
        for level, name in enumerate(labels.names)
    }
