"""Text files: their encoding, and CSV and TSV tables."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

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
_PADDED = re.compile(rb'0[0-9](?<![^\s,;|"]..)[0-9]*(?![^\s,;|"])')  # a cell such as 007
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

    body = _Body("".join(text.split("\n", above)[above:]).encode(), separator, above, source)
    del text
    frame, rows = body.read(chosen, len(header), body.numeric(head[line + 1 :], chosen, wanted))
    return Table(frame, rows, source, tuple(header), typed=False, separator=separator, notes=notes)


class _Numeric(NamedTuple):
    """The columns to parse as numbers, with the kinds of NumPy type that each may take."""

    kinds: dict[int, str]
    mark: str = "."


class _Body(NamedTuple):
    """A file's text under its header, in UTF-8, and the number of lines `above` it."""

    text: bytes
    separator: str
    above: int
    source: str

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.source}, row {self.above + line}: {message}")

    def numeric(self, head: Rows, chosen: dict[str, int], wanted: Wanted) -> _Numeric:
        """The measures, clues and identifiers whose first rows are numbers, and in no doubt."""

        def cells(name: str) -> list[str]:
            texts = [row[chosen[name]] for row in head if len(row) > chosen[name]]
            return [text for text in texts if text and text not in numerals.NOT_AVAILABLE]

        mark = wanted.decimal or "."
        measures = [name for name in chosen if name in wanted.measures or not wanted.asks_for(name)]
        if wanted.decimal is None and self.separator == ";":  # 1.234 may have a thousands' mark
            marks = {name: list(numerals.readings(cells(name), ".,")) for name in measures}
            mark = "," if [","] in marks.values() else "."
            measures = [name for name in measures if marks[name] == [mark]]
        if mark == self.separator:
            mark, measures = ".", []
        kinds = {chosen[name]: "if" for name in measures if numerals.readings(cells(name), mark)}
        identifiers = [name for name in wanted.identifiers if name in chosen]
        whole = [name for name in identifiers if all(map(str.isdecimal, cells(name)))]
        if whole and not _PADDED.search(self.text):
            kinds |= {chosen[name]: "i" for name in whole}
        return _Numeric(kinds, mark)

    def read(
        self, chosen: dict[str, int], width: int, numeric: _Numeric
    ) -> tuple[pd.DataFrame, Int[np.ndarray, " row"]]:
        """The chosen columns, and each row's line in the file."""
        spare = range(width, width + _SPARE)
        cells = self.columns(chosen.values(), numeric, spare)
        if other := [i for i, kinds in numeric.kinds.items() if cells[i].dtype.kind not in kinds]:
            cells |= self.columns(other, _Numeric({}))
        lines = 1 + np.arange(len(cells[width]))
        if len(lines) != self.text.count(b"\n") + (self.text[-1:] not in (b"", b"\n")):
            lines = self.first_lines()
        if self.separator == " ":
            self.refuse_short_rows(width)
        beyond = pd.concat([cells[i].dropna().astype(object) for i in spare])
        if too_long := [at for at, cell in beyond.items() if tidy(str(cell))]:
            raise self.error(
                lines[min(too_long)],
                f"there are more cells than the header's {width}. Put quotes round a cell that "
                f"holds {self.separator!r}, or give each column a heading, a column of row names "
                "too.",
            )
        return pd.DataFrame({name: cells[i] for name, i in chosen.items()}), self.above + lines

    def columns(
        self, chosen: Collection[int], numeric: _Numeric, spare: Collection[int] = ()
    ) -> dict[int, pd.Series]:
        """Columns by position. pandas finds the types of the `numeric` and the `spare` ones."""
        wanted, texts = {*chosen, *spare}, set(chosen) - numeric.kinds.keys()
        header = self.separator.join(map(str, range(max(wanted) + 1))).encode() + b"\n"
        blanks = {str(i): ["", *numerals.NOT_AVAILABLE] for i in numeric.kinds}
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = pd.read_csv(
                    io.BytesIO(header + self.text),
                    sep=self.separator,
                    decimal=numeric.mark,
                    usecols=sorted(wanted),
                    dtype={str(i): object for i in texts},
                    na_values=blanks | {str(i): [""] for i in spare},
                    keep_default_na=False,
                    index_col=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
        except pd.errors.ParserError as error:
            self.first_lines()  # names the row of an open quote
            raise InputError(f"{self.source} cannot be read as a table: {error}") from error
        return {i: _tidied(frame[str(i)]) if i in texts else frame[str(i)] for i in wanted}

    def first_lines(self) -> Int[np.ndarray, " row"]:
        """The line on which each record starts, when quoted cells hold line breaks."""
        ends = [0]
        try:
            ends.extend(end for _, end in _records(self.text.decode(), self.separator, strict=True))
        except csv.Error as error:
            raise self.error(
                ends[-1] + 1,
                "a quote opens and is not closed at the end of its cell. Close it or remove it.",
            ) from error
        return 1 + np.array(ends[:-1], int)

    def refuse_short_rows(self, width: int) -> None:
        """Between spaces an empty cell cannot be seen, and would shift the cells after it."""
        for row, end in _records(self.text.decode(), " "):
            if any(row) and len(row) < width:
                raise self.error(
                    end,
                    f"there are {len(row)} cells between the spaces, and {width} headings. Write "
                    "NA in empty cells, or save the file with commas.",
                )


def _tidied(cells: pd.Series) -> pd.Series:
    """Text as categories, in order of appearance, so that each is tidied and read only once."""
    codes, seen = pd.factorize(cells.to_numpy())
    merged, texts = pd.factorize(np.array([tidy(text) for text in seen], object))
    return pd.Series(pd.Categorical.from_codes(merged[codes], pd.Index(texts, dtype=object)))
