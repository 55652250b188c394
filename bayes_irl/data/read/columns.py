"""From a table's cells to labels, numbers, flags and bins. Text is read once per distinct cell."""

from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_irl._util.errors import InputError
from bayes_irl.data import numerals
from bayes_irl.data.labels import label_index, plain, sort_labels
from bayes_irl.data.log import UNKNOWN
from bayes_irl.data.read.cells import Table, holds_numbers

_FEW_LABELS = 10
_INFINITE = ("inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity")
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

    def take(self, rows: Any) -> "Coded":
        return self._replace(codes=self.codes[rows])


class DistinctCells(NamedTuple):
    """The distinct cells of some columns laid end to end, and each row's position in them."""

    table: Table
    names: Sequence[str]
    codes: Int[np.ndarray, " row"]
    values: list[Any]

    def error(self, value: int, message: str) -> InputError:
        """An error about the first row that holds the value at this position."""
        column, row = divmod(int(np.argmax(self.codes == value)), len(self.table))
        return self.table.error(row, f"{self.names[column]} is {self.values[value]!r}, {message}")

    def without(self, drop: Sequence[bool]) -> "DistinctCells":
        if not any(drop):
            return self
        keep = ~np.array(drop)
        codes = lookup(np.where(keep, np.cumsum(keep) - 1, UNKNOWN), self.codes)
        return self._replace(codes=codes, values=[self.values[i] for i in np.flatnonzero(keep)])

    def available(self) -> "DistinctCells":
        """Without the cells that say NA."""
        return self.without([value in numerals.NOT_AVAILABLE for value in self.values])


def lookup(values: np.ndarray, codes: Int[np.ndarray, " row"], fill: Any = UNKNOWN) -> np.ndarray:
    """`values[codes]`, with `fill` where a code is `UNKNOWN`."""
    return np.append(values, np.array([fill], values.dtype))[codes]


def distinct_cells(
    table: Table, names: str | Sequence[str], missing: Collection = (), *, unused: bool = False
) -> DistinctCells:
    """The cells that are not empty and not among the `missing` codes.

    Those of a categorical column come in its order, with its `unused` categories if asked.
    """
    names = [names] if isinstance(names, str) else names
    parts, values, idle = [], list[Any](), list[bool]()
    absent = {"", *missing, *map(plain, missing), *map(numerals.as_number, missing)}
    for name in names:
        codes, seen = _factorize(table.frame[name])
        stored = table.stored.get(name, {})
        absent |= {x for pair in stored.items() if absent.intersection(pair) for x in pair}
        declares = unused and not stored and bool(table.categories(name))
        used = np.zeros(len(seen) + 1, bool)
        used[codes] = True
        idle += (seen.isna() | ~(used[:-1] | declares)).tolist()
        parts.append(np.where(codes < 0, UNKNOWN, codes + len(values)) if values else codes)
        values += _python_values(seen)
    codes = parts[0] if len(parts) == 1 else np.concatenate(parts)
    cells = DistinctCells(table, names, codes, values).without(idle)
    if not missing:
        return cells.without([value == "" for value in cells.values])
    return cells.without([v in absent or _plain_number(v, table) in absent for v in cells.values])


def _factorize(column: pd.Series) -> tuple[Int[np.ndarray, " row"], pd.Index]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(int), column.cat.categories
    if column.dtype == np.float16:  # as it prints; an index cannot hold it
        column = pd.Series(column.to_numpy().astype(str).astype(float))
    try:
        return pd.factorize(column)
    except (TypeError, NotImplementedError):
        return pd.factorize(column.astype(object).map(_hashable))


def _python_values(seen: pd.Index) -> list[Any]:
    narrow = getattr(seen.dtype, "numpy_dtype", seen.dtype) == np.float32
    return list(map(plain, seen.to_numpy("float32", na_value=np.nan) if narrow else seen.tolist()))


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


def _one_reading(cells: DistinctCells, found: dict[str, list]) -> list:
    if len(found) == 1:
        return next(iter(found.values()))
    point, comma = found["."], found[","]
    i = next(i for i in range(len(point)) if point[i] != comma[i])
    raise cells.error(i, f'which may mean {point[i]} or {comma[i]}. Pass decimal="." or ",".')


def cell_numbers(cells: DistinctCells) -> DistinctCells:
    """The cells as finite numbers, less those that say NA; an error for any other text."""
    cells = cells.available()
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
    table: Table, name: str | Sequence[str], *, missing: Collection = ()
) -> Float[np.ndarray, " row"]:
    """A column as numbers, NaN where a cell is missing. Any other text is an error."""
    if isinstance(name, str) and holds_numbers(column := table.frame[name]):
        values = column.to_numpy(float, na_value=np.nan)
        values = numerals.snapped(values) if column.dtype.itemsize < 8 else values
        stored = table.stored.get(name, {})
        given = [_plain_number(stored.get(code, plain(code)), table) for code in missing]
        absent = np.isin(values, [float(code) for code in given if isinstance(code, Real)])
        if not np.isinf(values[~absent]).any():
            return np.where(absent, np.nan, values)
    cells = cell_numbers(distinct_cells(table, name, missing))
    return lookup(np.array(cells.values, float), cells.codes, np.nan)


def covariate_column(
    table: Table, name: str, missing: Collection
) -> tuple[np.ndarray, tuple[str, ...]]:
    """A column as floats with NaN or else as texts with None, and notes on its reading.

    A word among many numbers is taken for a slip, and is an error.
    """
    if holds_numbers(table.frame[name]):
        return number_column(table, name, missing=missing), ()
    cells = distinct_cells(table, name, missing).available().values
    numbers = sum(not numerals.is_word(cell) or cell in _INFINITE for cell in cells)
    if numbers == len(cells) or numbers > max(len(cells) / 2, _FEW_LABELS):
        return number_column(table, name, missing=missing), ()
    codes, labels, notes = column = label_column(table, name, missing=missing)
    refuse_twins(table, column, "rename one, or make the column an ordered categorical")
    if labels.dtype.kind == "b":
        return lookup(labels.to_numpy(float), codes, np.nan), notes
    return lookup(labels.astype(str).to_numpy(object), codes, None), notes


def flag_column(table: Table, name: str, *, missing: Collection = ()) -> Bool[np.ndarray, " row"]:
    """A column of true and false, 1 and 0, or yes and no. A missing cell is false."""
    return flag_codes(table, name, missing=missing) == 1


def flag_codes(
    table: Table, name: str, mend: str = "", *, missing: Collection = ()
) -> Int[np.ndarray, " row"]:
    """A column of flags as 1, 0 or `UNKNOWN`. `mend` ends the error for any other cell."""
    cells = distinct_cells(table, name, missing).available()
    stored = table.stored.get(name, {})
    flags = [
        _FLAGS.get(str(v).casefold(), _plain_number(stored.get(v, v), table)) for v in cells.values
    ]
    for i, flag in enumerate(flags):
        if flag not in (0, 1):
            formula = (
                f'Correct the cell, or give a formula such as "{name} == {cells.values[i]!r}".'
            )
            raise cells.error(i, f"which is neither true nor false. {mend or formula}")
    return lookup(np.array(flags, np.int8), cells.codes)


def label_column(
    table: Table,
    names: str | Sequence[str],
    *,
    missing: Collection = (),
    as_text: bool = False,
    identifiers: bool = False,
    unused: bool = False,
) -> Coded:
    """A column as sorted labels. Several columns get the same labels, and codes laid end to end.

    Text becomes numbers only if every cell is one, without leading zeros; then 1 and 1.0 are one
    label and NA is missing. Among `identifiers`, 1.1 and 1.10 stay apart, as do 1e3 and 1000.
    A categorical's labels keep their own order, and include its `unused` ones if asked.
    """
    names = [names] if isinstance(names, str) else names
    if len(names) == 1 and table.frame[names[0]].dtype.kind == "i" and not missing:
        codes, labels = pd.factorize(table.frame[names[0]], sort=True)
        return Coded(codes, pd.Index(labels.to_numpy(np.int64), name=names[0]))
    cells = distinct_cells(table, names, missing, unused=unused)
    notes: tuple[str, ...] = ()
    if not as_text:
        is_text = all(isinstance(value, str) for value in cells.values)
        is_text = is_text and (not table.typed or _has_decimals(cells))
        cells, notes = (_interpret if is_text else _reconcile)(cells, identifiers)
    own_order = not identifiers and bool(table.categories(cells.names[0]))
    return coded(cells, own_order=own_order)._replace(notes=notes)


def coded(cells: DistinctCells, *, own_order: bool = False) -> Coded:
    """Cells as labels, equal values being one. Numbers are sorted in any case."""
    values = label_index(cells.values, cells.names[0])
    if own_order and values.dtype.kind not in "biuf":
        codes, labels = values.unique().get_indexer(values), values.unique()
    else:
        codes, labels = sort_labels(values)
    if labels.dtype.kind == "f":  # 1/3 and 1 - 2/3 differ in their last bit
        size = abs(labels.to_numpy()[1:])
        new = np.append(True, (np.diff(labels) > 1e-15 * size) | (size > 1e9))
        codes, labels = (np.cumsum(new) - 1)[codes], labels[new]
    return Coded(lookup(codes, cells.codes), labels)


def _has_decimals(cells: DistinctCells) -> bool:
    """Whether a typed column holds numbers as text, with the mark that the user declared."""
    mark, values = cells.table.decimal, cells.values
    return mark is not None and any(mark in text and numerals.parse(text, mark) for text in values)


def _reconcile(cells: DistinctCells, identifiers: bool) -> tuple[DistinctCells, tuple[str, ...]]:
    """A typed column as it is, unless it holds numbers of which some were stored as text."""
    texts = [value for value in cells.values if isinstance(value, str)]
    if 0 < len(texts) < len(cells.values):
        present = cells.available()
        numbers = [numerals.as_number(value) for value in present.values]
        if all(isinstance(number, Real) for number in numbers):
            return present._replace(values=numbers), _absences(cells)
    return cells, _doubts(cells.names[0], cells.values, identifiers)


def _absences(cells: DistinctCells) -> tuple[str, ...]:
    absent = sorted(numerals.NOT_AVAILABLE.intersection(cells.values))
    return tuple(f"{text!r} in column {cells.names[0]!r} was read as missing." for text in absent)


def _interpret(cells: DistinctCells, identifiers: bool) -> tuple[DistinctCells, tuple[str, ...]]:
    """A text column's values, and notes on any reading that the user may not have meant."""
    name, table, present = cells.names[0], cells.table, cells.available()
    texts, notes = present.values, _absences(cells)
    if texts and all(text.casefold() in _BOOLEANS for text in texts):
        return present._replace(values=[_BOOLEANS[text.casefold()] for text in texts]), notes
    found = {} if any(map(numerals.is_padded, texts)) else _readings(texts, table)
    if not texts or not found or (identifiers and len(found) > 1):
        return cells, _doubts(name, cells.values, identifiers)
    numbers = _one_reading(present, found)
    commas = "," in found and table.decimal is None
    fractions = {t: n for t, n in zip(texts, numbers, strict=True) if isinstance(n, float)}
    merges = len(set(fractions.values())) < len(fractions)
    if identifiers and len(set(numbers)) < len(numbers):
        if merges or any("e" in text.casefold() for text in texts):
            return cells, _doubts(name, cells.values, identifiers)
        if pair := numerals.twins(texts, dict(zip(texts, numbers, strict=True)).get):
            notes += (f"{pair[0]!r} and {pair[1]!r} in column {name!r} were read as one.",)
    if commas and fractions and (merges or table.separator == ","):  # "1,2" may be a grid cell
        return cells, (
            f"Column {name!r} was read as text. If {next(iter(fractions))!r} is a number, "
            'pass decimal=",".',
        )
    return present._replace(values=numbers), notes


def refuse_twins(table: Table, column: Coded, mend: str) -> None:
    """Refuse labels such as keep and KEEP, unless the column's own order sets them apart."""
    codes, labels, _ = column
    if labels.dtype.kind in "biuf" or table.categories(labels.name, ordered=True):
        return
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    if pair := numerals.twins(labels[order]):
        usual, rare = pair
        raise table.error(
            np.argmax(codes == labels.get_loc(rare)) % len(table),
            f"{labels.name} is {rare!r} here, and {usual!r} elsewhere. If they are one label, "
            f"correct the cell; if they are two, {mend}.",
        )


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


def _doubts(name: str, values: Sequence[Any], identifiers: bool) -> tuple[str, ...]:
    """Notes on a column's distinct values, which were kept as they are."""
    texts = sorted({value for value in values if isinstance(value, str)})
    mend = "drop its rows" if identifiers else "pass missing={!r}"
    notes = [
        f"{text!r} in column {name!r} was read as a label. If it means missing, "
        f"{mend.format(text)}."
        for text in sorted(numerals.NOT_AVAILABLE.intersection(texts))
    ]
    if identifiers:
        if pair := numerals.twins(texts, _unpadded):
            notes.append(f"{pair[0]!r} and {pair[1]!r} in column {name!r} were read as two labels.")
        if any(isinstance(value, float) and abs(value) >= 2**53 for value in values):
            notes.append(
                f"Column {name!r} holds floats so large that two labels may have been rounded to "
                "one. Store it as text or as integers."
            )
        return tuple(notes)
    words = [text for text in texts if numerals.is_word(text) or text in numerals.NOT_AVAILABLE]
    words = words or [text for text in texts if numerals.is_padded(text)]
    if words and 2 * len(words) < len(set(values)):
        notes.append(f"Column {name!r} was not read as numbers, because it holds {words[0]!r}.")
    return tuple(notes)


def _unpadded(text: str) -> object:
    """A spreadsheet turns the identifier 007 into 7."""
    return numerals.folded(text.lstrip("0") or text if text.isdecimal() else text)
