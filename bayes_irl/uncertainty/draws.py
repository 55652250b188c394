"""The one map over draws: a pure function of a draw's number, compiled, and run in batches.

A draw's random numbers come from `draw_key`, and depend only on the seed, a stream and the number.
So neither the batches nor the workers that share them change a result. Nothing is read back from
the device until a batch is done.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from enum import IntEnum
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt32
from threadpoolctl import threadpool_limits

from bayes_irl._util.compiled import compiled, our_modes
from bayes_irl._util.progress import progress_bar
from bayes_irl._util.threads import threads

_MOST_IN_BATCH = 64
_BATCH_BYTES = 1 << 26  # of a batch's results
_LEAST_BATCHES = 16  # so that the cores are shared evenly, and the bar moves

SeedKey = UInt32[Any, "2"]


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


@compiled
def draw_key(seed: SeedKey, stream: Any, index: Any) -> Array:
    return jax.random.fold_in(jax.random.fold_in(seed, stream), index)


def random_key(seed: int, stream: Stream, index: int = 0) -> Array:
    """`draw_key`, for a caller on the host."""
    return draw_key(seed_key(seed), int(stream), index)


@compiled
def _batch(
    shared: Any, first: Any, step: Any, count: Any, *, function: Callable, options: tuple
) -> Any:
    """The results of `count` draws. Batches of any length share one program."""
    one = jax.jit(partial(function, **dict(options)))
    shapes = one.eval_shape(shared, first)
    size = _batch_size(shapes)

    def fill(place: Array, found: Any) -> Any:
        own = one(shared, first + step * place)
        return jax.tree.map(lambda all_, part: all_.at[place].set(part), found, own)

    empty = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, jnp.minimum(count, size), fill, empty)


def _batch_size(shapes: Any) -> int:
    each = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
    return max(min(_BATCH_BYTES // max(each, 1), _MOST_IN_BATCH), 1)


def run_batch(function: Callable, options: tuple, shared: Any, indices: range) -> Any:
    """What a worker runs. Its arguments can be pickled."""
    parts = []
    with our_modes():
        while indices:
            place = np.int64(indices.start), np.int64(indices.step), np.int64(len(indices))
            found = jax.device_get(_batch(shared, *place, function=function, options=options))
            size = min(len(jax.tree.leaves(found)[0]), len(indices))
            parts.append(jax.tree.map(lambda leaf, size=size: leaf[:size], found))
            indices = indices[size:]
    return _joined(parts)


def _joined(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *own: np.concatenate(own), *parts)


def _finished(work: Callable, batches: list[range], executor: Executor | None) -> Iterator[tuple]:
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))  # the draws already fill the cores
        pool = executor or stack.enter_context(ThreadPoolExecutor(threads()))
        futures = {pool.submit(work, batch): batch for batch in batches}
        for future in futures:
            stack.callback(future.cancel)  # on an interrupt, before the pool waits for them
        for future in as_completed(futures):
            yield futures[future], future.result()


def map_draws(
    function: Callable,
    shared: Any,
    indices: range,
    *,
    executor: Executor | None = None,
    progress: bool | None = False,
    unit: str = "draw",
    **options: Any,
) -> Any:
    """`function(shared, index, **options)` for each index, stacked along a first axis in NumPy.

    `function` is pure JAX and lives at the top of a module. `shared` is a pytree, which goes to the
    device once. The `options` are static, and must be hashable.
    """
    with our_modes():
        # NumPy arrays keep float64 when they are pickled.
        shared = jax.device_put(shared) if executor is None else jax.device_get(shared)
    size = min(math.ceil(len(indices) / _LEAST_BATCHES), _MOST_IN_BATCH)
    batches = [indices[first : first + size] for first in range(0, len(indices), size)]
    work, done = partial(run_batch, function, tuple(options.items()), shared), {}
    with progress_bar(progress, unit, total=len(indices)) as bar:
        for batch, found in _finished(work, batches, executor):
            done[batch] = found
            bar.update(len(batch))
    return _joined([done[batch] for batch in batches])
