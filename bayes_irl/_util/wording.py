"""Numbers and text as people read them."""

import math
import unicodedata

WIDTH = 80
"""The columns that printed text fills."""


def figure(value: float, digits: int = 3) -> str:
    """About `digits` significant digits, with an exponent only for very large or small values."""
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}"
    power = math.floor(math.log10(abs(value)))
    if not -4 <= power < 7:
        return f"{value:.{digits - 1}e}"
    text = f"{value:,.{max(digits - 1 - power, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def width(text: str) -> int:
    """The columns that text takes up. A Chinese, Japanese or Korean letter takes two."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
