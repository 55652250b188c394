"""A reward given as a function of a DataFrame, called on the columns that it needs.

A function does not say which columns it reads. An axis is left out only if the function neither
asks for its columns nor changes its answer without them on a few rows. The table that results is
then compared with the function's answers on rows with every column: all the rows of a small
problem, and of a large one a sample that holds every label.
"""

import contextlib
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_irl._util.errors import InputError
from bayes_irl.data.formula import Columns
from bayes_irl.data.log import UNKNOWN
from bayes_irl.rewards.cells import Axis, Cells, Domain, Term, unnamed_ending

Function = Callable[[pd.DataFrame], Any]

_PROBED, _COMPARED = 32, 20_000


class _Watched(pd.DataFrame):
    """A frame that notes the absent columns asked of it, even by `get`, `in` or under `try`."""

    _metadata = ["missed"]  # noqa: RUF012
    missed: set[str]

    def _note(self, key: object) -> None:
        if isinstance(key, str) and key not in self.columns:
            self.missed.add(key)

    def __getitem__(self, key: Any) -> Any:
        self._note(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._note(key)
        return super().__contains__(key)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            self._note(name)
        return super().__getattr__(name)


class _Omitted(Exception):
    """The function asked for a column that was left out."""


class _Caller(NamedTuple):
    """Calls a function on columns, and says what is wrong with it."""

    function: Function
    domain: Domain
    what: str

    def __call__(self, columns: Columns, size: int) -> Float[np.ndarray, " row"]:
        copies = {name: labels.copy() for name, labels in columns.items()}
        frame = _Watched(copies, index=pd.RangeIndex(size), copy=False)
        frame.missed = set()
        try:
            with np.errstate(all="ignore"):
                answer = self.function(frame)
        except Exception as error:
            raise InputError(
                f"{self.what} raised {type(error).__name__}: {error}. It is given a DataFrame "
                f"with the columns {', '.join(self.domain.axis)}"
                + ("." if self.domain.horizon else "; stage needs horizon=.")
            ) from error
        if frame.missed & (self.domain.axis.keys() - columns.keys()):
            raise _Omitted
        return _numbers(answer, size, self.what)

    def can_spare(self, names: Collection[str], columns: Columns, expected: np.ndarray) -> bool:
        """Whether the function gives the expected answer without these columns."""
        others = {name: labels for name, labels in columns.items() if name not in names}
        try:
            return _same(self(others, len(expected)), expected)
        except (InputError, _Omitted):
            return False

    def tabulate(self, axes: Collection[Axis]) -> tuple[Cells, np.ndarray]:
        cells = self.domain.named_cells(self.domain.on(*axes), self.what)
        flat = {name: np.broadcast_to(x, cells.shape).ravel() for name, x in cells.labels.items()}
        return cells, self(flat, math.prod(cells.shape)).reshape(cells.shape)


def function_terms(function: Function, domain: Domain, what: str) -> list[Term]:
    cells, values = _fewest_cells(_Caller(function, domain, what))
    return [cells.finite_term(values, what, "Return a finite number there.")]


def covariates_read(function: Function, covariates: Columns, domain: Domain, what: str) -> set[str]:
    """The covariates without which the function fails, or gives another answer on a sample."""
    call, random = _Caller(function, domain, what), np.random.default_rng(0)
    labels = domain.labels_at(domain.axis, *_sample(domain))
    columns = {name: np.resize(own, _COMPARED) for name, own in labels.items()}
    columns |= {name: random.choice(own.ravel(), _COMPARED) for name, own in covariates.items()}
    expected = call(columns, _COMPARED)
    return {name for name in covariates if not call.can_spare([name], columns, expected)}


def _fewest_cells(call: _Caller) -> tuple[Cells, Float[np.ndarray, "stage row column"]]:
    domain = call.domain
    stage, pair, outcome = _sample(domain)
    columns = domain.labels_at(domain.axis, stage, pair, outcome)
    expected = call(columns, len(pair))
    _refuse_mixing_rows(call, columns, expected)

    few = {name: labels[:: 1 + len(pair) // _PROBED] for name, labels in columns.items()}
    of_few = call(few, len(next(iter(few.values()))))
    axes = list(dict.fromkeys(domain.axis.values()))
    spared: list[Axis] = []
    for axis in axes:
        if call.can_spare(domain.on(*spared, axis), few, of_few):
            spared.append(axis)
    needed = [axis for axis in axes if axis not in spared]
    if "next_state" in needed and UNKNOWN in domain.next_state:
        raise unnamed_ending(call.what)

    guesses = [needed, *([*needed, axis] for axis in spared)]
    for guess in (guess for guess in guesses if len(guess) < len(axes)):
        with contextlib.suppress(InputError, _Omitted):
            cells, values = call.tabulate(guess)
            found = values[stage % len(values), cells.pairs.of[pair], cells.outcomes.of[outcome]]
            if _same(found, expected):
                return cells, values
    return call.tabulate(axes)


def _refuse_mixing_rows(call: _Caller, columns: Columns, whole: np.ndarray) -> None:
    """The rows are ours and not the log's, so a mean or a rank over them would mean nothing."""
    size = (len(whole) + 1) // 2
    half = call({name: own[:size] for name, own in columns.items()}, size)
    rounding = 1e-4 * abs(whole).max(where=np.isfinite(whole), initial=0)  # allows for float32
    if not np.allclose(half, whole[:size], rtol=0, atol=rounding, equal_nan=True):
        raise InputError(
            f"{call.what} gives a row another number when it is called with other rows. Each "
            "number must depend on its own row alone: write d.mileage / 90, not d.mileage.mean()."
        )


def _sample(domain: Domain) -> Int[np.ndarray, "3 row"]:
    """The stage, pair and outcome of each row."""
    sizes = (domain.horizon or 1, len(domain.state), len(domain.outcomes))
    if math.prod(sizes) <= _COMPARED:
        return np.indices(sizes).reshape(3, -1)
    count, random = max(_COMPARED, *sizes), np.random.default_rng(0)
    return np.stack([random.permutation(count) % size for size in sizes])


def _numbers(answer: Any, size: int, what: str) -> Float[np.ndarray, " row"]:
    shuffled = isinstance(answer, pd.Series) and not answer.index.is_monotonic_increasing
    if shuffled and set(answer.index) == set(range(size)):
        answer = answer.sort_index()
    mend = "It must return one number for each row of the DataFrame that it is given."
    if answer is None or np.iscomplexobj(answer):
        raise InputError(f"{what} returned {'None' if answer is None else 'complex'}. {mend}")
    try:
        values = np.asarray(answer, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{what} returned something other than numbers ({error}). {mend}"
        ) from None
    if values.shape not in ((), (size,), (size, 1)):
        raise InputError(f"{what} returned shape {values.shape} for {size:,} rows. {mend}")
    return np.broadcast_to(values.ravel(), size)


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    """Equal, but for the last digits that vectorised arithmetic may change."""
    return np.allclose(first, second, rtol=1e-12, atol=0, equal_nan=True)
