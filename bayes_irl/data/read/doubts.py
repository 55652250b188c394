"""Notes on labels that look like slips: two spellings of one label, or one spelling of two."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from bayes_irl.data import numerals

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")


def doubts(name: str, values: Sequence[Any], identifiers: bool) -> tuple[str, ...]:
    """Notes on a column's distinct values, which were kept as they are."""
    texts = sorted({value for value in values if isinstance(value, str)})
    mend = "drop its rows" if identifiers else "pass missing={!r}"
    notes = [
        f"{text!r} in column {name!r} was read as a label. If it means missing, "
        f"{mend.format(text)}."
        for text in sorted(numerals.NOT_AVAILABLE.intersection(texts))
    ]
    if pair := _twins(texts, _unpadded if identifiers else _folded):
        notes.append(f"{pair[0]!r} and {pair[1]!r} in column {name!r} were read as two labels.")
    if identifiers:
        if any(isinstance(value, float) and abs(value) >= 2**53 for value in values):
            notes.append(
                f"Column {name!r} holds floats so large that two labels may have been rounded to "
                "one. Store it as text or as integers."
            )
        return tuple(notes)
    words = [t for t in texts if numerals.parse(t) is None and numerals.parse(t, ",") is None]
    words = words or [text for text in texts if numerals.is_padded(text)]
    if words and 2 * len(words) < len(set(values)):
        notes.append(f"Column {name!r} was not read as numbers, because it holds {words[0]!r}.")
    return tuple(notes)


def merged(name: str, texts: Sequence[str], numbers: Sequence[float]) -> tuple[str, ...]:
    """A note on two identifiers that spell one number."""
    pair = _twins(texts, dict(zip(texts, numbers, strict=True)).get)
    return (f"{pair[0]!r} and {pair[1]!r} in column {name!r} were read as one.",) if pair else ()


def _twins(texts: Sequence[str], key: Callable[[str], object]) -> tuple[str, str] | None:
    first: dict[object, str] = {}
    pairs = ((first.setdefault(key(text), text), text) for text in texts)
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def _folded(text: str) -> object:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    return numerals.as_number(" ".join(text.casefold().split()).rstrip("."))


def _unpadded(text: str) -> object:
    """A spreadsheet turns the identifier 007 into 7."""
    return _folded(text.lstrip("0") or text if text.isdecimal() else text)
