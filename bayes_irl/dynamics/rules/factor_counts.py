"""What a log says of the factors of a `Dynamics`.

A transition *shows* a factor if all the branches that lead to its outcome agree on the factor's
value, and that adds one to a count. It may also *hide* one: empty shelves say only that demand was
at least the stock. Given the hidden values the posterior is Dirichlet, so it is a mixture of
Dirichlets over them, which is sampled by data augmentation (Tanner and Wong 1987).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl._util.limits import check_memory
from bayes_irl.data.counts import Space
from bayes_irl.data.log import Log, has_outcome, went_on
from bayes_irl.dynamics.dirichlet.guesses import SparseVector
from bayes_irl.dynamics.rules.applied import FEWER_BRANCHES
from bayes_irl.dynamics.rules.branches import Branches
from bayes_irl.rewards.cells import classes, equal_rows

_CHAINS = 200
_SWEEPS = 50, 1000  # the fewest and the most
_VARIATES = 20_000_000  # within those limits, about a second's worth
_WENT_ON = -1


@dataclass(frozen=True, eq=False)
class FactorCells:
    """All the factors' tables end to end. One last cell, with probability 1, stands for none."""

    branches: Branches

    @cached_property
    def first(self) -> Int[np.ndarray, " factor+1"]:
        return np.cumsum([0, *(math.prod(table.shape) for table in self.branches.tables)])

    @property
    def none(self) -> int:
        return int(self.first[-1])

    @cached_property
    def row(self) -> Int[np.ndarray, " cell"]:
        lengths = [np.full(*table.shape) for table in self.branches.tables]
        return np.repeat(np.arange(sum(map(len, lengths)) + 1), np.concatenate([*lengths, [1]]))

    @cached_property
    def given(self) -> Float[np.ndarray, " cell"]:
        """The probabilities that the user gave, and 0 for those that are learned."""
        parts = [
            np.zeros(np.prod(table.shape)) if (own := table.factor.probability) is None else own
            for table in self.branches.tables
        ]
        return np.concatenate([*parts, [1.0]])

    @cached_property
    def of_branch(self) -> Int[np.ndarray, "factor kind branch"]:
        tables = self.branches.tables
        cells = [table.cell + first for table, first in zip(tables, self.first, strict=False)]
        return np.array(cells, np.int32).reshape(len(tables), *self.branches.rank.shape)

    def tables(self, flat: np.ndarray) -> list[np.ndarray]:
        """An array over (..., cell) as one over (..., row, value) for each factor."""
        parts = np.split(flat, self.first[1:], axis=-1)
        pairs = zip(parts, self.branches.tables, strict=False)
        return [part.reshape(*flat.shape[:-1], *table.shape) for part, table in pairs]


class Events(NamedTuple):
    """A log's decisions, sorted by the kind of the pair and by what followed."""

    decision: Int[np.ndarray, " used"]  # positions in the log
    of: Int[np.ndarray, " used"]
    kind: Int[np.ndarray, " event"]
    fits: Bool[np.ndarray, "event branch"]
    idle: Bool[np.ndarray, "factor event"]
    shown: Bool[np.ndarray, "factor event"]
    cell: Int[np.ndarray, "factor event branch"]
    first_cell: Int[np.ndarray, "factor event"]  # of a branch that fits; a shown factor has one

    @property
    def counts(self) -> Int[np.ndarray, " event"]:
        return np.bincount(self.of, minlength=len(self.kind))

    @property
    def hidden(self) -> Bool[np.ndarray, "factor event"]:
        return ~self.idle & ~self.shown


def events(log: Log, space: Space, cells: FactorCells) -> Events:
    """A row that was cut off counts too, where the process could have ended there and did not."""
    branches, pair = cells.branches, log.state * len(space.actions) + log.action
    ends = branches.ended.max(axis=1) > branches.ended.min(axis=1)
    used = np.flatnonzero(has_outcome(log) | went_on(log) & ends[branches.kind[pair]])
    listed, stride = np.isin(branches.entries.row, pair), branches.outcomes + 1
    place = branches.entries.row[listed] * stride + branches.entries.outcome[listed]
    outcome = space.outcome(log.next_state[used], log.terminated[used])
    ranks = SparseVector(place, branches.entry_rank[listed])
    rank = ranks.get(pair[used] * stride + outcome, _WENT_ON)

    found = classes(len(used), [branches.kind[pair[used]], rank])
    kind, rank = branches.kind[pair[used[found.first]]], rank[found.first, None]
    size = len(kind) * branches.rank.shape[1] * (len(branches.tables) + 1)
    check_memory(24.0 * size, "Matching the log with the rules", FEWER_BRANCHES)
    fits = np.where(rank == _WENT_ON, ~branches.ended[kind], branches.rank[kind] == rank)
    idle, cell = branches.idle(kind, fits), cells.of_branch[:, kind]
    first = cell[:, np.arange(len(kind)), fits.argmax(axis=1)]
    shown = ((cell == first[..., None]) | ~fits).all(axis=2) & ~idle
    return Events(used, found.of, kind, fits, idle, shown, cell, first)


def shown_counts(found: Events, cells: FactorCells) -> Float[np.ndarray, " cell"]:
    weight = (found.shown * found.counts).ravel()
    return np.bincount(found.first_cell.ravel(), weight, cells.none + 1).astype(float)


class Hidden(NamedTuple):
    """Each of `count[pattern]` transitions used the cells of one of its pattern's possible ways."""

    counts: Int[np.ndarray, " pattern"]
    cell: Int[np.ndarray, "pattern way factor"]
    possible: Bool[np.ndarray, "pattern way"]


def _patterns(found: Events, chosen: Int[np.ndarray, " chosen"], cells: FactorCells) -> Hidden:
    """The chosen events, with the factors that they show left out."""
    shape = cells.branches.shape
    value = np.indices(shape).reshape(len(shape), 1, -1)
    distinct = found.fits[chosen] & ~(found.idle[:, chosen, None] & (value > 0)).any(axis=0)
    cell = np.where(found.hidden[:, chosen, None] & distinct, found.cell[:, chosen], cells.none)
    order = np.argsort(~distinct, axis=1, kind="stable")[:, : distinct.sum(axis=1).max()]
    cell = np.take_along_axis(np.moveaxis(cell, 0, -1), order[..., None], axis=1)
    same = equal_rows(cell)
    count, cell = np.bincount(same.of, found.counts[chosen]).astype(int), cell[same.first]
    return Hidden(count, cell, (cell != cells.none).any(axis=2))


class Imputed(NamedTuple):
    """Draws of the counts that some cells hide. Each is the end of its own chain."""

    cell: Int[np.ndarray, " hidden"]
    counts: Float[np.ndarray, "chain hidden"]
    settled: bool


NOTHING_HIDDEN = Imputed(np.zeros(0, int), np.zeros((1, 0)), True)


def impute(found: Events, concentration: Float[np.ndarray, " cell"], cells: FactorCells) -> Imputed:
    """Draw the hidden values given the probabilities, and then the probabilities, in turn.

    The chains start far apart. Where the log says little they are slow to meet, so stopping early
    leaves the posterior too wide and not too narrow.
    """
    learned = np.array([table.factor.probability is None for table in cells.branches.tables], bool)
    chosen = np.flatnonzero(found.hidden[learned].any(axis=0))
    if not len(chosen):
        return NOTHING_HIDDEN
    hidden, rng = _patterns(found, chosen, cells), np.random.default_rng(0)
    own = np.flatnonzero(np.isin(cells.row, cells.row[hidden.cell]))
    cell, alpha, given = np.searchsorted(own, hidden.cell), concentration[own], cells.given[own]
    row = np.unique(cells.row[own], return_inverse=True)[1]
    ways = np.repeat(np.arange(hidden.possible.size), cell.shape[2])
    uses = sparse.csr_array((given[cell.ravel()] == 0, (ways, cell.ravel())), dtype=float,
                            shape=(hidden.possible.size, len(own)))  # fmt: skip
    check_memory(24.0 * _CHAINS * (cell.size + len(own)), "Sampling the shocks", FEWER_BRANCHES)
    sweeps = int(np.clip(_VARIATES / _CHAINS / (hidden.possible.sum() + len(own)), *_SWEEPS))
    count, spreads = np.zeros((_CHAINS, len(own))), []
    weight = rng.standard_gamma(1 / np.bincount(row)[row], count.shape)
    for sweep in range(sweeps):
        weight = np.maximum(weight, 1e-30)
        total = np.add.reduceat(weight, np.flatnonzero(np.diff(row, prepend=-1)), axis=1)
        probability = np.where(given > 0, given, weight / total[:, row])
        way = probability[:, cell].prod(axis=-1) * hidden.possible
        taken = rng.multinomial(hidden.counts, way / way.sum(axis=-1, keepdims=True))
        count = taken.reshape(_CHAINS, -1) @ uses
        weight = rng.standard_gamma(alpha + count)
        if sweep in (sweeps // 2, sweeps - 1):
            spreads.append(probability.std(axis=0))
    return Imputed(own, count, bool((spreads[0] <= 1.5 * spreads[1] + 0.01).all()))
