"""A table's cells, with the row numbers that the user sees, and how its columns are found."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from pandas.api.types import union_categoricals

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.log import row_name
from bayes_irl.data.numerals import tidy

HEAD_ROWS = 200
ENCODINGS = 'its encoding, such as encoding="cp1250" or "gbk"'

Rows = Sequence[Sequence[str]]


class Wanted(NamedTuple):
    """What to read: the `columns` that a table must have, and the only others (None for all).

    A column whose heading matches `clues` is read too, but is never the cause of an error or a
    note. For speed, a text file's `measures` come as numbers if all their cells are numbers, and
    its `identifiers` if all are integers. Each of the `pairs` of columns shares its value labels.
    """

    columns: Sequence[str] = ()
    optional: Sequence[str] | None = None
    decimal: str | None = None
    encoding: str | None = None
    clues: re.Pattern[str] | None = None
    measures: Sequence[str] = ()
    identifiers: Sequence[str] = ()
    pairs: Sequence[tuple[str, str]] = ()

    def asks_for(self, name: object) -> bool:
        return self.optional is None or name in self.optional or name in self.columns


def heading_key(name: object) -> str:
    return re.sub(r"[\s_.-]+", "_", tidy(str(name)).lstrip("# ")).casefold()


def places(header: Sequence[object], name: object) -> list[int]:
    """Where a column is. Case and spacing count only if some heading matches exactly."""
    exact = [i for i, heading in enumerate(header) if heading == name]
    return exact or [
        i for i, heading in enumerate(header) if heading_key(heading) == heading_key(name)
    ]


def choose_columns(header: Sequence[object], wanted: Wanted, source: str) -> dict[str, int]:
    """The position of each column to read, under the name that the user gave it."""
    columns, optional = wanted.columns, wanted.optional
    for name in columns:
        if not places(header, name):
            raise no_column(source, name, header)
    chosen = {}
    for name in [*columns, *(optional or ())]:
        found = places(header, name)
        if len(found) > 1:
            raise InputError(f"{source} has {len(found)} columns named {name!r}. Rename one.")
        if found:
            chosen[name] = found[0]
    for i, heading in enumerate(header):
        if heading == "" or i in chosen.values():
            continue
        if optional is None and str(heading) in chosen:
            raise InputError(f"{source} has several columns named {heading!r}. Rename one.")
        if optional is None or (wanted.clues and wanted.clues.search(heading_key(heading))):
            chosen.setdefault(str(heading), i)
    return dict(sorted(chosen.items(), key=lambda item: item[1]))


def no_column(source: str, name: object, header: Sequence[object]) -> InputError:
    """The error for a column that is not there."""
    named = [heading for heading in header if heading != ""]
    if not named:
        return InputError(f"{source} is empty. It needs a header line and rows under it.")
    return InputError(f"{source} has no column {name!r}. {suggest(name, named)}")


def find_header(readings: Sequence[Rows], columns: Sequence[str]) -> tuple[int, int]:
    """Which of several readings of a file (separators, sheets) has the header, and in which row.

    It is the first row that holds all the named columns, or else the one that holds most. With
    no name to go by, it is the first full row of the most regular reading.
    """
    wanted = {heading_key(name) for name in columns}
    matches = [
        (-len(wanted & set(map(heading_key, row))), sum(map(bool, row)) < 2, line, reading)
        for reading, rows in enumerate(readings)
        for line, row in enumerate(rows)
    ]
    if matches and min(matches)[0] < 0:
        *_, line, reading = min(matches)
        return reading, line
    reading = max(range(len(readings)), key=lambda i: _regularity(readings[i]))
    return reading, _first_full_row(readings[reading])


def _first_full_row(rows: Rows) -> int:
    filled = [sum(map(bool, row[1:])) for row in rows]  # an index column has no heading
    usual = Counter(n for n in filled if n).most_common(1)
    if not usual:
        return next((i for i, row in enumerate(rows) if any(row)), 0)
    line = next(i for i, n in enumerate(filled) if n >= usual[0][0])
    return line - (line > 0 and has_row_names(rows[line - 1], rows[line:]))


def _regularity(rows: Rows) -> int:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0)


def has_row_names(header: Sequence[str], rows: Rows) -> bool:
    """Whether each row starts with a number of its own that has no heading, as R's rows do."""
    rows = [row for row in rows if any(row)]
    return (
        all(len(row) == len(header) + 1 and row[0].isdecimal() for row in rows)
        and any(row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )


@dataclass(frozen=True, eq=False)
class Table:
    """Cells, and where they came from.

    `rows` numbers the rows as an editor or spreadsheet does (from 0 for a DataFrame or a binary
    file), and `file` names each row's file if there are several. `header` lists all the source's
    columns, read or not. A `typed` source keeps its own types; in the others every cell is text,
    "" when empty, but for the columns that were `Wanted` as numbers. `decimal` is the mark that
    the user declared, if any. `stored` gives, for each column with value labels, the code that
    the file holds for each label.
    """

    frame: pd.DataFrame
    rows: Int[np.ndarray, " row"]
    source: str
    header: tuple[object, ...]
    typed: bool = True
    separator: str = ""
    decimal: str | None = None
    notes: tuple[str, ...] = ()
    file: pd.Categorical | None = None
    stored: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, at: Int[np.ndarray, " kept"]) -> "Table":
        file = None if self.file is None else self.file[at]
        frame = self.frame.iloc[at].reset_index(drop=True)
        return replace(self, frame=frame, rows=self.rows[at], file=file)

    def only(self, kept: Bool[np.ndarray, " row"]) -> "Table":
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def row_name(self, position: Any) -> str:
        return row_name(self.rows, self.file, position)

    def error(self, position: int | np.integer, message: str) -> InputError:
        """An error about the row at this position."""
        return InputError(f"{self.source}, {self.row_name(position)}: {message}")

    def categories(self, name: str, *, ordered: bool = False) -> list[Any]:
        """A categorical column's categories; none for any other, or if they must be `ordered`."""
        dtype = self.frame[name].dtype
        own = self.typed and isinstance(dtype, pd.CategoricalDtype)
        return dtype.categories.tolist() if own and (dtype.ordered or not ordered) else []


def from_frame(frame: pd.DataFrame, name: str, wanted: Wanted) -> Table:
    """Named levels of the index count as columns."""
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    if levels:
        frame = frame.reset_index(levels)
    header = tuple(frame.columns)
    chosen = choose_columns(header, wanted, name)
    cells = frame.iloc[:, list(chosen.values())].set_axis(list(chosen), axis=1)
    return Table(cells.reset_index(drop=True), np.arange(len(frame)), name, header)


def holds_numbers(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf"


def beyond_ascii(table: Table) -> list[str]:
    """The cells, value labels and headings that show how the text was decoded."""
    cells = [cells.unique() for _, cells in table.frame.items() if not holds_numbers(cells)]
    texts = (str(x) for part in (*cells, *table.stored.values(), table.frame) for x in part)
    return [text for text in texts if not text.isascii()]


def with_encoding_note(table: Table, warning: str) -> Table:
    if not (texts := beyond_ascii(table)):
        return table
    note = f"{warning}, which gives {texts[0]!r}. If that is garbled, give {ENCODINGS}."
    return replace(table, notes=(*table.notes, note))


def without_blank_rows(table: Table, wanted: Wanted) -> Table:
    """Drop empty rows, and repeats of the header, which files get when they are joined."""
    blank = np.ones(len(table), bool)
    names = list(filter(wanted.asks_for, table.frame))
    heading = np.full(len(table), len(names) > 1)
    for name, cells in table.frame[names].items():
        blank &= np.asarray(cells.isna() if holds_numbers(cells) else cells == "")
        heading &= np.asarray(cells == table.header[places(table.header, name)[0]])
    return table.only(~(blank | heading))


def stack(tables: Sequence[Table], source: str, wanted: Wanted) -> Table:
    """The rows of several files, each of which must have the columns that any of them has."""
    first, names = tables[0], list(dict.fromkeys(name for t in tables for name in t.frame))
    for table in tables:
        if table.typed != first.typed:
            raise InputError(
                f"Only one of {first.source} and {table.source} stores the types of its columns, "
                "so their labels may not match. Save all the files in one format."
            )
        for name in list(names):
            if name in table.frame and table.stored.get(name) == first.stored.get(name):
                continue
            if not wanted.asks_for(name):
                names.remove(name)
            elif name in table.frame:
                raise _other_labels(source, name)
            else:
                raise no_column(table.source, name, table.header)
    columns = {name: _stacked(tables, name, source) for name in names}
    codes = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    notes = [note for table in tables for note in table.notes]
    if len(notes) > 2:
        notes[2:] = [f"{len(notes) - 2:,} more such notes are about the other files."]
    return replace(
        first,
        frame=pd.DataFrame(columns),
        rows=np.concatenate([table.rows for table in tables]),
        source=source,
        separator=";" if any(table.separator == ";" for table in tables) else first.separator,
        notes=tuple(notes),
        file=pd.Categorical.from_codes(codes, [table.source for table in tables]),
    )


def _stacked(tables: Sequence[Table], name: str, source: str) -> Any:
    parts = [table.frame[name] for table in tables]
    if not tables[0].typed:
        if all(map(holds_numbers, parts)):
            return pd.concat(parts, ignore_index=True)
        parts = [part.astype(str) if part.dtype.kind == "i" else part for part in parts]
    if all(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
        try:
            return union_categoricals(parts)
        except TypeError as error:
            raise _other_labels(source, name) from error
    alike = len({part.dtype for part in parts}) == 1  # or large integers would become floats
    return pd.concat([part if alike else part.astype(object) for part in parts], ignore_index=True)


def _other_labels(source: str, name: str) -> InputError:
    return InputError(
        f"{source}: the categories or value labels of {name!r} differ between the files. Give "
        "them the same ones, in the same order."
    )


def with_value_labels(table: Table, wanted: Wanted) -> Table:
    """The `stored` labels in place of their codes, in the codes' order.

    Numbers of which only some have a label are measurements, and stay numbers.
    """
    columns, stored, notes = dict(table.frame.items()), dict(table.stored), list(table.notes)
    for name in [name for name in table.frame if name in table.stored]:
        names = next((pair for pair in wanted.pairs if name in pair), (name,))
        codes = {label: code for n in names for label, code in table.stored.get(n, {}).items()}
        labels = {code: label for label, code in reversed(codes.items())}
        seen = set(pd.concat([table.frame[n] for n in names]).dropna().unique()) - {""}
        order = sorted(labels, key=lambda code: (isinstance(code, str), code))
        kind = pd.CategoricalDtype([labels[code] for code in order], ordered=True)
        for n in names:
            cells, stored[n] = table.frame[n], codes
            if seen <= labels.keys():
                columns[n] = cells.map(labels).astype(kind)
            elif not holds_numbers(cells):
                columns[n] = cells.map(labels).astype(object).fillna(cells)
        used = [code for code in order if code in seen]
        if used and holds_numbers(columns[name]) and wanted.asks_for(name):
            notes.append(
                f"Column {name!r} was read as numbers, as only some have a label. If "
                f"{used[-1]:g} ({labels[used[-1]]!r}) means missing, list it in missing=."
            )
    return replace(table, frame=pd.DataFrame(columns), stored=stored, notes=tuple(notes))
