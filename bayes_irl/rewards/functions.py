"""A reward given as a function of a DataFrame, called on the columns that it needs.

A function does not say which columns it reads. An axis is left out only if the function neither
asks for its columns nor changes its answer without them on a few rows. The table that results is
then compared with the function's answers on rows with every column: all the rows of a small
problem, and of a large one a sample that holds every label.
"""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_irl._util.errors import InputError
from bayes_irl.data.log import UNKNOWN
from bayes_irl.rewards.cells import OUTCOME_AXES, Axis, Cells, Domain, Term, unnamed_ending
from bayes_irl.rewards.tables import named_cells

Function = Callable[[pd.DataFrame], Any]
Rows = Int[np.ndarray, "3 row"]
"""The stage, pair and outcome of each row."""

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


def function_terms(function: Function, domain: Domain, what: str) -> list[Term]:
    cells, values = _fewest_cells(function, domain, what)
    return [cells.finite_term(values, what, "Return a finite number there.")]


def covariates_read(
    function: Function, covariates: Mapping[str, np.ndarray], domain: Domain, what: str
) -> set[str]:
    """The covariates without which the function fails, or gives another answer on a sample."""
    random, labels = np.random.default_rng(0), _labels(domain, _sample(domain))
    columns = {name: np.resize(own, _COMPARED) for name, own in labels.items()}
    columns |= {name: random.choice(own.ravel(), _COMPARED) for name, own in covariates.items()}
    expected, read = _call(function, columns, _COMPARED, domain, what), set(covariates)
    for name in covariates:
        others = {key: own for key, own in columns.items() if key != name}
        with contextlib.suppress(InputError, _Omitted):
            if _same(_call(function, others, _COMPARED, domain, what), expected):
                read.remove(name)
    return read


def _fewest_cells(function: Function, domain: Domain, what: str) -> tuple[Cells, np.ndarray]:
    stage, pair, outcome = rows = _sample(domain)
    columns = _labels(domain, rows)
    expected = _call(function, columns, len(pair), domain, what)
    _refuse_mixing_rows(function, columns, expected, domain, what)
    few = {name: labels[:: 1 + len(pair) // _PROBED] for name, labels in columns.items()}
    needed = _needed(function, few, domain, what)
    if "next_state" in needed and UNKNOWN in domain.next_state:
        raise unnamed_ending(what)
    axes = list(dict.fromkeys(domain.axis.values()))
    guesses = [needed, *([*needed, axis] for axis in axes if axis not in needed)]
    for guess in (guess for guess in guesses if len(guess) < len(axes)):
        with contextlib.suppress(InputError, _Omitted):
            cells, values = _tabulate(function, guess, domain, what)
            found = values[stage % len(values), cells.pairs.of[pair], cells.outcomes.of[outcome]]
            if _same(found, expected):
                return cells, values
    return _tabulate(function, axes, domain, what)


def _refuse_mixing_rows(
    function: Function, columns: dict[str, np.ndarray], whole: np.ndarray, domain: Domain, what: str
) -> None:
    """The rows are ours and not the log's, so a mean or a rank over them would mean nothing."""
    size = (len(whole) + 1) // 2
    half = _call(function, {name: own[:size] for name, own in columns.items()}, size, domain, what)
    rounding = 1e-4 * abs(whole).max(where=np.isfinite(whole), initial=0)  # allows for float32
    if not np.allclose(half, whole[:size], rtol=0, atol=rounding, equal_nan=True):
        raise InputError(
            f"{what} gives a row another number when it is called with other rows. Each number "
            "must depend on its own row alone: write d.mileage / 90, not d.mileage.mean()."
        )


def _sample(domain: Domain) -> Rows:
    sizes = (domain.horizon or 1, len(domain.state), len(domain.outcomes))
    if math.prod(sizes) <= _COMPARED:
        return np.indices(sizes).reshape(3, -1)
    count, random = max(_COMPARED, *sizes), np.random.default_rng(0)
    return np.stack([random.permutation(count) % size for size in sizes])


def _labels(domain: Domain, rows: Rows) -> dict[str, np.ndarray]:
    chosen = {"stage": rows[0], "state": rows[1], "action": rows[1]}
    chosen |= dict.fromkeys(OUTCOME_AXES, rows[2])
    return {
        name: domain.labels[name][domain.position(axis)[chosen[axis]]]
        for name, axis in domain.axis.items()
    }


def _needed(
    function: Function, columns: dict[str, np.ndarray], domain: Domain, what: str
) -> list[Axis]:
    """The axes without which the function fails, asks for them or gives another answer."""
    size = len(next(iter(columns.values())))
    needed = list(dict.fromkeys(domain.axis.values()))
    expected = _call(function, columns, size, domain, what)
    for axis in list(needed):
        others = [other for other in needed if other != axis]
        kept = {name: columns[name] for name in domain.on(*others)}
        with contextlib.suppress(InputError, _Omitted):
            if _same(_call(function, kept, size, domain, what), expected):
                needed = others
    return needed


def _tabulate(
    function: Function, axes: Collection[Axis], domain: Domain, what: str
) -> tuple[Cells, Float[np.ndarray, "stage row column"]]:
    cells = named_cells(domain.on(*axes), domain, what)
    columns = {name: np.broadcast_to(x, cells.shape).ravel() for name, x in cells.labels.items()}
    values = _call(function, columns, math.prod(cells.shape), domain, what)
    return cells, values.reshape(cells.shape)


def _call(
    function: Function, columns: dict[str, np.ndarray], size: int, domain: Domain, what: str
) -> Float[np.ndarray, " row"]:
    copies = {name: labels.copy() for name, labels in columns.items()}
    frame = _Watched(copies, index=pd.RangeIndex(size), copy=False)
    frame.missed = set()
    try:
        with np.errstate(all="ignore"):
            answer = function(frame)
    except Exception as error:
        raise InputError(
            f"{what} raised {type(error).__name__}: {error}. It is given a DataFrame with the "
            f"columns {', '.join(domain.axis)}"
            + ("." if domain.horizon else "; stage needs horizon=.")
        ) from error
    if frame.missed & (domain.axis.keys() - columns.keys()):
        raise _Omitted
    return _numbers(answer, size, what)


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
