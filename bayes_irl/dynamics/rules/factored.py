"""The posterior of a `Dynamics`: Dirichlet rows for its factors, and the transitions they imply.

With R rows of a factor visited, a row has the prior Dirichlet(κ · base + even / R). The base is
what the other rows did. κ is fitted to the counts, but is at most (R - 1) / 2: a few rows that
agree say little of one more. Two kinds of row neither lend nor borrow, and have Dirichlet(even):
one whose values the log sometimes hides, and one with no visit under parents that the user named.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Bool, Float, Int
from numpyro.distributions import Distribution, constraints

from bayes_irl._util.compiled import compiled
from bayes_irl.data.labels import label_index
from bayes_irl.data.log import Log
from bayes_irl.dynamics.dirichlet.folds import fold_means, urn
from bayes_irl.dynamics.dirichlet.prior import MOST_CONCENTRATION, fit_concentration
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.rules.applied import Factor
from bayes_irl.dynamics.rules.factor_counts import (
    NOTHING_HIDDEN,
    FactorCells,
    Imputed,
    events,
    impute,
    shown_counts,
)
from bayes_irl.dynamics.transitions import TransitionPosterior
from bayes_irl.uncertainty.rows import DirichletRows

CERTAIN = 1e12
"""The visits of a pair about which the rules leave nothing to learn."""


class _Sampled(Distribution):
    """A distribution that can be drawn from, one key at a time, but has no density."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.unit_interval, 1)

    def draw(self, key: Any) -> Array:
        raise NotImplementedError

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if not sample_shape:
            return _draw(self, key)
        keys = jax.random.split(key, math.prod(sample_shape))
        return jax.lax.map(self.draw, keys).reshape(self.shape(sample_shape))


@compiled
def _draw(distribution: _Sampled, key: Any) -> Array:
    return distribution.draw(key)


class FactorRows(_Sampled):
    """The probabilities in all the factors' cells: an even mixture of Dirichlets over `imputed`."""

    pytree_data_fields = ("dirichlet", "given", "hidden", "imputed")

    def __init__(
        self, concentration: Float[np.ndarray, " cell"], cells: FactorCells, imputed: Imputed
    ) -> None:
        self.dirichlet = DirichletRows(concentration * (cells.given == 0), cells.row)
        self.given, self.hidden, self.imputed = cells.given, imputed.cell, imputed.counts
        super().__init__(event_shape=concentration.shape, validate_args=False)

    def draw(self, key: Any) -> Array:
        choice, key = jax.random.split(key)
        count = jnp.asarray(self.imputed)[jax.random.randint(choice, (), 0, len(self.imputed))]
        rows = copy.copy(self.dirichlet)
        rows.concentration = jnp.asarray(rows.concentration).at[self.hidden].add(count)
        return rows.sample(key) + self.given

    def mean_given(self, count: Float[np.ndarray, " hidden"]) -> Float[np.ndarray, " cell"]:
        hidden, row = np.bincount(self.hidden, count, len(self.given)), self.dirichlet.row
        alpha = self.dirichlet.concentration + hidden + self.given
        return alpha / np.bincount(row, alpha)[row]

    @property
    def mean(self) -> Float[np.ndarray, " cell"]:
        return reduce(np.add, map(self.mean_given, self.imputed)) / len(self.imputed)


class FactoredRows(_Sampled):
    """The entries' probabilities. Each is the sum, over its branches, of a product of factors."""

    pytree_data_fields = ("factors", "cell", "slot", "entry")

    def __init__(
        self, concentration: Float[np.ndarray, " cell"], cells: FactorCells, imputed: Imputed
    ) -> None:
        branches, (kinds, width) = cells.branches, cells.branches.rank.shape
        self.factors = FactorRows(concentration, cells, imputed)
        self.cell = cells.of_branch.reshape(-1, kinds * width)
        self.slot = (np.arange(kinds)[:, None] * width + branches.rank).ravel()
        entry = branches.kind[branches.entries.row] * width + branches.entry_rank
        self.entry = entry.astype(np.int32)
        super().__init__(event_shape=entry.shape, validate_args=False)

    def draw(self, key: Any) -> Array:
        branch = self.factors.draw(key)[self.cell].prod(axis=0)
        return jax.ops.segment_sum(branch, self.slot, len(self.slot))[self.entry]

    @property
    def branch_mean(self) -> Float[np.ndarray, " kind*branch"]:
        means = map(self.factors.mean_given, self.factors.imputed)
        total = reduce(np.add, (mean[self.cell].prod(axis=0) for mean in means))
        return total / len(self.factors.imputed)

    @property
    def mean(self) -> Float[np.ndarray, " entry"]:
        return np.bincount(self.slot, self.branch_mean, len(self.slot))[self.entry]

    def at(self, factors: Float[np.ndarray, " cell"]) -> Float[np.ndarray, " entry"]:
        return np.bincount(self.slot, factors[self.cell].prod(axis=0), len(self.slot))[self.entry]


@dataclass(frozen=True, eq=False, kw_only=True)
class FactoredPosterior(TransitionPosterior):
    """`visits` counts, for each pair, the transitions behind the least-seen row that it reads.

    It is None if the rules leave nothing to learn.
    """

    rows: FactoredRows
    cells: FactorCells
    before: Float[np.ndarray, " cell"]  # the prior's concentration
    shown: Float[np.ndarray, " cell"]
    imputed: Imputed

    def reweighted(self, factor: float) -> Self:
        """The same model with a prior `factor` times as strong, and the same hidden counts."""
        concentration = factor * self.before + self.shown
        return replace(self, rows=FactoredRows(concentration, self.cells, self.imputed))

    def folds(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The factors' rows are cross-validated, with each hidden count taken at its mean."""
        given, counts = self.cells.given, self.counts.round().astype(int)
        if self.visits is not None:
            prior = np.where(given > 0, CERTAIN * given, self.before)
            for planned, moved in fold_means(prior, counts * (given == 0), self.cells.row, rng):
                yield self.rows.at(planned), self.rows.at(moved)

    def before_data(self) -> Self:
        return replace(self, rows=FactoredRows(self.before, self.cells, NOTHING_HIDDEN))

    @property
    def factors(self) -> FactorRows:
        return self.rows.factors

    @property
    def prior_rows(self) -> DirichletRows | None:
        return None if self.visits is None else self.before_data().factors.dirichlet

    def left_out(self, evidence: Evidence, person: np.ndarray) -> np.ndarray | None:
        """The mean model's probability, with an urn in place of each learned factor's mean."""
        if len(self.imputed.cell):
            return None
        cells, mean, found = self.cells, self.factors.mean, np.ones(len(person))
        seen = events(evidence.pooled, evidence.space, cells)
        totals = np.bincount(cells.row, self.before)
        found[seen.decision] = (mean[seen.cell].prod(axis=0) * seen.fits).sum(axis=1)[seen.of]
        for first, shown in zip(seen.first_cell, seen.shown, strict=True):
            used = (shown & (cells.given[first] == 0))[seen.of]
            at, cell = seen.decision[used], first[seen.of[used]]
            row = cells.row[cell]
            found[at] *= urn(person[at], row, cell, self.before[cell], totals[row]) / mean[cell]
        return found

    @property
    def known(self) -> bool:
        return bool(np.isinf(self.support_count).all())

    @cached_property
    def support_count(self) -> Float[np.ndarray, "#stage state action"]:
        """The visits of the least-seen learned row that each pair reads; inf if it reads none."""
        branches, least = self.cells.branches, self._least_totals(self.counts).min(axis=1)
        least = np.where(least < CERTAIN, least.round(6), np.inf)
        return least[branches.kind].reshape(branches.entries.shape)

    def concentration(self) -> Float[np.ndarray, " entry"]:
        """With the right mean, and the weight of the least-seen row that each pair reads."""
        return self.pair_counts(self.before + self.counts)[self.entries.row] * self.rows.mean

    def factor_means(self) -> dict[str, pd.DataFrame]:
        """The mean probabilities of each factor's values in each row, and the row's visits."""
        cells, found = self.cells, {}
        numbers = (cells.tables(flat) for flat in (self.factors.mean, self.counts))
        for table, mean, count in zip(cells.branches.tables, *numbers, strict=True):
            name, parents = table.factor.name, list(table.factor.parents)
            rows = table.settings.set_index(parents).index if parents else pd.Index(["all"])
            frame = pd.DataFrame(mean, rows, label_index(table.factor.values, table.factor.key))
            frame.insert(frame.shape[1], "visits", count.sum(axis=1).round().astype(int), True)
            found[name] = frame
        return found

    @property
    def counts(self) -> Float[np.ndarray, " cell"]:
        """The counts that the log shows, plus the mean of those that it hides."""
        hidden = np.bincount(self.imputed.cell, self.imputed.counts.mean(axis=0), len(self.shown))
        return self.shown + hidden

    def pair_counts(self, counts: Float[np.ndarray, " cell"]) -> Float[np.ndarray, " pair"]:
        """For each pair, the total of the least row that it reads.

        Where that differs between branches, the unseen share 1 / (1 + total) is what is averaged.
        """
        least = self._least_totals(counts)
        unseen = (self.rows.branch_mean.reshape(least.shape) / (1 + least)).sum(axis=1)
        return np.maximum(1 / unseen - 1, 0).round(6)[self.cells.branches.kind]

    def _least_totals(self, counts: Float[np.ndarray, " cell"]) -> Float[np.ndarray, "kind branch"]:
        cells, idle = self.cells, self.cells.branches.idle_by_kind
        total = np.where(cells.given > 0, CERTAIN, np.bincount(cells.row, counts)[cells.row])
        return np.where(idle[..., None], CERTAIN, total[cells.of_branch]).min(0, initial=CERTAIN)


def factored_transitions(log: Log, evidence: Evidence) -> FactoredPosterior:
    assert evidence.branches is not None
    branches, cells = evidence.branches, FactorCells(evidence.branches)
    found = events(log, evidence.space, cells)
    shown, factors = shown_counts(found, cells), [table.factor for table in branches.tables]
    hides = np.isin(cells.row, cells.row[found.cell[found.hidden[..., None] & found.fits]])
    priors = map(_prior, factors, cells.tables(shown), cells.tables(hides))
    before = np.concatenate([*(prior.ravel() for prior in priors), [0]])
    imputed = impute(found, before + shown, cells)
    posterior = FactoredPosterior(
        branches.entries,
        branches.layout,
        rows=FactoredRows(before + shown, cells, imputed),
        cells=cells,
        before=before,
        shown=shown,
        imputed=imputed,
    )
    if (cells.given > 0).all():
        return posterior
    visits = posterior.pair_counts(posterior.counts)
    return replace(posterior, visits=visits.reshape(branches.entries.shape))


def _prior(
    factor: Factor, count: Int[np.ndarray, "row value"], hidden: Bool[np.ndarray, "row value"]
) -> Float[np.ndarray, "row value"]:
    count = np.where(hidden, 0, count)  # what such a row shows is no fair sample of it
    even, total = 1 / count.shape[1], count.sum(axis=1)
    visited = np.count_nonzero(total)
    if visited < 2:
        return np.full(count.shape, even)
    base = count.sum(axis=0) - count + even
    base /= base.sum(axis=1, keepdims=True)
    seen, most = count > 0, min(MOST_CONCENTRATION, (visited - 1) / 2)
    kappa = fit_concentration(base[seen], count[seen], total[total > 0], most)
    alone = hidden | ((total == 0) & factor.named_parents)[:, None]
    return np.where(alone, even, kappa * base + even / visited)
