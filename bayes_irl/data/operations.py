"""The operators and functions that a formula may use. NaN stands for a value that is not known."""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np


def namespace(*arrays: Any) -> Any:
    """NumPy, unless an array belongs to another library, as one that JAX is tracing does."""
    spaces = (x.__array_namespace__() for x in arrays if hasattr(x, "__array_namespace__"))
    return next((space for space in spaces if space is not np), np)


def _call(name: str) -> Callable[..., Any]:
    return lambda *arrays: getattr(namespace(*arrays), name)(*arrays)


def _fold(name: str) -> Callable[..., Any]:
    return lambda *arrays: functools.reduce(_call(name), arrays)


def where(condition: Any, yes: Any, no: Any) -> Any:
    xp = namespace(condition, yes, no)
    return xp.where(xp.isnan(condition), np.nan, xp.where(condition, yes, no))


def both(left: Any, right: Any) -> Any:
    return np.where(right == 0, 0.0, where(left, right, 0.0))


def either(left: Any, right: Any) -> Any:
    return np.where(np.isnan(left) & (right == 1), 1.0, where(left, left, right))


ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: _call("add"), ast.Sub: _call("subtract"), ast.Mult: _call("multiply"),
    ast.Div: _call("divide"), ast.FloorDiv: np.floor_divide, ast.Mod: np.mod,
    ast.Pow: _call("power"), ast.USub: _call("negative"), ast.UAdd: _call("positive"),
    ast.And: both, ast.BitAnd: both, ast.Or: either, ast.BitOr: either,
    ast.Not: lambda x: where(x, 0.0, 1.0), ast.Invert: lambda x: where(x, 0.0, 1.0),
}  # fmt: skip
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_UNARY = ("abs", "ceil", "cos", "exp", "floor", "log", "log10", "log1p", "log2", "round", "sign")
# Each function with its number of arguments; None stands for two or more.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int | None]] = {
    **{name: (_call(name), 1) for name in (*_UNARY, "sin", "sqrt", "tanh")},
    **dict.fromkeys(("min", "minimum"), (_fold("minimum"), None)),
    **dict.fromkeys(("max", "maximum"), (_fold("maximum"), None)),
    "clip": (_call("clip"), 3),
    "float": (_call("positive"), 1),
    "int": (np.trunc, 1),
    "where": (where, 3),
}
