"""Compiled programs, of which only the most recently used are kept.

`jax.jit` keeps a program for every shape that it has met, which in a long run of different problems
fills the memory.
"""

from collections.abc import Callable
from functools import lru_cache, partial, wraps
from threading import Lock
from typing import Any, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])

_KEPT = 128
_LOOKUP = Lock()  # so that threads which want the same program compile it once


@lru_cache(_KEPT)
def _program(function: Callable, options: tuple, *signature: Any) -> Callable:
    return jax.jit(partial(function, **dict(options)))


def compiled(function: Function) -> Function:
    """`jax.jit`, in which arguments given by keyword are static."""

    @wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        with _LOOKUP:
            program = _program(function, tuple(options.items()), tree, shapes)
        return program(*arguments)

    return cast(Function, run)
