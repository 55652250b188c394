"""Compiled programs, of which only the most recently used are kept.

`jax.jit` keeps a program for every shape that it has met, which in a long run of different problems
fills the memory. JAX also keeps the traces of its own functions for every shape, and the only
public way to drop those is to clear all its caches. So that is done too, but seldom.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial, wraps
from threading import Lock
from typing import Any, TypeAlias, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

Returned = TypeVar("Returned")

AnyArray: TypeAlias = Any
"""A NumPy array on the host, or a JAX array or tracer: a compiled function takes them all."""

_KEPT = 128
_BETWEEN_CLEARINGS = 768  # new programs; a screen of a new shape makes about 25
_MADE = itertools.count(1)
_LOOKUP = Lock()  # so that threads which want the same program compile it once
_WIDE = {"xla_cpu_prefer_vector_width": 512}  # where the processor has it; a backup gains a fifth
_SERIAL = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_LARGE = 1_000_000  # numbers in an array; a shorter loop is not worth sharing among cores

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


@contextmanager
def _our_rules() -> Iterator[None]:
    """The settings that our code is written for. They leave the caller's precision alone."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.legacy_prng_key("allow"),
        jax.threefry_partitionable(True),
        jax.default_prng_impl("threefry2x32"),
    ):
        yield


@contextmanager
def our_modes() -> Iterator[None]:
    """Float64 and JAX's usual rules in this thread, whatever the user has set for theirs.

    A solve that fails gives NaN, and a forbidden action has -inf, so neither may raise.
    """
    with (
        jax.enable_x64(True),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
        _our_rules(),
    ):
        yield


def outermost() -> bool:
    """Whether the caller is outside every `jit`, `vmap` and `grad`."""
    return get_opaque_trace_state() == _NO_TRACE


@lru_cache(_KEPT)
def _program(function: Callable, options: tuple, alone: bool, tree: Any, shapes: tuple) -> Callable:
    if alone and next(_MADE) % _BETWEEN_CLEARINGS == 0:
        jax.clear_caches()
    large = max(map(math.prod, shapes), default=0) >= _LARGE
    tuning = _WIDE if large else _WIDE | _SERIAL
    return jax.jit(partial(function, **dict(options)), compiler_options=tuning if alone else None)


def compiled(function: Callable[..., Returned]) -> Callable[..., Returned]:
    """`jax.jit`, in which arguments given by keyword are static."""

    @wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        with _LOOKUP:
            program = _program(function, tuple(options.items()), outermost(), tree, shapes)
        with _our_rules():
            return program(*arguments)

    return run
