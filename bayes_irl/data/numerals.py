"""Numbers as people write them."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real

import numpy as np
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
