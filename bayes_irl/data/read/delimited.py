"""Text files: their encoding, and CSV and TSV tables."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit
from jaxtyping import Int

from bayes_irl._util.errors import InputError
from bayes_irl.data import numerals
from bayes_irl.data.numerals import tidy
from bayes_irl.data.read.cells import (
    ENCODINGS,
    HEAD_ROWS,
    Rows,
    Table,
    Wanted,
    choose_columns,
    find_header,
    has_row_names,
    no_column,
)

_SEPARATORS = (",", ";", "\t", "|", " ")
_SPARE = 3  # cells read past the header's width, to catch rows that are too long
_CHUNK_ROWS = 250_000
_PADDED = re.compile(rb'0(?<![^\s,;|"]0)[0-9]+(?![^\s,;|"])')  # a cell such as 007
_HEAD_CHARACTERS = 2_000_000
_RESAVE = f"Save it as CSV UTF-8, or give {ENCODINGS}."


class Decoded(NamedTuple):
    """`assumed` says that the file was taken for Windows-1252, which almost any file can be."""

    text: str
    assumed: bool = False


def decoded(raw: bytes, source: str, encoding: str | None = None, mend: str = _RESAVE) -> Decoded:
    """By the given encoding, or else by a byte-order mark, as UTF-8 or as Windows-1252."""
    if encoding is not None:
        try:
            return Decoded(raw.decode(encoding).removeprefix("\ufeff"))
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{source} cannot be read with encoding={encoding!r}: {error}. Give {ENCODINGS}."
            ) from error
    found = UnicodeDammit(raw or b"\n", user_encodings=["utf-8", "windows-1252"])
    text, used = found.unicode_markup or "", str(found.original_encoding)
    lossy = text and found.contains_replacement_characters
    if lossy or not used.startswith(("utf-", "windows-1252")):
        raise InputError(f"{source} is not UTF-8, UTF-16 or Windows-1252 text. {mend}")
    return Decoded(text, used == "windows-1252")


def _records(text: str, separator: str, strict: bool = False) -> Iterator[tuple[list[str], int]]:
    """Each record, with the number of the line on which it ends."""
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    return ((row, reader.line_num) for row in reader)


def _head(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    rows, ends = [], []
    try:
        for row, end in itertools.islice(_records(text[:_HEAD_CHARACTERS], separator), HEAD_ROWS):
            rows.append([tidy(cell) for cell in row])
            ends.append(end)
    except csv.Error:  # under the wrong separator, a quote can swallow the file
        pass
    return rows, ends


def _row_names(header: list[str], rows: Rows, lines: list[str], separator: str) -> bool:
    """Whether the cell that the header lacks is R's row name: quoted, or counting from 1.

    `lines` are the header's text and the first row's.
    """
    if not has_row_names(header, rows):
        return False
    quoted = [line.startswith('"') for line in lines]
    names = [row[0] for row in rows if any(row)]
    counts = names == [str(number + 1) for number in range(len(names))]
    return all(quoted) or (counts and (quoted[0] or separator != ","))


def read_delimited(text: str, source: str, wanted: Wanted) -> Table:
    """The wanted columns as text. Rows are numbered by the line on which they start."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{source}, row {line}: there is a NUL character, so the file is damaged or is not "
            'text. Save it as CSV UTF-8; for UTF-16 without its first mark, give encoding="utf-16".'
        )
    heads = [_head(text, separator) for separator in _SEPARATORS]
    reading, line = find_header([rows for rows, _ in heads], wanted.columns)
    separator, (head, ends) = _SEPARATORS[reading], heads[reading]
    if not any(map(any, head)):
        raise no_column(source, "", [])
    header, above = head[line], ends[line]
    notes: tuple[str, ...] = ()
    lines = text[:_HEAD_CHARACTERS].split("\n", above + 1)[above - 1 : above + 1]
    if _row_names(header, head[line + 1 :], lines, separator):
        notes = (
            f"The header of {source} is one cell short, so each row's first cell was taken for "
            f"R's row name, and its second for {header[0]!r}. If that is wrong, add the heading.",
        )
        header = ["", *header]
    chosen = choose_columns(header, wanted, source)

    start = 0
    for _ in range(above):
        start = text.find("\n", start) + 1 or len(text)
    body = text[start:].encode()
    del text
    numeric = _numeric_columns(head[line + 1 :], body, separator, chosen, wanted)
    frame, rows = _read_body(body, separator, chosen, numeric, len(header), above, source)
    return Table(frame, rows, source, tuple(header), typed=False, separator=separator, notes=notes)


class _Numeric(NamedTuple):
    """The columns to parse as numbers, with the kinds of NumPy type that each may take."""

    kinds: dict[int, str]
    mark: str = "."


def _numeric_columns(
    head: Rows, body: bytes, separator: str, chosen: dict[str, int], wanted: Wanted
) -> _Numeric:
    """The measures, clues and identifiers whose first rows are numbers, and in no doubt."""

    def cells(name: str) -> list[str]:
        texts = [row[chosen[name]] for row in head if len(row) > chosen[name]]
        return [text for text in texts if text and text not in numerals.NOT_AVAILABLE]

    mark = wanted.decimal or "."
    measures = [name for name in chosen if name in wanted.measures or not wanted.asks_for(name)]
    if wanted.decimal is None and separator == ";":  # 1.234 may have a thousands' mark
        readings = [list(numerals.readings(cells(name), ".,")) for name in measures]
        mark = "," if [","] in readings else "."
        measures = [name for name, marks in zip(measures, readings, strict=True) if marks == [mark]]
    if mark == separator:
        mark, measures = ".", []
    kinds = {chosen[name]: "if" for name in measures if numerals.readings(cells(name), mark)}
    identifiers = [name for name in wanted.identifiers if name in chosen]
    whole = [name for name in identifiers if all(map(str.isdecimal, cells(name)))]
    if whole and not _PADDED.search(body):
        kinds |= {chosen[name]: "i" for name in whole}
    return _Numeric(kinds, mark)


def _read_body(
    body: bytes,
    separator: str,
    chosen: dict[str, int],
    numeric: _Numeric,
    width: int,
    above: int,
    source: str,
) -> tuple[pd.DataFrame, Int[np.ndarray, " row"]]:
    spare = range(width, width + _SPARE)
    try:
        cells = _read_cells(body, separator, sorted({*chosen.values(), *spare}), numeric)
        if as_text := sorted(numeric.kinds.keys() - cells.keys()):
            cells |= _read_cells(body, separator, as_text, _Numeric({}))
    except pd.errors.ParserError as error:
        _line_numbers(body, separator, above, source)
        raise InputError(f"{source} cannot be read as a table: {error}") from error
    rows = above + 1 + np.arange(len(cells[spare[0]]))
    if len(rows) != body.count(b"\n") + (body[-1:] not in (b"", b"\n")):
        rows = _line_numbers(body, separator, above, source)
    if separator == " ":
        _refuse_short_rows(body, width, above, source)
    too_long = np.logical_or.reduce([cells[i] != "" for i in spare])
    if too_long.any():
        raise InputError(
            f"{source}, row {rows[too_long][0]}: there are more cells than the header's "
            f"{width}. Put quotes round a cell that holds {separator!r}, or give each column a "
            "heading, a column of row names too."
        )
    return pd.DataFrame({name: cells[i] for name, i in chosen.items()}), rows


def _read_cells(
    body: bytes, separator: str, wanted: list[int], numeric: _Numeric
) -> dict[int, Any]:
    """Columns by position, less the `numeric` ones that turn out to hold something else.

    Text is coded chunk by chunk, so only distinct cells stay as text.
    """
    parts: dict[int, list[np.ndarray]] = {i: [] for i in wanted}
    texts: dict[int, list[str]] = {i: [] for i in wanted if i not in numeric.kinds}
    header = separator.join(map(str, range(wanted[-1] + 1))).encode() + b"\n"
    chunks = pd.read_csv(
        io.BytesIO(header + body),
        sep=separator,
        decimal=numeric.mark,
        usecols=wanted,
        dtype=dict.fromkeys(map(str, texts), object),
        na_values={str(i): ["", *numerals.NOT_AVAILABLE] for i in numeric.kinds},
        keep_default_na=False,
        index_col=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        chunksize=_CHUNK_ROWS,
    )
    for chunk in chunks:
        for i in wanted:
            column = chunk[str(i)].to_numpy()
            if i in texts:
                code, seen = pd.factorize(column)
                column = (code + len(texts[i])).astype(np.int32)
                texts[i].extend(map(tidy, seen))
            parts[i].append(column)
    cells = {}
    for i in wanted:
        if i in texts:
            code, seen = pd.factorize(np.array(texts.pop(i), object))
            joined = code[np.concatenate([np.empty(0, np.int32), *parts.pop(i)])]
            cells[i] = pd.Categorical.from_codes(joined, pd.Index(seen, dtype=object))
        elif parts[i] and all(part.dtype.kind in numeric.kinds[i] for part in parts[i]):
            cells[i] = np.concatenate(parts.pop(i))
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
