"""Finding a table's header among its first rows, and its columns by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bayes_irl._util.errors import InputError, suggest

HEAD_ROWS = 200

Rows = Sequence[Sequence[str]]


class Wanted(NamedTuple):
    """The columns that a table must have, and the only others to read (None for all).

    For speed, a text file's `measures` come as numbers if all their cells are numbers, written
    with the `decimal` mark, and its `identifiers` if all are integers.
    """

    columns: Sequence[str] = ()
    optional: Sequence[str] | None = None
    measures: Sequence[str] = ()
    identifiers: Sequence[str] = ()
    decimal: str | None = None


def tidy(cell: str) -> str:
    """A cell without padding, and with one spelling of each accent."""
    return composed(cell.strip().strip("\ufeff\u200b\x1a"))


def composed(text: str) -> str:
    """An accent may be part of its letter or, as macOS has it, a character of its own."""
    return unicodedata.normalize("NFC", text)


def _key(name: object) -> str:
    return re.sub(r"[\s_.-]+", "_", tidy(str(name)).lstrip("# ")).casefold()


def places(header: Sequence[object], name: object) -> list[int]:
    """Where a column is. Case and spacing count only if some heading matches exactly."""
    exact = [i for i, heading in enumerate(header) if heading == name]
    return exact or [i for i, heading in enumerate(header) if _key(heading) == _key(name)]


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
