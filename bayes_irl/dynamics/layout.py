"""Packing sparse rows into the planner's `Kernel`."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from bayes_irl._util.compiled import aligned, aligned_copy
from bayes_irl.data.counts import Entries
from bayes_irl.planning.kernel import Chunks, Kernel, Layout

_WIDTHS = (1, 4, 5, 6, 8, 10, 12, 16, 24)  # XLA vectorises 2 and 3 badly
_SMALL_ROWS = 512  # up to here, compiling costs more than planning, so layouts are kept alike
_SMALL_WIDTH = 8
_DENSE_OUTCOMES = 100  # up to here, a small problem is dense
_DENSE_SHARE = 0.25  # and so is any that has this share of its cells filled
_LEAST_CHUNK = 8  # slots
_CHUNK_COST = 3  # in slots, beside its own
_LEVEL_COST = 50_000  # in slots: each level is one more piece to compile
_POINTER, _FIRST_ENTRY = 1, 2  # in `Layout.source`

Lengths = Int[np.ndarray, " row"]


class _Items(NamedTuple):
    """What has yet to be given a slot, in the order of the rows, which are action-major."""

    row: Int[np.ndarray, " item"]
    outcome: Int[np.ndarray, " item"]
    source: Int[np.ndarray, " item"]

    def at(self, index: np.ndarray) -> "_Items":
        return _Items(*(array[index] for array in self))

    def sorted(self) -> "_Items":
        return self.at(np.argsort(self.row, kind="stable"))

    def ranks(self, rows: int) -> tuple[Lengths, Int[np.ndarray, " item"]]:
        """Each row's length, and each item's place in its row."""
        length = np.bincount(self.row, minlength=rows)
        return length, np.arange(len(self.row)) - (np.cumsum(length) - length)[self.row]


def kernel_of(layout: Layout, probability: Float[np.ndarray, " entry"]) -> Kernel:
    """`Layout.kernel`, in NumPy."""
    padded = np.append([0.0, 1.0], probability)
    return layout.empty.holding(
        *(np.take(padded, index, out=aligned(index.shape), mode="clip") for index in layout.source)
    )


def lay_out(
    entries: Entries, shared: Float[np.ndarray, " outcome"], *, closed: bool = False
) -> Layout:
    """Pack entries into slots. `shared` weighs the outcomes that "elsewhere" leads to.

    With `closed`, each row's entries are its whole support, so unseen shares go to one of them.
    """
    stages, states, actions = entries.shape
    shape, cells = (stages, actions, states), len(shared) + 1
    stage, state, action = np.unravel_index(entries.row, entries.shape)
    row = np.ravel_multi_index((stage, action, state), shape)
    items = _Items(row, entries.outcome, _FIRST_ENTRY + np.arange(len(row))).sorted()
    empty = Kernel(np.zeros((*shape, 0), np.int32), None, np.array(shared, float))
    if closed:
        empty = empty._replace(successors=_successors(items, shape))

    small, rows = states * actions <= _SMALL_ROWS, int(np.prod(shape))
    if (small and cells <= _DENSE_OUTCOMES) or len(row) >= _DENSE_SHARE * rows * cells:
        source = _filled((*shape, cells), items.row * cells + items.outcome, items.source)
        if np.count_nonzero(source) == len(row):  # or some row lists an outcome twice
            return Layout(empty, (source,))
    return _sparse(items, empty, _SMALL_WIDTH if small else _cheapest_width(items.ranks(rows)[0]))


def dense_kernel(transitions: Float[np.ndarray, "state action outcome"]) -> Kernel:
    """A small dense model. Every cell gets a slot, so models of one shape compile once."""
    states, actions, outcomes = transitions.shape
    row, outcome = np.divmod(np.arange(transitions.size), outcomes)
    layout = lay_out(Entries(row, outcome, (1, states, actions)), np.ones(outcomes))
    return kernel_of(layout, transitions.ravel())


def _filled(shape: tuple[int, ...], slot: np.ndarray, values: np.ndarray) -> np.ndarray:
    array = aligned(shape, np.uint32)  # as `take` reads them
    array.ravel()[slot] = values
    return array


def _successors(items: _Items, shape: tuple[int, ...]) -> Int[np.ndarray, "*shape successor"]:
    length = np.bincount(items.row, minlength=int(np.prod(shape)))
    last = np.cumsum(length)[:, None] - 1
    listed = items.outcome[last - np.arange(length.max()) % np.maximum(length, 1)[:, None]]
    return aligned_copy(listed.reshape(*shape, -1), np.int32)


def _sparse(items: _Items, empty: Kernel, width: int) -> Layout:
    shape, cells = empty.outcome.shape[:3], len(empty.shared) + 1
    rows, spill, sources = int(np.prod(shape)), [], []
    while np.bincount(items.row).max(initial=0) > width:
        level, source, items = _spill(items, shape, width, cells)
        spill.append(level)
        sources.append(source)
        cells += source.shape[1]
    slot = items.row * width + items.ranks(rows)[1]
    outcome, source = (_filled((*shape, width), slot, array) for array in items[1:])
    return Layout(empty._replace(outcome=outcome, spill=tuple(spill)), (source, *sources))


def _chunks_needed(length: Lengths, width: int) -> Lengths:
    """Enough to leave `width` items in each row, pointers included, or else to hold them all."""
    size = max(width, _LEAST_CHUNK)
    return np.minimum(-(-np.maximum(length - width, 0) // (size - 1)), -(-length // size))


def _spill(
    items: _Items, shape: tuple[int, ...], width: int, cells: int
) -> tuple[Chunks, np.ndarray, _Items]:
    """One level of chunks, numbered from `cells`; its sources; and the items that are left."""
    stages, pairs, size = shape[0], shape[1] * shape[2], max(width, _LEAST_CHUNK)
    length, rank = items.ranks(stages * pairs)
    needed = _chunks_needed(length, width)
    in_stage = needed.reshape(stages, pairs).sum(axis=1)
    count = _rounded(int(in_stage.max()), pairs)
    row = np.repeat(np.arange(stages * pairs), needed)
    number = np.arange(len(row)) - (np.cumsum(in_stage) - in_stage)[row // pairs]
    chunk = row // pairs * count + number

    moves = rank < (needed * size)[items.row]
    moved = items.at(moves)
    slot = chunk[(np.cumsum(needed) - needed)[moved.row]] * size + rank[moves]
    outcome, source = (_filled((stages, count, size), slot, array) for array in moved[1:])
    pointers = row, cells + number, np.full(len(row), _POINTER)
    left = _Items(*map(np.concatenate, zip(items.at(~moves), pointers, strict=True)))
    return (
        Chunks(_filled((stages, count), chunk, row % pairs), outcome, None),
        source,
        left.sorted(),
    )


def _cheapest_width(length: Lengths) -> int:
    sizes, rows = np.unique(length, return_counts=True)

    def cost(width: int) -> float:
        total, left, size = len(length) * width, sizes, max(width, _LEAST_CHUNK)
        while left.max() > width:
            needed = _chunks_needed(left, width)
            total += _LEVEL_COST + rows @ needed * (size + _CHUNK_COST)
            left = np.maximum(left - needed * size, 0) + needed
        return total

    return min(_WIDTHS, key=cost)


def _rounded(chunks: int, pairs: int) -> int:
    """A round number, at least `chunks`, so that similar logs share compiled programs."""
    step = pairs if pairs <= _SMALL_ROWS else max(64, 1 << max(chunks.bit_length() - 4, 0))
    return -(-chunks // step) * step
