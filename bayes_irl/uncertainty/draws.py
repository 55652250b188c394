"""The one map over draws: a pure function of a draw's number, compiled, and run in batches.

A draw's random numbers come from `draw_key`, and depend only on the seed, a stream and the number.
So neither the batches nor the workers that share them change a result. Nothing is read back from
the device until a batch is done.
"""

import math
import time
from collections.abc import Callable, Generator
from concurrent.futures import (
    FIRST_COMPLETED,
    Executor,
    Future,
    ThreadPoolExecutor,
    as_completed,
    wait,
)
from contextlib import closing
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt32

from bayes_irl._util.compiled import Effort, compiled, compiled_quickly, our_modes
from bayes_irl._util.limits import check_memory, device_memory
from bayes_irl._util.threads import one_blas_thread, progress_bar, threads

_MOST_IN_BATCH = 64
_BATCH_BYTES = 1 << 24  # of a batch's results
_BATCH_SECONDS = 0.2  # so that Ctrl-C need not wait, and the bar moves
_LEAST_TASKS = 16  # for an executor, so that its workers are shared evenly

SeedKey = UInt32[Any, "2"]
Finished = Generator[tuple[range, Any], None, None]  # batches, and their results


class Stream(IntEnum):
    """Separate random streams, so that adding one use of random numbers changes no other."""

    MODEL = 0
    GUARD = 1
    FOLDS = 2
    REPLICATES = 3
    ADVICE = 4
    PROGRAM = 5
    CLUSTERS = 6
    CALIBRATION = 7
    PARAMETERS = 8
    PEOPLE = 9


def generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    """Random numbers for work on the host."""
    return np.random.Generator(np.random.SFC64([seed, stream, index]))


def seed_key(seed: int) -> SeedKey:
    return np.random.SeedSequence(seed).generate_state(2)


@compiled_quickly
def draw_key(seed: SeedKey, stream: Any, index: Any) -> Array:
    return jax.random.fold_in(jax.random.fold_in(seed, stream), index)


class _Map(NamedTuple):
    """What is static about a map. It can be pickled."""

    function: Callable
    options: tuple
    width: int
    effort: Effort


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _batch(shared: Any, first: Any, step: Any, count: Any, *, what: _Map) -> Any:
    """The results of `count` draws, or of as many as there is room for.

    The count is not static, so batches of any length share one program.
    """
    width, draw = what.width, partial(what.function, **dict(what.options))

    @jax.jit  # so that finding its shapes and calling it trace it only once
    def some(shared: Any, indices: Array) -> Any:
        if width == 1:
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], draw(shared, indices[0]))
        return jax.vmap(draw, (None, 0))(shared, indices)

    def indices(turn: Any) -> Array:
        return first + step * jnp.minimum(turn * width + jnp.arange(width), count - 1)

    def fill(turn: Array, found: Any) -> Any:
        put = partial(jax.lax.dynamic_update_slice_in_dim, start_index=turn * width, axis=0)
        return jax.tree.map(put, found, some(shared, indices(turn)))

    def room(leaf: Any) -> Array:
        return jnp.zeros((turns * width, *leaf.shape[1:]), leaf.dtype)

    shapes = some.eval_shape(shared, indices(0))
    turns = max(min(_BATCH_BYTES // max(_bytes(shapes), 1), _MOST_IN_BATCH // width), 1)
    needed = jnp.minimum((count + width - 1) // width, turns)
    return jax.lax.fori_loop(0, needed, fill, jax.tree.map(room, shapes))


def _run(what: _Map, shared: Any, indices: range) -> Any:
    """What a worker runs: as few calls as the results leave room for."""
    batch, parts = compiled(_batch, what.effort), []
    with our_modes():
        while indices:
            place = np.array([indices.start, indices.step, len(indices)])
            found = jax.device_get(batch(shared, *place, what=what))
            size = min(len(jax.tree.leaves(found)[0]), len(indices))
            parts.append(jax.tree.map(lambda leaf, size=size: leaf[:size], found))
            indices = indices[size:]
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *own: np.concatenate(own), *parts)


def _in_threads(work: Callable, indices: range, width: int) -> Finished:
    """Each thread takes a batch when it is free. Batches double in length while they are quick."""
    workers, size = threads(), width
    running: dict[Future, tuple[range, float]] = {}
    most = max(min(_MOST_IN_BATCH, len(indices) // (2 * workers)), width)
    pool = ThreadPoolExecutor(workers)
    try:
        while indices or running:
            while indices and len(running) < workers:
                running[pool.submit(work, indices[:size])] = indices[:size], time.monotonic()
                indices = indices[size:]
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                batch, began = running.pop(future)
                if time.monotonic() - began < _BATCH_SECONDS / 2 and len(batch) == size:
                    size = min(2 * size, most)
                yield batch, future.result()
    finally:
        pool.shutdown(wait=False)


def _on_executor(work: Callable, indices: range, executor: Executor) -> Finished:
    size = min(math.ceil(len(indices) / _LEAST_TASKS), _MOST_IN_BATCH)
    batches = (indices[first : first + size] for first in range(0, len(indices), size))
    futures = {executor.submit(work, batch): batch for batch in batches}
    try:
        for future in as_completed(futures):
            yield futures.pop(future), future.result()
    finally:
        for future in futures:
            future.cancel()


def _device() -> Any:
    """Where this thread's arrays go."""
    return jax.device_put(0).device


def device_width(draw_bytes: float) -> int:
    """How many draws to vectorise, if each needs this much memory: 1 on a CPU, where none gain."""
    free = device_memory(_device())
    if free is None:
        return 1
    fitting = np.clip(free / (threads() * draw_bytes), 1, _MOST_IN_BATCH)
    return 1 << int(math.log2(fitting))  # rounded, so that the next run finds the same program


def map_draws(
    function: Callable,
    shared: Any,
    indices: range,
    *,
    executor: Executor | None = None,
    progress: bool | None = False,
    unit: str = "draw",
    width: int = 1,
    effort: Effort = "usual",
    **options: Any,
) -> Any:
    """`function(shared, index, **options)` for each index, stacked along a first axis in NumPy.

    `function` is pure JAX and lives at the top of a module. `shared` is a pytree, which goes to the
    device once. The `options` are static, and must be hashable. There must be an index.

    A `width` above 1 runs that many draws at once, under `vmap`. On a CPU, never ask that of a
    function that calls LAPACK: two batched calls at once can deadlock XLA. The "least" `effort`
    suits a few light draws, and the "most" a sparse kernel with several rewards.
    """
    what = _Map(function, tuple(options.items()), width, effort)
    with our_modes():
        if executor is None:
            device = _device()
            needed = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(shared))
            check_memory(needed, "The model", "Set JAX_PLATFORMS=cpu.", device=device)
            work = partial(_run, what, jax.device_put(shared, device))
            finished = _in_threads(work, indices, width)
        else:  # NumPy arrays keep float64 when they are pickled
            finished = _on_executor(partial(_run, what, jax.device_get(shared)), indices, executor)
    found: list[np.ndarray] = []
    with (
        one_blas_thread(),
        closing(finished),
        progress_bar(progress, unit, total=len(indices)) as bar,
    ):
        for batch, part in finished:
            leaves, tree = jax.tree.flatten(part)
            if not found:
                found = [np.empty((len(indices), *own.shape[1:]), own.dtype) for own in leaves]
            first = indices.index(batch.start)
            for whole, own in zip(found, leaves, strict=True):
                whole[first : first + len(batch)] = own
            bar.update(len(batch))
    return jax.tree.unflatten(tree, found)
