"""`read_table`: from a DataFrame, a file or several files to one `Table`.

`label_column` and `number_column` in `columns.py` give the values of its cells.
"""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory, read_unpacked
from bayes_irl.data.log import one_file
from bayes_irl.data.read import formats
from bayes_irl.data.read.cells import (
    ENCODINGS,
    Table,
    Wanted,
    from_frame,
    stack,
    with_encoding_note,
    with_value_labels,
    without_blank_rows,
)
from bayes_irl.data.read.delimited import decoded, read_delimited

FILE = "file"
"""The column that holds the name of each row's file."""

_BINARY = {
    **dict.fromkeys((".parquet", ".pq"), formats.read_parquet),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), formats.read_feather),
    **dict.fromkeys((".xlsx", ".xlsm"), formats.read_workbook),
}
_PACKED: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".rds", ".rdata", ".mat", ".pkl", ".pickle")
# How the formats start, for an open file, whose name may be absent or may no longer be true.
_SIGNATURES = {
    b"PAR1\x15": ".parquet", b"ARROW1\0": ".feather", b"PK\3\4": ".xlsx", b"<stata_dta>": ".dta",
    b"$FL2@": ".sav", b"$FL3@": ".zsav", b"HEADER RECORD*": ".xpt", b'{"': ".jsonl",
    b'[{"': ".json",
    b"\x1f\x8b": ".gz", b"BZh91AY": ".bz2", b"\xfd7zXZ": ".xz",
}  # fmt: skip
_UNREADABLE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)
_MEMORY_PER_BYTE = 6.0
_SMALLER = "Save the columns that you need as Parquet."


class Held(NamedTuple):
    """What an open file held: its bytes, or its text if it was opened as text."""

    name: str
    content: bytes | str


def is_table(source: Any) -> bool:
    """Whether this is one table, file or pattern of files."""
    kind = type(source)  # a table's columns may pass for attributes of the table itself
    arrow = hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "collect_schema")
    known = isinstance(source, pd.DataFrame | str | os.PathLike | Held) or _is_open(source)
    return known or (arrow and not hasattr(kind, "dtype") and not hasattr(kind, "type"))


def _is_open(source: Any) -> bool:
    return not isinstance(source, pd.DataFrame) and callable(getattr(source, "read", None))


def held(source: Any) -> Any:
    """The source in a form that can be read twice."""
    if not _is_open(source):
        several = np.iterable(source) and not (
            is_table(source) or isinstance(source, Mapping | bytes)
        )
        return [*map(held, source)] if several else source
    name = getattr(source, "name", None)
    name = Path(name).name if isinstance(name, str | os.PathLike) and name else "the open file"
    try:
        chunks = [source.read(1 << 24)]
        while chunks[-1]:
            check_memory(_MEMORY_PER_BYTE * sum(map(len, chunks)), name, _SMALLER)
            chunks.append(source.read(1 << 24))
    except InputError:
        raise
    except (*_UNREADABLE, ValueError) as error:
        raise InputError(
            f'Cannot read {name}: {error}. Give its path, or open it with "rb".'
        ) from error
    return Held(name, chunks[0][:0].join(chunks))


def matching_files(path: str | os.PathLike, folder: Path = Path()) -> list[Path]:
    """The files that a pattern such as data/*.csv matches, sorted. Any other path gives itself."""
    text = os.path.expanduser(os.fspath(path))
    if os.path.exists(folder / text) or not re.search(r"[*?]|\[(\[|\w-\w)", text):  # not g[1].csv
        return [folder / text]
    found = [folder / name for name in glob.glob(text, root_dir=folder, recursive=True)]
    found = [f for f in found if f.is_file() and not f.name.startswith("~$")]  # Excel's lock files
    if not found:
        raise InputError(f"No file matches {folder / text}. Check the path and the pattern.")
    return sorted(found, key=_natural_order)


def _natural_order(path: Path) -> list[tuple[int, str]]:
    """So that p2.csv comes before p10.csv."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [(int(piece) if i % 2 else 0, piece) for i, piece in enumerate(pieces)]


def read_table(source: Any, columns: Sequence[str] = (), **options: Any) -> Table:
    """Read a table, or a list, pattern or Parquet folder of them, whose header has `columns`.

    The `options` are the other fields of `Wanted`. The columns may include `FILE`.
    """
    wanted = Wanted(columns, **options)
    check_decimal(wanted.decimal)
    if named := FILE in (*columns, *(wanted.optional or ())):
        wanted = wanted._replace(
            columns=[name for name in columns if name != FILE],
            optional=None if wanted.optional is None else [*wanted.optional, FILE],
        )
    parts = _parts(held(source))
    tables = [_read(part, name, wanted) for name, part in parts.items()]
    tables = [table if table.typed else without_blank_rows(table, wanted) for table in tables]
    table = tables[0]
    if len(tables) > 1:
        more = "1 more file" if len(tables) == 2 else f"{len(tables) - 1:,} more files"
        empty = [f"{table.source} has no rows." for table in tables if not len(table)]
        table = stack([t for t in tables if len(t)] or tables, f"{table.source} and {more}", wanted)
        table = replace(table, notes=(*table.notes, *empty[:3]))
    if not len(table):
        raise InputError(f"{table.source} has no rows under its header.")
    if table.stored:
        table = with_value_labels(table, wanted)
    in_files = len(parts) > 1 or any(isinstance(part, Path | Held) for part in parts.values())
    table = _with_file_column(table) if named and in_files else table
    return replace(table, decimal=wanted.decimal)


def check_decimal(decimal: Any) -> None:
    if not isinstance(decimal, str | None) or decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}.')


def _with_file_column(table: Table) -> Table:
    if FILE in table.frame:
        note = f"{FILE!r} is the files' own column of that name, and not their names."
        return table if table.file is None else replace(table, notes=(*table.notes, note))
    names = one_file(table.source, len(table)) if table.file is None else table.file
    return replace(table, frame=table.frame.assign(**{FILE: names}), header=(*table.header, FILE))


def file_names(paths: Sequence[Path]) -> list[str]:
    """The name of each file, from below the folder that they all share."""
    shared = os.path.commonpath([os.path.abspath(path.parent) for path in paths] or ["."])
    return [Path(os.path.relpath(path, shared)).as_posix() for path in paths]


def _parts(source: Any) -> dict[str, Any]:
    """Each table under a name of its own."""
    parts: list[Any] = []
    for item in source if isinstance(source, list) and source else [source]:
        if not is_table(item):
            raise InputError(f"Expected a path or a DataFrame, not {type(item).__name__}.")
        if isinstance(item, str | os.PathLike):
            parts += [file for path in matching_files(item) for file in _files_in(path)]
        else:
            parts.append(item)
    names, named = iter(file_names([part for part in parts if isinstance(part, Path)])), {}
    for number, part in enumerate(parts):
        if isinstance(part, Path):
            name = next(names)
            if name in named:
                raise InputError(f"{part} is given twice. Drop one.")
        else:
            name = part.name if isinstance(part, Held) else type(part).__name__
            unnamed = name in named or not (isinstance(part, Held) and "." in name)
            name = f"{name} {number}" if unnamed and len(parts) > 1 else name
        named[name] = part
    return named


def _files_in(path: Path) -> list[Path]:
    """A Parquet folder's files, less the hidden ones and Spark's own. Any other path is itself."""
    pattern = "*" if _BINARY.get(path.suffix.lower()) is formats.read_parquet else "*.parquet"
    found = [
        file
        for file in (path.rglob(pattern) if path.is_dir() else ())
        if file.is_file() and not any(p[0] in "._" for p in file.relative_to(path).parts)
    ]
    return sorted(found, key=_natural_order) or [path]


def _is_parquet(path: Path) -> bool:
    """The files of a folder may have any name, such as part.2."""
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"


def _read(part: Any, name: str, wanted: Wanted) -> Table:
    try:
        if isinstance(part, Path):
            return _from_file(
                part, [".parquet"] if _is_parquet(part) else part.suffixes, name, wanted
            )
        if isinstance(part, Held):
            return _from_held(part, name, wanted)
    except _UNREADABLE as error:
        path, reason = part if isinstance(part, Path) else name, getattr(error, "strerror", None)
        raise InputError(
            f"Cannot read {path}: {reason or error}. Check the path and the file."
        ) from error
    refuse_encoding(wanted.encoding, name)
    if isinstance(part, pd.DataFrame):
        return from_frame(part, name, wanted)
    is_lazy = not hasattr(part, "__arrow_c_stream__")
    return formats.from_arrow(part.collect() if is_lazy else part, name, wanted)


def refuse_encoding(encoding: str | None, name: str) -> None:
    if encoding is not None:
        raise InputError(
            f"encoding= does not apply to {name}, whose text is settled. Leave it out."
        )


def _from_held(file: Held, name: str, wanted: Wanted) -> Table:
    raw = file.content
    if isinstance(raw, str):
        refuse_encoding(wanted.encoding, name)
        raw = raw.encode(errors="replace")
    suffixes = [suffix for suffix in Path(file.name).suffixes if suffix.lower() not in _PACKED]
    if suffixes[-1:] != [".zip"]:
        suffixes += [suffix for start, suffix in _SIGNATURES.items() if raw.startswith(start)]
    return _from_file(io.BytesIO(raw), suffixes, name, wanted)


def _from_file(file: Path | io.BytesIO, suffixes: list[str], name: str, wanted: Wanted) -> Table:
    suffix = suffixes[-1].lower() if suffixes else ""
    if suffix in _UNREAD:
        raise InputError(f"{name}: {suffix} files are not read. Save the table as xlsx or CSV.")
    size = file.stat().st_size if isinstance(file, Path) else len(file.getvalue())
    if suffix in _PACKED or suffix == ".zip":
        stream, inner = (
            (_PACKED[suffix](file), suffixes[:-1]) if suffix in _PACKED else _member(file, name)
        )
        with stream:
            file = io.BytesIO(read_unpacked(stream, name))
        return _from_file(file, inner, name, wanted)
    if suffix in _BINARY:
        refuse_encoding(wanted.encoding, name)
        return _BINARY[suffix](file, name, wanted)
    check_memory(_MEMORY_PER_BYTE * size, name, _SMALLER)
    if suffix in formats.STATISTICAL:
        return formats.read_statistical(file, suffix, name, wanted)
    read = formats.read_json if suffix in (".jsonl", ".ndjson", ".json") else read_delimited
    return _from_text(file, read, name, wanted)


def _from_text(
    file: Path | io.BytesIO, read: Callable[[str, str, Wanted], Table], name: str, wanted: Wanted
) -> Table:
    """An encoding that was only assumed is named in a note, or in the error that it may cause."""
    text = decoded(
        file.read_bytes() if isinstance(file, Path) else file.read(), name, wanted.encoding
    )
    warning = f"{name} is not UTF-8, and was read as Windows-1252"
    try:
        table = read(text.text, name, wanted)
    except InputError as error:
        if not text.assumed:
            raise
        raise InputError(f"{error} {warning}; if that is wrong, give {ENCODINGS}.") from None
    return with_encoding_note(table, warning) if text.assumed else table


def _member(file: Path | io.BytesIO, name: str) -> tuple[IO[bytes], list[str]]:
    """The one file in a zip archive, and its suffixes."""
    with zipfile.ZipFile(file) as archive:
        files = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
        try:
            (member,) = files
            return archive.open(member), Path(member.filename).suffixes
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"{name} does not hold just one file that can be opened. Unpack it, and give the "
                'files as a pattern such as "data/*.csv".'
            ) from error
