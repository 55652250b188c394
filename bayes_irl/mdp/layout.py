"""Packing sparse rows into the planner's `Kernel`."""

import numpy as np
from jaxtyping import Float, Int

from bayes_irl._util.aligned import aligned
from bayes_irl.data.counts import Entries
from bayes_irl.dp.kernel import Kernel, Layout

_WIDTHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24)
_SMALL_ROWS = 512  # up to here, compiling costs more than planning, so layouts are kept alike
_SMALL_WIDTH = 8
_SPILL_COST = 3  # of a spilt slot, against a slot of the main block


def kernel_of(layout: Layout, probability: Float[np.ndarray, " entry"]) -> Kernel:
    """`Layout.kernel`, in NumPy."""
    main, spill = layout.empty.outcome, layout.empty.spill_outcome
    slots = aligned(main.size + spill.size)
    np.take(np.append(0.0, probability), layout.entry, out=slots, mode="clip")
    return layout.empty._replace(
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
    entry = np.zeros(len(outcome), np.int32)
    entry[slot] = 1 + np.arange(len(slot))
    return Layout(empty, entry)


def dense_kernel(transitions: Float[np.ndarray, "state action outcome"]) -> Kernel:
    """A small dense model. Every cell gets a slot, so models of one shape compile once."""
    states, actions, outcomes = transitions.shape
    row, outcome = np.divmod(np.arange(transitions.size), outcomes)
    layout = lay_out(Entries(row, outcome, (1, states, actions)), np.ones(outcomes))
    return kernel_of(layout, transitions.ravel())


def _cheapest_width(length: Int[np.ndarray, " row"]) -> int:
    sizes, rows = np.unique(length, return_counts=True)

    def cost(width: int) -> float:
        chunks = rows @ (np.maximum(sizes - 1, 0) // width)
        return len(length) * (width + (chunks > 0)) + _SPILL_COST * chunks * (width + 1)

    return min(_WIDTHS, key=cost)


def _padded(chunks: int, step: int) -> int:
    """A round number above `chunks`, so that similar logs share compiled programs."""
    return (chunks // step + 1) * step
