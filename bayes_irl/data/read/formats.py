"""Tables in formats other than CSV. pandas, pyarrow and pyreadstat do the reading."""

import io
import json
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl._util.errors import InputError, require
from bayes_irl._util.limits import check_memory
from bayes_irl.data.frames import Table, from_frame
from bayes_irl.data.headers import (
    HEAD_ROWS,
    Wanted,
    choose_columns,
    find_header,
    no_column,
    places,
    tidy,
)

STATISTICAL = {
    ".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por",
    ".sas7bdat": "read_sas7bdat", ".xpt": "read_xport",
}  # fmt: skip
"""The reader in pyreadstat for each of Stata's, SPSS's and SAS's suffixes."""
FEWER_ROWS = "Read fewer rows at a time."
_BYTES_PER_CELL = 20


def read_json(text: str, name: str, wanted: Wanted) -> Table:
    """One object on each line, or one array of objects, whose rows are numbered from 0."""
    if text.lstrip().startswith("["):
        return _from_records(_json_array(text, name), name, wanted)
    records, rows = [], []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not tidy(line):
            continue
        try:
            record = json.loads(tidy(line))
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{name}, row {number}: this is not one whole JSON object. Write one per line, as "
                'DataFrame.to_json(orient="records", lines=True) does.'
            )
        records.append(record)
        rows.append(number)
    return replace(_from_records(records, name, wanted), rows=np.array(rows, int))


def _json_array(text: str, name: str) -> list[dict]:
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not JSON: {error}.") from error
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f'{name} must hold an object for each row, as in {{"state": 0}}.')
    return records


def _from_records(records: list[dict], name: str, wanted: Wanted) -> Table:
    rows = [{k: tidy(v) if isinstance(v, str) else v for k, v in row.items()} for row in records]
    return from_frame(pd.DataFrame(rows, dtype=object), name, wanted)


def read_workbook(file: Path | io.BytesIO, name: str, wanted: Wanted) -> Table:
    """The one sheet that has the columns; the first full one when no column is named."""
    require("openpyxl", "excel")
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(part.file_size for part in archive.infolist())
        check_memory(6.0 * size, name, "Save the sheet as CSV.")
        book = pd.read_excel(
            file, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{name} cannot be read as a workbook. Save it again as xlsx.") from error
    sheets = {title: sheet.map(_cell_text) for title, sheet in book.items() if sheet.size}
    if not sheets:
        raise no_column(name, "", [])
    heads = [sheet.head(HEAD_ROWS).to_numpy().tolist() for sheet in sheets.values()]
    holders = [
        title
        for title, head in zip(sheets, heads, strict=True)
        if wanted.columns and any(all(places(row, c) for c in wanted.columns) for row in head)
    ]
    if len(holders) > 1:
        raise InputError(
            f"{name}: sheets {holders[0]!r} and {holders[1]!r} both have these columns. "
            "Put the rows on one sheet, or save the sheet you mean by itself."
        )
    which, line = find_header(heads, wanted.columns)
    body = list(sheets.values())[which].iloc[line + 1 :].set_axis(heads[which][line], axis=1)
    table = from_frame(body, name, wanted)
    return replace(table, rows=table.rows + line + 2, typed=False)


def _cell_text(cell: object) -> str:
    return "#N/A" if pd.isna(cell) else tidy(str(cell))


def read_parquet(file: Path | io.BytesIO, name: str, wanted: Wanted) -> Table:
    """A file or a folder. Only the wanted columns are read."""
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    try:
        data = parquet.ParquetDataset(file)
        header = data.schema.names
        asked = Wanted((), None if wanted.optional is None else [*wanted.columns, *wanted.optional])
        columns = [header[i] for i in sorted(set(choose_columns(header, asked, name).values()))]
        _check_cells(sum(part.metadata.num_rows for part in data.fragments), len(columns), name)
        frame = pd.read_parquet(file, columns=columns, dtype_backend="numpy_nullable")
        arrow.default_memory_pool().release_unused()  # or Arrow keeps as much again for itself
    except (OSError, arrow.ArrowException) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from error
    unread = [heading for heading in header if heading not in (*frame, *frame.index.names)]
    for absent in (c for c in wanted.columns if not places([*header, *frame.index.names], c)):
        raise no_column(name, absent, header)
    table = from_frame(_sort_dictionaries(frame), name, wanted)
    return replace(table, header=(*table.header, *unread))


def read_feather(file: Path | io.BytesIO, name: str, wanted: Wanted) -> Table:
    arrow, dataset = require("pyarrow", "parquet"), require("pyarrow.dataset", "parquet")
    try:
        packed = str(file) if isinstance(file, Path) else arrow.py_buffer(file.getvalue())
        part = dataset.IpcFileFormat().make_fragment(arrow.input_stream(packed, compression=None))
        _check_cells(part.count_rows(), len(part.physical_schema), name)
        frame = pd.read_feather(file, dtype_backend="numpy_nullable")
    except (OSError, arrow.ArrowException) as error:
        raise InputError(f"{name} cannot be read as Feather: {error}") from error
    return from_frame(_sort_dictionaries(frame), name, wanted)


def _check_cells(rows: int, columns: int, name: str) -> None:
    check_memory(_BYTES_PER_CELL * rows * columns, f"{name}, of {rows:,} rows,", FEWER_ROWS)


def from_arrow(source: Any, name: str, wanted: Wanted) -> Table:
    """Any table with Arrow's interface, such as those of pyarrow, polars and DuckDB."""
    arrow = require("pyarrow", "parquet")

    def exact(kind: Any) -> pd.ArrowDtype | None:  # integers with blanks would become floats
        return pd.ArrowDtype(kind) if arrow.types.is_integer(kind) else None

    try:
        frame = arrow.table(source).to_pandas(types_mapper=exact)
    except arrow.ArrowException as error:
        raise InputError(f"This {type(source).__name__} is not a table: {error}") from error
    return from_frame(_sort_dictionaries(frame), name, wanted)


def _sort_dictionaries(frame: pd.DataFrame) -> pd.DataFrame:
    """Arrow lists unordered categories as they first appear, so the rows' order would count."""
    for i, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
            frame.isetitem(i, frame.iloc[:, i].cat.reorder_categories(sorted(dtype.categories)))
    return frame


def read_statistical(
    file: Path | io.BytesIO, suffix: str, name: str, wanted: Wanted, encoding: str | None
) -> Table:
    """A file of Stata, SPSS or SAS, with its value labels in place of its codes."""
    readstat = require("pyreadstat", "stats")
    options = {} if encoding is None else {"encoding": encoding}
    try:
        frame, meta = getattr(readstat, STATISTICAL[suffix])(file, **options)
        label_sets = meta.value_labels
        if suffix == ".sas7bdat" and isinstance(file, Path):  # SAS keeps them in a catalogue
            beside = (file.with_suffix(".sas7bcat"), file.with_name("formats.sas7bcat"))
            for catalogue in [path for path in beside if path.exists()][:1]:
                label_sets = readstat.read_sas7bcat(catalogue, **options)[1].value_labels
    except (readstat.ReadstatError, readstat.PyreadstatError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} cannot be read as a {suffix} file: {error}. Check the file, and encoding=."
        ) from error
    table = from_frame(frame, name, wanted)
    columns, stored = dict(table.frame.items()), {}
    for column, cells in table.frame.items():
        heading = table.header[places(table.header, column)[0]]
        if labels := label_sets.get(meta.variable_to_label.get(heading)):
            columns[column], stored[column] = _labelled(cells, labels)
        elif meta.readstat_variable_types[heading] == "float" and cells.dtype == float:
            columns[column] = cells.astype(np.float32)
    return replace(table, frame=pd.DataFrame(columns), stored=stored)


def _labelled(cells: pd.Series, labels: dict[Any, str]) -> tuple[pd.Series, dict[str, Any]]:
    """The cells under their labels, and each label's code. Two codes never become one label."""
    codes = sorted(labels, key=lambda code: (isinstance(code, str), code))
    texts = {code: tidy(labels[code]) for code in codes if tidy(labels[code])}
    uses = Counter(texts.values())
    texts = {
        code: text if uses[text] == 1 else f"{text} ({str(code).removesuffix('.0')})"
        for code, text in texts.items()
    }
    named = cells.map(texts)
    if (named.notna() | cells.isna() | (cells == "")).all():
        named = named.astype(pd.CategoricalDtype(list(texts.values()), ordered=True))
    else:
        named = named.astype(object).where(named.notna(), cells)
    return named, {text: code for code, text in texts.items()}
