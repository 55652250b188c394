"""Tables from files and DataFrames, with the row numbers that the user sees.

`read_table` gives the cells; `label_column` and `number_column` in `columns.py` give their values.
"""

import bz2
import gzip
import io
import json
import lzma
import os
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Int

from bayes_irl._util.errors import InputError, require
from bayes_irl.data import delimited

_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}


@dataclass(frozen=True, eq=False)
class Table:
    """Cells, and where they came from.

    `rows` numbers the rows as an editor or spreadsheet does (from 0 for a DataFrame or Parquet
    file). `header` lists all the source's columns, read or not. A `typed` source keeps its own
    types; in the others every cell is text, "" when empty. `decimal` is the mark that the user
    declared, if any.
    """

    frame: pd.DataFrame
    rows: Int[np.ndarray, " row"]
    source: str
    header: tuple[object, ...]
    typed: bool = True
    separator: str = ""
    decimal: str | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Int[np.ndarray, " kept"]) -> "Table":
        return replace(self, frame=self.frame.iloc[positions], rows=self.rows[positions])

    def error(self, position: int | np.integer, message: str) -> InputError:
        """An error about the row at this position."""
        return InputError(f"{self.source}, row {self.rows[position]}: {message}")


def read_table(
    source: str | os.PathLike | pd.DataFrame,
    columns: Sequence[str] = (),
    *,
    optional: Sequence[str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read a DataFrame or a CSV, TSV, xlsx, Parquet or JSON Lines file whose header has `columns`.

    All columns are read, unless `optional` lists the only others that are wanted.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}.')
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source, "DataFrame", columns, optional)
    elif isinstance(source, str | os.PathLike):
        table = _from_file(Path(source).expanduser(), columns, optional, encoding)
    else:
        raise InputError(f"Expected a path or a DataFrame, not {type(source).__name__}.")
    if not table.typed:
        table = _without_blank_rows(table)
    if not len(table):
        raise InputError(f"{table.source} has no rows under its header.")
    return replace(table, decimal=decimal)


def _from_file(
    path: Path, columns: Sequence[str], optional: Sequence[str] | None, encoding: str | None
) -> Table:
    name, suffix = path.name, path.suffix.lower()
    if suffix in (".parquet", ".pq") and path.exists():
        return _from_parquet(path, columns, optional)
    if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".zip"):
        raise InputError(f"{name}: {suffix} files are not read. Save the table as xlsx or CSV.")
    try:
        raw = path.read_bytes()
        if suffix in _DECOMPRESS:
            raw, suffix = _DECOMPRESS[suffix](raw), Path(path.stem).suffix.lower()
    except (OSError, EOFError, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}. Check the path and the file.") from error
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(raw, name, columns, optional)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _from_json_lines(delimited.decode(raw, name, encoding), name, columns, optional)
    frame, rows, header, separator = delimited.read_delimited(
        delimited.decode(raw, name, encoding), name, columns, optional
    )
    return Table(frame, rows, name, tuple(header), typed=False, separator=separator)


def _from_frame(
    frame: pd.DataFrame, name: str, columns: Sequence[str], optional: Sequence[str] | None
) -> Table:
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    if levels:
        frame = frame.reset_index(levels)
    header = tuple(frame.columns)
    chosen = delimited.choose_columns(header, columns, optional, name)
    cells = frame.iloc[:, list(chosen.values())].set_axis(list(chosen), axis=1)
    return Table(cells.reset_index(drop=True), np.arange(len(frame)), name, header)


def _from_parquet(path: Path, columns: Sequence[str], optional: Sequence[str] | None) -> Table:
    arrow = require("pyarrow", "parquet")
    try:
        frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except (OSError, arrow.ArrowException) as error:
        raise InputError(f"{path.name} cannot be read as Parquet: {error}") from error
    return _from_frame(frame, path.name, columns, optional)


def _from_json_lines(
    text: str, name: str, columns: Sequence[str], optional: Sequence[str] | None
) -> Table:
    records, rows = [], []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not delimited.tidy(line):
            continue
        try:
            record = json.loads(delimited.tidy(line))
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{name}, row {number}: this is not one whole JSON object. Write one per line, as "
                'DataFrame.to_json(orient="records", lines=True) does.'
            )
        records.append(
            {k: delimited.tidy(v) if isinstance(v, str) else v for k, v in record.items()}
        )
        rows.append(number)
    table = _from_frame(pd.DataFrame(records, dtype=object), name, columns, optional)
    return replace(table, rows=np.array(rows, int))


def _from_workbook(
    raw: bytes, name: str, columns: Sequence[str], optional: Sequence[str] | None
) -> Table:
    """The one sheet that has the columns; the first full one when no column is named."""
    require("openpyxl", "excel")
    try:
        book = pd.read_excel(
            io.BytesIO(raw), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{name} cannot be read as a workbook. Save it again as xlsx.") from error
    sheets = {title: sheet.map(_cell_text) for title, sheet in book.items() if sheet.size}
    if not sheets:
        raise delimited.no_column(name, "", [])
    heads = [sheet.head(delimited.HEAD_ROWS).to_numpy().tolist() for sheet in sheets.values()]
    holders = [
        title
        for title, head in zip(sheets, heads, strict=True)
        if columns and any(all(delimited.places(row, c) for c in columns) for row in head)
    ]
    if len(holders) > 1:
        raise InputError(
            f"{name}: sheets {holders[0]!r} and {holders[1]!r} both have these columns. "
            "Put the rows on one sheet, or save the sheet you mean by itself."
        )
    which, line = delimited.find_header(heads, columns)
    body = list(sheets.values())[which].iloc[line + 1 :].set_axis(heads[which][line], axis=1)
    table = _from_frame(body, name, columns, optional)
    return replace(table, rows=table.rows + line + 2, typed=False)


def _cell_text(cell: object) -> str:
    return "#N/A" if pd.isna(cell) else delimited.tidy(str(cell))


def _without_blank_rows(table: Table) -> Table:
    """Drop empty rows, and repeats of the header, which files get when they are joined."""
    blank = np.ones(len(table), bool)
    heading = np.full(len(table), table.frame.shape[1] > 1)
    for name, cells in table.frame.items():
        blank &= np.asarray(cells == "")
        heading &= np.asarray(cells == table.header[delimited.places(table.header, name)[0]])
    drop = blank | heading
    return table.take(np.flatnonzero(~drop)) if drop.any() else table
