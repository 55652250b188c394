"""Tables in formats other than CSV. pandas, pyarrow and pyreadstat do the reading."""

import codecs
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from bayes_irl._util.errors import InputError, require
from bayes_irl._util.limits import check_memory
from bayes_irl.data.numerals import as_number, tidy
from bayes_irl.data.read.cells import (
    HEAD_ROWS,
    Table,
    Wanted,
    beyond_ascii,
    choose_columns,
    find_header,
    from_frame,
    no_column,
    places,
    with_encoding_note,
)
from bayes_irl.data.read.delimited import decoded

STATISTICAL = {
    ".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por",
    ".sas7bdat": "read_sas7bdat", ".xpt": "read_xport",
}  # fmt: skip
"""The reader in pyreadstat for each of Stata's, SPSS's and SAS's suffixes."""
FEWER_ROWS = "Read fewer rows at a time."
_BYTES_PER_CELL = 20
_FAULTS = (TypeError, ValueError, LookupError)
_UNICODE_STATA = re.compile(rb"<stata_dta><header><release>(?!117)")
_DATE_FORMAT = re.compile(r"%-?t?d|[AEJS]?DATE\d*\.?$|DDMMYY|MMDDYY|YYMMDD|MONYY|MOYR|QYR")
_DATETIME_FORMAT = re.compile(r"%-?t[cC](?![Hh]{2})|DATETIME|YMDHMS|[BE]8601DT")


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
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl raises whatever its parser meets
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
    """Only the wanted columns are read. A folder such as year=2024 above the file gives one."""
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    try:
        metadata = parquet.read_metadata(file)
        header = metadata.schema.to_arrow_schema().names
        optional = None if wanted.optional is None else [*wanted.columns, *wanted.optional]
        asked = wanted._replace(columns=(), optional=optional)
        columns = [header[i] for i in sorted(set(choose_columns(header, asked, name).values()))]
        _check_cells(metadata.num_rows, len(columns), name)
        frame = pd.read_parquet(
            file, columns=columns, dtype_backend="numpy_nullable", partitioning=None
        )
        arrow.default_memory_pool().release_unused()  # or Arrow keeps as much again for itself
    except (OSError, arrow.ArrowException) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from error
    for folder in file.parts[:-1] if isinstance(file, Path) else ():
        key, is_partition, value = map(unquote, folder.partition("="))
        if is_partition and key not in header:
            header.append(key)
            frame[key] = None if value == "__HIVE_DEFAULT_PARTITION__" else as_number(value)
    for column in wanted.columns:
        if not places([*header, *frame.index.names], column):
            raise no_column(name, column, header)
    unread = [heading for heading in header if heading not in (*frame, *frame.index.names)]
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


def read_statistical(file: Path | io.BytesIO, suffix: str, name: str, wanted: Wanted) -> Table:
    """A file of Stata, SPSS or SAS. Its value labels go to `Table.stored`."""
    readstat = require("pyreadstat", "stats")
    raw = file.read_bytes() if isinstance(file, Path) else file.getvalue()

    def read(encoding: str | None) -> Table:
        options = {}
        if encoding is not None:  # under the name that iconv knows
            options["encoding"] = codecs.lookup(encoding).name.replace("_", "-")
        reader = getattr(readstat, STATISTICAL[suffix])
        frame, meta = _statistical_cells(partial(reader, **options), raw, name, wanted)
        label_sets = meta.value_labels
        if suffix == ".sas7bdat" and isinstance(file, Path):  # SAS keeps them in a catalogue
            beside = (file.with_suffix(".sas7bcat"), file.with_name("formats.sas7bcat"))
            if catalogue := next(filter(Path.exists, beside), None):
                label_sets = readstat.read_sas7bcat(catalogue, **options)[1].value_labels
        table, stored = from_frame(frame, name, wanted), {}
        for column, cells in table.frame.items():
            heading = table.header[places(table.header, column)[0]]
            if labels := label_sets.get(meta.variable_to_label.get(heading)):
                stored[column] = _codes_by_label(labels)
            if meta.readstat_variable_types[heading] == "float" and cells.dtype == float:
                table.frame[column] = cells.astype(np.float32)
        return replace(table, header=tuple(meta.column_names), stored=stored)

    try:
        is_old_stata = suffix == ".dta" and not _UNICODE_STATA.match(raw)
        if wanted.encoding is not None or not (is_old_stata or suffix == ".xpt"):
            return read(wanted.encoding)
        # These files name no encoding. Latin-1 keeps every byte, where UTF-8 would drop bad ones.
        texts = beyond_ascii(table := read("latin-1"))
        if not texts:
            return table
        assumed = decoded("\n".join(texts).encode("latin-1", "replace"), name).assumed
        encoding = "Windows-1252" if assumed else "UTF-8"
        return with_encoding_note(
            read(encoding), f"{name} names no encoding, and was read as {encoding}"
        )
    except InputError:
        raise
    except (readstat.ReadstatError, readstat.PyreadstatError, *_FAULTS) as error:
        raise InputError(
            f"{name} cannot be read as a {suffix} file: {error}. Check the file, and encoding=."
        ) from error


def _statistical_cells(
    reader: Callable[..., Any], raw: bytes, name: str, wanted: Wanted
) -> tuple[pd.DataFrame, Any]:
    """The wanted columns, with dates as dates whatever their display format, and the metadata."""
    _, meta = reader(io.BytesIO(raw), metadataonly=True)
    header, formats = meta.column_names, [*filter(None, meta.original_variable_types.values())]
    chosen = {header[i]: key for key, i in choose_columns(header, wanted, name).items()}

    def read(columns: list[str], **options: Any) -> pd.DataFrame:
        return reader(
            io.BytesIO(raw),
            usecols=columns,
            extra_date_formats=list(filter(_DATE_FORMAT.match, formats)),
            extra_datetime_formats=list(filter(_DATETIME_FORMAT.match, formats)),
            **options,
        )[0]

    try:
        return read(list(chosen)), meta
    except OverflowError:
        frame = read(list(chosen), disable_datetime_conversion=True)
    for heading, key in chosen.items():
        try:
            frame[heading] = read([heading])[heading]
        except OverflowError:
            if key in (*wanted.columns, *(wanted.optional or ())):
                raise InputError(
                    f"{name}: {heading} holds a date outside the years 1 to 9999. Correct it, or "
                    "make it missing."
                ) from None
    return frame, meta


def _codes_by_label(labels: dict[Any, str]) -> dict[str, Any]:
    """Two codes never become one label."""
    texts = {code: tidy(text) for code, text in labels.items() if tidy(text)}
    uses = Counter(texts.values())
    return {
        text if uses[text] == 1 else f"{text} ({str(code).removesuffix('.0')})": code
        for code, text in texts.items()
    }
