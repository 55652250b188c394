"""How our JAX code is compiled and run, without changing anything for the user's own.

`jax.jit` keeps a program for every shape that it has met, which in a long run of different problems
fills the memory. So each shape gets a `jit` of its own, and only the most recently used are kept.
JAX also keeps the traces of its own functions, such as `jnp.where`, for every shape. Now and then
we drop those, function by function: `jax.clear_caches` would drop the user's too.
"""

import gc
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial, wraps
from threading import Lock
from typing import Any, Literal, TypeAlias, TypeVar

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from bayes_irl._util.threads import threads


def aligned(shape: int | tuple[int, ...], dtype: type = float) -> np.ndarray:
    """Zeros that start on a 64-byte boundary, which JAX reads in place and does not copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray, dtype: type = float) -> np.ndarray:
    copy = aligned(array.shape, dtype)
    copy[...] = array
    return copy


Returned = TypeVar("Returned")

AnyArray: TypeAlias = Any
"""A NumPy array on the host, or a JAX array or tracer: a compiled function takes them all."""

Effort = Literal["least", "usual", "most"]
"""How hard a program on small arrays is optimised. One on larger arrays always gets the most."""

_KEPT = 128  # programs, and as many parts of programs
_BETWEEN_DROPS = 256  # new programs; a screen of a new shape makes about 20
_MADE = itertools.count(1)
_JITTED: Any = type(jax.jit(abs))
_LOOKUP = Lock()  # so that threads which want the same program compile it once

_SMALL = 20_000  # numbers in an array; up to here, compiling takes longer than running
_LARGE = 1_000_000  # a shorter loop is not worth sharing among cores
_WIDE: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # a backup gains a fifth
_SERIAL: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_parallel_codegen_split_count": threads(),  # more parts only add to the compiling
}
# XLA's older code generator compiles twice as fast, and on small dense arrays its code is as quick.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}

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


def _tuning(largest: int, effort: Effort) -> dict[str, Any]:
    """The compiler's options, for a program whose largest argument has this many numbers."""
    if largest >= _LARGE:
        return _WIDE
    if largest > _SMALL or effort == "most":
        return _SERIAL | _WIDE
    if effort == "least" and jax.default_backend() == "cpu":
        return _SERIAL | _OLDER | _UNOPTIMISED | _WIDE
    return _SERIAL | _OLDER | _WIDE


def _drop_jax_traces() -> None:
    """JAX does not list its own jitted functions, and hides some in its ufuncs."""
    for own in gc.get_objects():
        if type(own) is _JITTED and str(getattr(own, "__module__", "")).startswith("jax."):
            own.clear_cache()


@lru_cache(_KEPT)
def _program(function: Callable, options: tuple, tree: Any, shapes: tuple, effort: Effort) -> Any:
    if next(_MADE) % _BETWEEN_DROPS == 0:
        _drop_jax_traces()
    tuning = _tuning(max(map(math.prod, shapes), default=0), effort)
    return jax.jit(partial(function, **dict(options)), compiler_options=tuning)


@lru_cache(_KEPT)
def _part(function: Callable, options: tuple, tree: Any, shapes: tuple) -> Any:
    """Inside another program, JAX takes no options for the compiler."""
    return jax.jit(partial(function, **dict(options)))


def compiled(
    function: Callable[..., Returned], effort: Effort = "usual"
) -> Callable[..., Returned]:
    """`jax.jit`, in which arguments given by keyword are static."""

    @wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        key = function, tuple(options.items()), tree, shapes
        alone = get_opaque_trace_state() == _NO_TRACE
        with _LOOKUP:
            program = _program(*key, effort) if alone else _part(*key)
        with _our_rules():
            return program(*arguments)

    return run


def compiled_quickly(function: Callable[..., Returned]) -> Callable[..., Returned]:
    """`compiled`, for a function that has no long loop, and that the host calls only a few times.

    On small arrays its code is left unoptimised: it compiles in a fifth of the time, and runs at
    half the speed. Inside another program, it is optimised with the rest.
    """
    return compiled(function, "least")
