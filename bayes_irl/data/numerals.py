"""Numbers, words and dates as people write them."""

import datetime
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

NOT_AVAILABLE = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "#NV", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "."}
    | {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
)
"""What programs write for a missing number."""

_GROUPERS = " \u00a0\u202f\u2009'’"
_OTHER = {".": ",", ",": "."}
_PATTERNS = {
    mark: re.compile(
        rf"[-+−]?(([0-9]+|[1-9][0-9]{{0,2}}([{other}{_GROUPERS}][0-9]{{3}})+)([{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)([eE][-+]?[0-9]{{1,3}})?"
    )
    for mark, other in _OTHER.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-", **dict.fromkeys(other + _GROUPERS)})
    for mark, other in _OTHER.items()
}
_NARROW = {code + 0xFEE0: code for code in b"0123456789+-.,"}  # from full-width forms
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # all that are exact
_PADDED = re.compile(r"[-+]?0[0-9]")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_DATE = re.compile(r"\d+([-/.])\w+\1\d+|\d{4}-\d\d$|\d:\d\d|[A-Za-z]{3}.*\d{4}")
_DAY_FIRST = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)\b")
_OFFSET = re.compile(r"(\d:\d\d(?:\.\d+)?) ?(?:Z|[-+]\d\d(?::?\d\d)?)$")
_CLOCK = re.compile(r"\d+:\d\d(:\d\d(\.\d+)?)?")


def parse(text: str, mark: str = ".") -> int | float | None:
    """The number that `text` spells with this decimal mark, or None. Whole numbers are exact."""
    text = text if text.isascii() else text.translate(_NARROW)
    if not _PATTERNS[mark].fullmatch(text) or len(text) > 400:
        return None
    plain = text.translate(_PLAIN[mark])
    value = float(plain)
    if not value.is_integer():
        return value if math.isfinite(value) else None
    return int(value) if abs(value) < 2**53 else int(Decimal(plain))


def is_word(cell: object) -> bool:
    """Whether a cell is neither a number, however written, nor a sign that one is missing."""
    if not isinstance(cell, str):
        return not isinstance(cell, Real | Decimal)
    blank = cell == "" or cell in NOT_AVAILABLE
    return not blank and parse(cell) is None and parse(cell, ",") is None


def is_padded(text: str) -> bool:
    """Whether leading zeros mark this as a code, like 007."""
    return _PADDED.match(text) is not None


def as_number(label: object) -> object:
    """The number that a text label spells plainly; any other label as it is."""
    if not isinstance(label, str) or is_padded(label) or "," in label:
        return label
    number = parse(label)
    return label if number is None else number


def readings(texts: Sequence[str], marks: str) -> dict[str, list]:
    """The distinct ways in which all of `texts` are numbers, by decimal mark."""
    found: dict[str, list] = {}
    for mark in marks:
        if found and not any("." in text or "," in text for text in texts):
            break
        numbers = []
        for text in texts:
            if (number := parse(text, mark)) is None:
                break
            numbers.append(number)
        else:
            found[mark] = numbers
    return found


def snapped(values: Float[np.ndarray, "*cell"]) -> Float[np.ndarray, "*cell"]:
    """Floats without the error that binary arithmetic leaves on a short decimal.

    0.1 + 0.2 becomes 0.3, float32's 0.1 becomes 0.1, and 0.1 + 0.2 - 0.3 becomes 0. Any other
    number, such as 1/3, stays as it is.
    """
    values = np.asarray(values, float)
    if (values == np.rint(values)).all():
        return values
    size = abs(values)
    with np.errstate(all="ignore"):
        power = np.nan_to_num(np.floor(np.log10(size)), posinf=0, neginf=0).astype(int)

        def rounded(digits: int) -> np.ndarray:
            scale = _POWERS_OF_TEN.take(digits - 1 - power, mode="clip")
            return np.rint(values * scale) / scale

        long, short = rounded(9), rounded(6)
        found = np.where((abs(long - values) <= 1e-13 * size) & (size < 1e9), long, values)
        found = np.where(
            (short.astype(np.float32) == values) & (rounded(12) != values), short, found
        )
        return np.where((size < 1e-13) & (values * 2.0**64 % 1 == 0), 0.0, found)


def tidy(cell: str) -> str:
    """A cell without padding, and with one spelling of each accent."""
    return composed(cell.strip().strip("\ufeff\u200b\x1a"))


def composed(text: str) -> str:
    """An accent may be part of its letter or, as macOS has it, a character of its own."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> object:
    """What is left of a label without its case, spacing, invisible marks and closing stop."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    return as_number(" ".join(text.casefold().split()).rstrip("."))


def twins(labels: Iterable[Any], key: Callable[[str], object] = folded) -> tuple[str, str] | None:
    """Two texts among the labels that may be one label, typed in two ways."""
    first: dict[object, str] = {}
    texts = (label for label in labels if isinstance(label, str))
    pairs = ((first.setdefault(key(text), text), text) for text in texts)
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


class BadDateError(ValueError):
    """Its arguments are the position of a text, and why that cannot be read as a date."""


def are_times(values: Sequence[Any]) -> bool:
    """Whether most of the first values are dates or times, or look like them."""
    return 2 * sum(map(_is_time, values[:50])) > len(values[:50])


def _is_time(value: object) -> bool:
    if isinstance(value, str):
        return _DATE.search(value) is not None
    return isinstance(value, datetime.date | datetime.time | datetime.timedelta | pd.Period)


def clock_times(texts: Sequence[str]) -> pd.TimedeltaIndex | None:
    """Texts such as 9:30 as the time since midnight, if all of them are such."""
    if not all(map(_CLOCK.fullmatch, texts)):
        return None
    return pd.to_timedelta([text if text.count(":") == 2 else f"{text}:00" for text in texts])


def has_offset(text: str) -> bool:
    return _OFFSET.search(text) is not None


def dates(texts: Sequence[str], *, local: bool = False) -> pd.DatetimeIndex:
    """One column's texts as dates in UTC or, if `local`, as the clock on the wall showed them."""
    if local:
        texts = [_OFFSET.sub(r"\1", text) for text in texts]
    parts = [(i, m) for i, text in enumerate(texts) if (m := _DAY_FIRST.match(text))]
    day_first = any(int(match[1]) > 12 for _, match in parts)
    month_first = any(int(match[2]) > 12 for _, match in parts)
    doubtful = [i for i, match in parts if int(match[1]) != int(match[2])]
    if doubtful and day_first == month_first:
        raise BadDateError(
            doubtful[0],
            "and either the day or the month may come first. Write dates as 2024-01-31.",
        )
    found = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if found.hasnans:
        with warnings.catch_warnings(action="ignore"):
            found = pd.to_datetime(
                texts, format="mixed", dayfirst=day_first, utc=True, errors="coerce"
            ).where(found.isna(), found)
    unread = found.isna() | ~np.array([_is_time(text) for text in texts])
    if unread.any():
        raise BadDateError(
            int(np.argmax(unread)),
            "which is not a date like the others. Write it as 2024-01-31, or delete the row.",
        )
    return found
