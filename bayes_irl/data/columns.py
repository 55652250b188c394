"""From a table's cells to labels, numbers and flags. The work is done once per distinct cell."""

import unicodedata
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_irl._util.errors import InputError
from bayes_irl.data import numerals
from bayes_irl.data.labels import label_index, sort_labels
from bayes_irl.data.log import UNKNOWN
from bayes_irl.data.tables import Table

_BOOLEANS = {"true": True, "false": False}
_FLAGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "wahr", "vrai", "verdadero"], True),
    **dict.fromkeys(["false", "f", "no", "n", "falsch", "faux", "falso"], False),
}


class Coded(NamedTuple):
    """A column as positions in `labels`; `UNKNOWN` where a cell is missing."""

    codes: Int[np.ndarray, " row"]
    labels: pd.Index
    notes: tuple[str, ...] = ()


class Cells(NamedTuple):
    """The distinct cells of some columns laid end to end, and each row's position in them."""

    table: Table
    names: Sequence[str]
    codes: Int[np.ndarray, " row"]
    values: list[Any]

    def error(self, value: int, message: str) -> InputError:
        """An error about the first row that holds the value at this position."""
        column, row = divmod(int(np.argmax(self.codes == value)), len(self.table))
        return self.table.error(row, f"{self.names[column]} is {self.values[value]!r}, {message}")

    def without(self, drop: Sequence[bool]) -> "Cells":
        if not any(drop):
            return self
        keep = ~np.array(drop)
        codes = lookup(np.where(keep, np.cumsum(keep) - 1, UNKNOWN), self.codes)
        return self._replace(codes=codes, values=[self.values[i] for i in np.flatnonzero(keep)])


def lookup(values: np.ndarray, codes: Int[np.ndarray, " row"], fill: Any = UNKNOWN) -> np.ndarray:
    """`values[codes]`, with `fill` where a code is `UNKNOWN`."""
    return np.append(values, np.array([fill], values.dtype))[codes]


def distinct_cells(table: Table, names: str | Sequence[str], missing: Collection = ()) -> Cells:
    """The cells that are not empty and not among the `missing` codes."""
    names = [names] if isinstance(names, str) else names
    parts, values = [], list[Any]()
    for name in names:
        try:
            codes, seen = pd.factorize(table.frame[name])
        except (TypeError, NotImplementedError):
            codes, seen = pd.factorize(table.frame[name].astype(object).map(_hashable))
        parts.append(np.where(codes < 0, UNKNOWN, codes + len(values)))
        values += _python_values(seen)
    cells = Cells(table, names, np.concatenate(parts), values)
    absent = {"", *missing, *map(numerals.as_number, missing)}
    if not missing:
        return cells.without([value == "" for value in values])
    return cells.without([v in absent or _plain_number(v, table) in absent for v in values])


def _python_values(seen: pd.Index) -> list[Any]:
    if seen.dtype in ("float32", "Float32"):  # as printed: 0.1, not 0.10000000149
        return [float(str(value)) for value in seen.to_numpy("float32")]
    return [value.item() if isinstance(value, np.generic) else value for value in seen.tolist()]


def _hashable(cell: Any) -> Any:
    if isinstance(cell, dict):
        return tuple((key, _hashable(cell[key])) for key in sorted(cell))
    if isinstance(cell, np.ndarray):
        return _hashable(cell.tolist())
    return tuple(map(_hashable, cell)) if isinstance(cell, list | tuple) else cell


def _plain_number(cell: Any, table: Table) -> Any:
    if isinstance(cell, str) and "," in cell:
        return numerals.parse(cell, table.decimal or ",")
    return numerals.as_number(cell)


def _readings(texts: list[str], table: Table) -> dict[str, list]:
    """How a column's texts can be numbers. 1.234 is in doubt only in a file with semicolons."""
    found = numerals.readings(texts, table.decimal or ".,")
    if len(found) > 1 and table.separator != ";" and not any("," in text for text in texts):
        del found[","]
    return found


def _one_reading(cells: Cells, found: dict[str, list]) -> list:
    if len(found) == 1:
        return next(iter(found.values()))
    point, comma = found["."], found[","]
    i = next(i for i in range(len(point)) if point[i] != comma[i])
    raise cells.error(i, f'which may mean {point[i]} or {comma[i]}. Pass decimal="." or ",".')


def _available(cells: Cells) -> Cells:
    return cells.without([value in numerals.NOT_AVAILABLE for value in cells.values])


def cell_numbers(cells: Cells) -> Cells:
    """The cells as finite numbers, less those that say NA; an error for any other text."""
    cells = _available(cells)
    texts = cells.without([not isinstance(value, str) for value in cells.values])
    found = _readings(texts.values, cells.table)
    if not found:
        marks = cells.table.decimal or ".,"
        faults = [
            [i for i, text in enumerate(texts.values) if numerals.parse(text, mark) is None]
            for mark in marks
        ]
        raise texts.error(
            min(faults, key=len)[0],
            "which is not a number like the others. Correct the cell, or delete the row if it "
            "holds units, a total or a remark.",
        )
    parsed = iter(_one_reading(texts, found))
    values = [next(parsed) if isinstance(value, str) else value for value in cells.values]
    for i, value in enumerate(values):
        if not (isinstance(value, Real) or hasattr(value, "is_finite")) or abs(value) > 1e308:
            raise cells.error(i, "which is not a finite number. Correct the cell.")
    return cells._replace(values=values)


def number_column(
    table: Table, name: str, *, missing: Collection = ()
) -> Float[np.ndarray, " row"]:
    """A column as numbers, NaN where a cell is missing. Any other text is an error."""
    cells = cell_numbers(distinct_cells(table, name, missing))
    return lookup(np.array(cells.values, float), cells.codes, np.nan)


def flag_column(table: Table, name: str, *, missing: Collection = ()) -> Bool[np.ndarray, " row"]:
    """A column of true and false, 1 and 0, or yes and no. A missing cell is false."""
    cells = _available(distinct_cells(table, name, missing))
    flags = [_FLAGS.get(str(v).casefold(), _plain_number(v, table)) for v in cells.values]
    for i, flag in enumerate(flags):
        if flag not in (0, 1):
            raise cells.error(
                i,
                "which is neither true nor false. Correct the cell, or give a formula such as "
                f'"{name} == {cells.values[i]!r}".',
            )
    return lookup(np.array(flags, bool), cells.codes, False)


def label_column(
    table: Table,
    names: str | Sequence[str],
    *,
    missing: Collection = (),
    as_text: bool = False,
    identifiers: bool = False,
) -> Coded:
    """A column as sorted labels. Several columns get the same labels, and codes laid end to end.

    Text becomes numbers only if every cell is one, without leading zeros; then 1 and 1.0 are one
    label and NA is missing. Among `identifiers`, 1.1 and 1.10 stay apart.
    """
    cells = distinct_cells(table, names, missing)
    notes: tuple[str, ...] = ()
    if not as_text:
        cells, notes = (_reconcile if table.typed else _interpret)(cells, identifiers)
    return coded(cells)._replace(notes=notes)


def coded(cells: Cells) -> Coded:
    """Cells as sorted labels, equal values being one."""
    codes, labels = sort_labels(label_index(cells.values, cells.names[0]))
    return Coded(lookup(codes, cells.codes), labels)


def _reconcile(cells: Cells, identifiers: bool) -> tuple[Cells, tuple[str, ...]]:
    """A typed column as it is, unless it holds numbers of which some were stored as text."""
    texts = [value for value in cells.values if isinstance(value, str)]
    if 0 < len(texts) < len(cells.values):
        present = _available(cells)
        numbers = [numerals.as_number(value) for value in present.values]
        if all(isinstance(number, Real) for number in numbers):
            return present._replace(values=numbers), _absences(cells)
    return cells, () if identifiers or not texts else _doubts(cells)


def _absences(cells: Cells) -> tuple[str, ...]:
    absent = sorted(numerals.NOT_AVAILABLE.intersection(cells.values))
    return tuple(f"{text!r} in column {cells.names[0]!r} was read as missing." for text in absent)


def _interpret(cells: Cells, identifiers: bool) -> tuple[Cells, tuple[str, ...]]:
    """A text column's values, and notes on any reading that the user may not have meant."""
    name, table, present = cells.names[0], cells.table, _available(cells)
    texts, notes = present.values, _absences(cells)
    if texts and all(text.casefold() in _BOOLEANS for text in texts):
        return present._replace(values=[_BOOLEANS[text.casefold()] for text in texts]), notes
    found = {} if any(map(numerals.is_padded, texts)) else _readings(texts, table)
    if not texts or not found or (identifiers and len(found) > 1):
        return cells, () if identifiers else _doubts(cells)
    numbers = _one_reading(present, found)
    commas = "," in found and table.decimal is None
    fractions = {t: n for t, n in zip(texts, numbers, strict=True) if isinstance(n, float)}
    merges = len(set(fractions.values())) < len(fractions)
    if identifiers and merges:
        return cells, ()
    if commas and fractions and (merges or table.separator == ","):  # "1,2" may be a grid cell
        return cells, (
            f"Column {name!r} was read as text. If {next(iter(fractions))!r} is a number, "
            'pass decimal=",".',
        )
    return present._replace(values=numbers), notes


def _doubts(cells: Cells) -> tuple[str, ...]:
    """Notes on text labels that look like slips."""
    name, texts = cells.names[0], sorted({v for v in cells.values if isinstance(v, str)})
    notes = [
        f"{text!r} in column {name!r} was read as a label. If it means missing, pass "
        f"missing={text!r}."
        for text in sorted(numerals.NOT_AVAILABLE.intersection(texts))
    ]
    spellings: dict[object, str] = {}
    for text in texts:
        folded = unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".")
        other = spellings.setdefault(numerals.as_number(folded), text)
        if other != text:
            notes.append(f"{other!r} and {text!r} in column {name!r} were read as two labels.")
            break
    words = [t for t in texts if numerals.parse(t) is None and numerals.parse(t, ",") is None]
    words = words or [text for text in texts if numerals.is_padded(text)]
    if words and 2 * len(words) < len(set(cells.values)):
        notes.append(f"Column {name!r} was not read as numbers, because it holds {words[0]!r}.")
    return tuple(notes)


def combine(columns: Sequence[Coded]) -> Coded:
    """Several columns as one, labelled by the combinations seen. One missing part is enough."""
    if len(columns) == 1:
        return columns[0]
    known = np.flatnonzero(np.logical_and.reduce([column.codes >= 0 for column in columns]))
    key = np.zeros(len(known), np.int64)
    for column in columns:
        key, _ = pd.factorize(key * len(column.labels) + column.codes[known], sort=True)
    example = np.zeros(key.max(initial=-1) + 1, int)
    example[key] = known
    codes = np.full(len(columns[0].codes), UNKNOWN)
    codes[known] = key
    labels = pd.MultiIndex(
        levels=[column.labels for column in columns],
        codes=[column.codes[example] for column in columns],
        names=[column.labels.name for column in columns],
    )
    return Coded(codes, labels, tuple(note for column in columns for note in column.notes))


def binned(cells: Cells, bins: Any) -> Coded:
    """Numbers labelled by the lower edge of their bin. `bins` is a width or a list of edges."""
    cells = cell_numbers(cells)
    values, edges = np.array(cells.values, float), _checked_bins(cells.names[0], bins)
    if edges.ndim == 0:
        # Rounding keeps 0.3 out of the bin below it, although 0.3 / 0.1 < 3 in floating point.
        steps, codes = np.unique(np.floor(np.round(values / edges, 9)), return_inverse=True)
        lower = np.array([float(f"{edge:.15g}") for edge in steps * edges])
    else:
        outside = (values < edges[0]) | (values > edges[-1])
        if outside.any():
            raise cells.error(
                int(np.argmax(outside)),
                f"outside the bins, which run from {edges[0]:g} to {edges[-1]:g}. Add an edge, "
                "or list the value in missing=.",
            )
        lower, codes = edges[:-1], np.searchsorted(edges[:-1], values, side="right") - 1
    return coded(cells._replace(codes=lookup(codes, cells.codes), values=lower.tolist()))


def _checked_bins(name: str, bins: Any) -> np.ndarray:
    try:
        edges = np.asarray(bins, float)
    except (TypeError, ValueError):
        edges = np.array(np.nan)
    is_width = edges.ndim == 0 and 0 < edges < np.inf
    are_edges = edges.ndim == 1 and len(edges) > 1 and np.isfinite(edges[:-1]).all()
    if not (is_width or (are_edges and (np.diff(edges) > 0).all())):
        raise InputError(
            f"bins for {name!r} must be a positive width, or rising edges of which only the last "
            f"may be infinite, not {bins!r}."
        )
    return edges
