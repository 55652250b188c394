"""CSV and TSV files, and finding the header among a file's first rows."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit
from jaxtyping import Int

from bayes_irl._util.errors import InputError, suggest

HEAD_ROWS = 200
_SEPARATORS = (",", ";", "\t", "|", " ")
_SPARE = 3  # cells read past the header's width, to catch rows that are too long
_CHUNK_ROWS = 250_000

Rows = Sequence[Sequence[str]]


def decode(raw: bytes, source: str, encoding: str | None = None) -> str:
    """A file's text."""
    if encoding is not None:
        try:
            return raw.decode(encoding)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{source} cannot be read with encoding={encoding!r}: {error}."
            ) from error
    return UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def tidy(cell: str) -> str:
    """A cell without padding, and with one spelling of each accent."""
    return unicodedata.normalize("NFC", cell.strip().strip("\ufeff\u200b\x1a"))


def _key(name: object) -> str:
    return re.sub(r"[\s_.-]+", "_", tidy(str(name)).lstrip("# ")).casefold()


def places(header: Sequence[object], name: object) -> list[int]:
    """Where a column is. Case and spacing count only if some heading matches exactly."""
    exact = [i for i, heading in enumerate(header) if heading == name]
    return exact or [i for i, heading in enumerate(header) if _key(heading) == _key(name)]


def choose_columns(
    header: Sequence[object], columns: Sequence[str], optional: Sequence[str] | None, source: str
) -> dict[str, int]:
    """The position of each column to read, under the name that the user gave it."""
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
    if optional is not None:
        return chosen
    for i, heading in enumerate(header):
        if heading != "" and i not in chosen.values():
            if str(heading) in chosen:
                raise InputError(f"{source} has several columns named {heading!r}. Rename one.")
            chosen[str(heading)] = i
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
    wanted = {_key(name) for name in columns}
    matches = [
        (-len(wanted & set(map(_key, row))), sum(map(bool, row)) < 2, line, reading)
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
    return line - (line > 0 and _has_row_names(rows[line - 1], rows[line:]))


def _regularity(rows: Rows) -> int:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0)


def _records(text: str, separator: str, strict: bool = False) -> Iterator[tuple[list[str], int]]:
    """Each record, with the number of the line on which it ends."""
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    return ((row, reader.line_num) for row in reader)


def _head(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    rows, ends = [], []
    try:
        for row, end in itertools.islice(_records(text[:2_000_000], separator), HEAD_ROWS):
            rows.append([tidy(cell) for cell in row])
            ends.append(end)
    except csv.Error:  # under the wrong separator, a quote can swallow the file
        pass
    return rows, ends


def _has_row_names(header: Sequence[str], rows: Rows) -> bool:
    """R's `write.table` numbers the rows, and gives those numbers no heading."""
    rows = [row for row in rows if any(row)]
    return (
        all(len(row) == len(header) + 1 and row[0].isdecimal() for row in rows)
        and any(row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )


def read_delimited(
    text: str, source: str, columns: Sequence[str], optional: Sequence[str] | None
) -> tuple[pd.DataFrame, Int[np.ndarray, " row"], list[str], str]:
    """The chosen columns as text, each row's line number, the header and the separator."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{source}, row {line}: there is a NUL character, so the file is damaged or is not "
            "text. Save it as CSV UTF-8."
        )
    heads = [_head(text, separator) for separator in _SEPARATORS]
    reading, line = find_header([rows for rows, _ in heads], columns)
    separator, (head, ends) = _SEPARATORS[reading], heads[reading]
    if not any(map(any, head)):
        raise no_column(source, "", [])
    header, above = head[line], ends[line]
    quoted = text[:2_000_000].split("\n", above)[above - 1].startswith('"')
    if (quoted or separator != ",") and _has_row_names(header, head[line + 1 :]):
        header = ["", *header]
    chosen = choose_columns(header, columns, optional, source)

    start = 0
    for _ in range(above):
        start = text.find("\n", start) + 1 or len(text)
    body = text[start:].encode()
    del text
    spare = range(len(header), len(header) + _SPARE)
    try:
        cells = _read_cells(body, separator, sorted({*chosen.values(), *spare}))
    except pd.errors.ParserError as error:
        _line_numbers(body, separator, above, source)
        raise InputError(f"{source} cannot be read as a table: {error}") from error
    rows = above + 1 + np.arange(len(cells[spare[0]]))
    if len(rows) != body.count(b"\n") + (body[-1:] not in (b"", b"\n")):
        rows = _line_numbers(body, separator, above, source)
    if separator == " ":
        _refuse_short_rows(body, len(header), above, source)
    too_long = np.logical_or.reduce([cells[i] != "" for i in spare])
    if too_long.any():
        raise InputError(
            f"{source}, row {rows[too_long][0]}: there are more cells than the header's "
            f"{len(header)}. Put quotes round a cell that holds {separator!r}, or name the column."
        )
    return pd.DataFrame({name: cells[i] for name, i in chosen.items()}), rows, header, separator


def _read_cells(body: bytes, separator: str, wanted: list[int]) -> dict[int, pd.Categorical]:
    """Columns by position. Chunks are coded as they come, so only distinct cells stay as text."""
    codes: dict[int, list[np.ndarray]] = {i: [] for i in wanted}
    values: dict[int, list[str]] = {i: [] for i in wanted}
    header = separator.join(map(str, range(wanted[-1] + 1))).encode() + b"\n"
    chunks = pd.read_csv(
        io.BytesIO(header + body),
        sep=separator,
        usecols=wanted,
        dtype=object,
        na_filter=False,
        index_col=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        chunksize=_CHUNK_ROWS,
    )
    for chunk in chunks:
        for i in wanted:
            code, seen = pd.factorize(chunk[str(i)].to_numpy())
            codes[i].append((code + len(values[i])).astype(np.int32))
            values[i].extend(map(tidy, seen))
    cells = {}
    for i in wanted:
        code, seen = pd.factorize(np.array(values.pop(i), object))
        joined = code[np.concatenate([np.empty(0, np.int32), *codes.pop(i)])]
        cells[i] = pd.Categorical.from_codes(joined, pd.Index(seen, dtype=object))
    return cells


def _line_numbers(body: bytes, separator: str, above: int, source: str) -> Int[np.ndarray, " row"]:
    """The line on which each record starts, when quoted cells hold line breaks."""
    ends = [0]
    try:
        ends.extend(end for _, end in _records(body.decode(), separator, strict=True))
    except csv.Error as error:
        raise InputError(
            f"{source}, row {above + ends[-1] + 1}: a quote opens and is not closed at the end "
            "of its cell. Close it or remove it."
        ) from error
    return above + 1 + np.array(ends[:-1], int)


def _refuse_short_rows(body: bytes, width: int, above: int, source: str) -> None:
    """Between spaces an empty cell cannot be seen, and would shift the cells after it."""
    for row, end in _records(body.decode(), " "):
        if any(row) and len(row) < width:
            raise InputError(
                f"{source}, row {above + end}: there are {len(row)} cells between the spaces, "
                f"and {width} headings. Write NA in empty cells, or save the file with commas."
            )
