"""Checks of the numbers and arrays that users pass. JAX would take a bad one without a word."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from bayes_irl._util.errors import InputError, suggest

_SUM_TOLERANCE = 1e-5  # wide enough for float32 rows


def _scalar(value: Any) -> Any:
    """A scalar of NumPy or JAX as Python's."""
    return value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value


def number(
    value: Any, name: str, *, least: float = 0, most: float = math.inf, strict: bool = False
) -> float:
    """A finite number between `least` and `most`, and equal to neither if `strict`."""
    value = _scalar(value)
    is_number: bool = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and abs(value) < 1e308:
        found = float(value)
        if least < found < most if strict else least <= found <= most:
            return found
    low, high = ("above", "below") if strict else ("of at least", "at most")
    limits = f"{low} {least:g}" + (f" and {high} {most:g}" if most < math.inf else "")
    raise InputError(f"{name} must be a number {limits}, not {value!r}.")


def whole_number(value: Any, name: str, *, least: int = 1, most: float = math.inf) -> int:
    if number(value, name, least=least, most=most) % 1:
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


def flag(value: Any, name: str) -> bool:
    """True or False, also as NumPy's or as 1 and 0. Text such as "no" would count as true."""
    if isinstance(_scalar(value), Real) and value in (0, 1):
        return bool(value)
    raise InputError(f"{name} must be True or False, not {value!r}.")


def choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not known. {suggest(value, choices)}")
    return value


def numbers(value: Any, name: str, axes: tuple[str, ...]) -> np.ndarray:
    """An array of floats, of any shape. `axes` are for the message."""
    try:
        return np.asarray(value, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers over ({', '.join(axes)}).") from error


def probabilities(
    value: Any,
    name: str,
    axes: tuple[str, ...],
    shape: tuple[int, ...] | None = None,
    may_be_empty: Any = False,
) -> np.ndarray:
    """A float64 copy whose last axis sums to 1. Empty rows, where allowed, become uniform."""
    table = numbers(value, name, axes).copy()
    if table.ndim != len(axes) or table.size == 0 or table.shape != (shape or table.shape):
        wanted = f"({', '.join(axes)})" + (f" = {shape}" if shape else "")
        raise InputError(f"{name} has shape {table.shape}, but must have shape {wanted}.")
    table[~table.any(axis=-1) & may_be_empty] = 1 / table.shape[-1]
    total = table.sum(axis=-1)
    negative = np.asarray((table < 0).any(axis=-1))
    if (bad := negative | ~(abs(total - 1) <= _SUM_TOLERANCE)).any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        place = "".join(f", {axis} {i}" for axis, i in zip(axes, index, strict=False))
        fault = "a probability is negative" if negative[index] else f"the sum is {total[index]:.6g}"
        raise InputError(f"{name}{place}: {fault}. Give probabilities that sum to 1.")
    return table / total[..., None]
