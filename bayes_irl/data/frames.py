"""A table's cells, with the row numbers that the user sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from pandas.api.types import union_categoricals

from bayes_irl._util.errors import InputError
from bayes_irl.data.headers import Wanted, choose_columns, no_column, places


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


def row_name(rows: Int[np.ndarray, " row"], file: pd.Categorical | None, position: Any) -> str:
    """Such as "row 12", or "row 12 of p01.csv" if there are several files."""
    return f"row {rows[position]}" + ("" if file is None else f" of {file[position]}")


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


def without_blank_rows(table: Table) -> Table:
    """Drop empty rows, and repeats of the header, which files get when they are joined."""
    blank = np.ones(len(table), bool)
    heading = np.full(len(table), table.frame.shape[1] > 1)
    for name, cells in table.frame.items():
        blank &= np.asarray(cells.isna() if holds_numbers(cells) else cells == "")
        heading &= np.asarray(cells == table.header[places(table.header, name)[0]])
    drop = blank | heading
    return table.take(np.flatnonzero(~drop)) if drop.any() else table


def stack(tables: Sequence[Table], source: str) -> Table:
    """The rows of several files, each of which must have the columns that any of them has."""
    first, names = tables[0], list(dict.fromkeys(name for t in tables for name in t.frame))
    for table in tables:
        if table.typed != first.typed:
            raise InputError(
                f"Only one of {first.source} and {table.source} stores the types of its columns, "
                "so their labels may not match. Save all the files in one format."
            )
        for name in (name for name in names if name not in table.frame):
            raise no_column(table.source, name, table.header)
    columns = {name: _stacked(tables, name, source) for name in names}
    codes = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    notes = [note for table in tables for note in table.notes]
    more = [f"{len(notes) - 2:,} more such notes are about the other files."] * (len(notes) > 2)
    return replace(
        first,
        frame=pd.DataFrame(columns),
        rows=np.concatenate([table.rows for table in tables]),
        source=source,
        separator=";" if any(table.separator == ";" for table in tables) else first.separator,
        notes=(*notes[:2], *more),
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
            raise InputError(
                f"{source}: the categories or value labels of {parts[0].name!r} differ between the "
                "files. Give them the same ones, in the same order."
            ) from error
    alike = len({part.dtype for part in parts}) == 1  # or large integers would become floats
    return pd.concat([part if alike else part.astype(object) for part in parts], ignore_index=True)
