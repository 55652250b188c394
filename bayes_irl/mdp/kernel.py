"""Sparse transition probabilities, in the fixed-width form that XLA multiplies fastest.

Every row (state, action) has `width` slots. A longer row spills into extra chunks of the same
width. With O outcomes, the outcome numbered O is "elsewhere": it leads to one shared distribution.
Arrays are action-major, so that a sweep folds over the actions without storing their values.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_WIDTHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24)
_SMALL_ROWS = 512  # up to here, compiling costs more than planning, so layouts are kept alike
_SMALL_WIDTH = 8
_SPILL_COST = 3  # of a spilt slot, against a slot of the main block


def aligned(shape: int | tuple[int, ...], dtype: type = float) -> np.ndarray:
    """Zeros that start on a 64-byte boundary, which JAX reads in place and does not copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray, dtype: type = float) -> np.ndarray:
    copy = aligned(array.shape, dtype)
    copy[...] = array
    return copy


class Kernel(NamedTuple):
    """One model of the dynamics. The stage axis has length 1 unless they change with it."""

    outcome: Int[np.ndarray, "#stage action state slot"]
    probability: Float[np.ndarray, "#stage action state slot"]
    spill_outcome: Int[np.ndarray, "#stage chunk slot"]
    spill_probability: Float[np.ndarray, "#stage chunk slot"]
    spill_row: Int[np.ndarray, "#stage chunk"]  # action * S + state
    spill_head: Int[np.ndarray, "#stage chunk"]  # the first chunk of the same row
    head: Int[np.ndarray, "#stage action state"]  # a row's first chunk; the last is always empty
    shared: Float[np.ndarray, " outcome"]


class Entries(NamedTuple):
    """Cells of a (stage, state, action, outcome) table, sorted by `row`.

    `row` is (stage * S + state) * A + action, and `shape` is (stages, S, A).
    """

    row: Int[np.ndarray, " entry"]
    outcome: Int[np.ndarray, " entry"]
    shape: tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each entry lies in a `Kernel`. Draws of one posterior share a layout."""

    empty: Kernel
    slot: Int[np.ndarray, " entry"]

    def kernel(self, probability: Float[np.ndarray, " entry"]) -> Kernel:
        main, spill = self.empty.outcome, self.empty.spill_outcome
        slots = aligned(main.size + spill.size)
        slots[self.slot] = probability
        return self.empty._replace(
            probability=slots[: main.size].reshape(main.shape),
            spill_probability=slots[main.size :].reshape(spill.shape),
        )


def lay_out(entries: Entries, shared: Float[np.ndarray, " outcome"]) -> Layout:
    """Pack entries into slots. `shared` weighs the outcomes that "elsewhere" leads to."""
    stages, states, actions = entries.shape
    length = np.bincount(entries.row, minlength=stages * states * actions)
    small = states * actions <= _SMALL_ROWS
    width = min(len(shared) + 1, _SMALL_WIDTH) if small else _cheapest_width(length)
    extra = (np.maximum(length - 1, 0) // width).reshape(stages, -1)
    chunks = int(extra.sum(axis=1).max())
    if small and width <= len(shared):
        chunks = _padded(chunks, states * actions)
    elif chunks:
        chunks = _padded(chunks, max(64, 1 << max(chunks.bit_length() - 3, 0)))
    first = np.cumsum(extra, axis=1) - extra

    stage, state, action = np.unravel_index(entries.row, entries.shape)
    rank = np.arange(len(entries.row)) - (np.cumsum(length) - length)[entries.row]
    pair, head = action * states + state, first.ravel()[entries.row]
    spilt, chunk = rank >= width, stage * chunks + head + rank // width - 1
    line = np.where(spilt, len(length) + chunk, stage * states * actions + pair)
    slot = line * width + rank % width

    outcome = aligned((len(length) + stages * chunks) * width, np.int32)
    outcome[slot] = entries.outcome
    spill_row, spill_head = np.zeros((2, stages * chunks), np.int32)
    spill_row[chunk[spilt]], spill_head[chunk[spilt]] = pair[spilt], head[spilt]
    heads = np.where(extra > 0, first, chunks - 1).astype(np.int32).reshape(entries.shape)
    empty = Kernel(
        outcome=outcome[: len(length) * width].reshape(stages, actions, states, width),
        probability=np.zeros(0),
        spill_outcome=outcome[len(length) * width :].reshape(stages, chunks, width),
        spill_probability=np.zeros(0),
        spill_row=spill_row.reshape(stages, chunks),
        spill_head=spill_head.reshape(stages, chunks),
        head=np.ascontiguousarray(heads.swapaxes(1, 2)),
        shared=np.array(shared, float),
    )
    return Layout(empty, slot)


def dense_kernel(transitions: Float[np.ndarray, "state action outcome"]) -> Kernel:
    """A small dense model. Every cell gets a slot, so models of one shape compile once."""
    states, actions, outcomes = transitions.shape
    row, outcome = np.divmod(np.arange(transitions.size), outcomes)
    layout = lay_out(Entries(row, outcome, (1, states, actions)), np.ones(outcomes))
    return layout.kernel(transitions.ravel())


def _cheapest_width(length: Int[np.ndarray, " row"]) -> int:
    sizes, rows = np.unique(length, return_counts=True)

    def cost(width: int) -> float:
        chunks = rows @ (np.maximum(sizes - 1, 0) // width)
        return len(length) * (width + (chunks > 0)) + _SPILL_COST * chunks * (width + 1)

    return min(_WIDTHS, key=cost)


def _padded(chunks: int, step: int) -> int:
    """A round number above `chunks`, so that similar logs share compiled programs."""
    return (chunks // step + 1) * step
