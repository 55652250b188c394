"""One test of whether a factor depends on a column, for the check of rules and for their draft.

Each transition has a residual: what it says of the factor's value, less its row's probabilities.
If the factor depends on its parents alone, residuals have mean 0 whatever the other columns are,
even where the value is hidden. They are set against each other column, within rows, by the test of
Cochran, Mantel and Haenszel: once over all rows, and once row by row, since effects in different
rows may cancel. Each statistic is the smaller of two, with the test's own variance and with the
residuals' empirical one. The first fails where values are hidden more in some states than in
others, and the second where a value is rare.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import chdtrc

LEVEL = 0.05
"""The share of logs in which some check fails, if all the claims hold."""

MOST_TRANSITIONS = 200_000
"""A longer log is thinned."""

_MOST_LEVELS = 5  # a column or a factor with more values is cut into this many groups
_LEAST_VISITS, _MOST_ROWS = 30, 50  # of the rows that are tested one by one

Residuals = Float[np.ndarray, "transition group"]
Codes = Int[np.ndarray, " transition"]


class Discrepancy(NamedTuple):
    """One test. The strongest finding sorts first, even where p-values have underflowed."""

    p_value: float
    weakness: float  # minus the statistic for each degree of freedom
    column: str | None  # None for the test of given probabilities


def grouped(
    amount: Float[np.ndarray, "case value"], probability: Float[np.ndarray, "case value"]
) -> Float[np.ndarray, "case group"]:
    """Many values are merged into a few runs, which are about equally probable."""
    if amount.shape[1] <= _MOST_LEVELS:
        return amount
    group = _runs(probability)
    return np.stack([(amount * (group == g)).sum(axis=1) for g in range(_MOST_LEVELS)], axis=1)


def _runs(probability: Float[np.ndarray, "*case value"]) -> Int[np.ndarray, "*case value"]:
    middle = probability.cumsum(axis=-1) - probability / 2
    return np.minimum(middle * _MOST_LEVELS, _MOST_LEVELS - 1).astype(int)


def indicators(rank: Codes) -> Float[np.ndarray, "transition group"]:
    """Which of a few levels each value is in. For a value that the log shows, it is a residual."""
    level = np.unique(rank, return_inverse=True)[1]
    if level.max() >= _MOST_LEVELS:
        level = _runs(np.bincount(level) / len(level))[level]
    return np.eye(level.max() + 1)[level]


def dependences(
    residuals: Residuals, row: Codes, columns: Iterable[tuple[str, Codes]]
) -> list[Discrepancy]:
    """A test against each column, given by name and as ranks, that varies within some row."""
    row = pd.factorize(row)[0]
    found = (_dependence(residuals, row, rank, name) for name, rank in columns)
    return [finding for finding in found if finding is not None]


def _dependence(residuals: Residuals, row: Codes, rank: Codes, name: str) -> Discrepancy | None:
    visits = np.bincount(row)
    x, r = (_centred(a, row, visits) for a in (indicators(rank), residuals))
    x *= np.sqrt(visits / np.maximum(visits - 1, 1))[row, None]
    spreads = [_by_row(a[:, :, None] * a[:, None], row) for a in (x, r)]
    spreads[0] /= visits[:, None, None]
    terms = (x[:, :, None] * r[:, None]).reshape(len(row), -1)
    total = _by_row(terms, row) * np.sqrt(1 - 1 / visits)[:, None]

    def statistic(rows: np.ndarray) -> tuple[float, int]:
        own = terms[np.isin(row, rows)]
        null = np.einsum("nab,ncd->acbd", spreads[0][rows], spreads[1][rows], optimize=True)
        return _quadratic(total[rows].sum(axis=0), null.reshape(own.shape[1], -1), own.T @ own)

    pooled = statistic(np.arange(len(visits)))
    largest = np.argsort(-visits)[: min(_MOST_ROWS, np.count_nonzero(visits >= _LEAST_VISITS))]
    apart = np.sum([(0, 0), *(statistic(one) for one in largest[:, None])], axis=0)
    tests = [(chdtrc(free, size), -size / free) for size, free in (pooled, apart) if free]
    if not tests:
        return None
    p_value, weakness = min(tests)
    return Discrepancy(p_value * min(len(tests), len(visits)), weakness, name)


def _by_row(values: np.ndarray, row: Int[np.ndarray, " transition"]) -> np.ndarray:
    sums = [np.bincount(row, column) for column in values.reshape(len(row), -1).T]
    return np.stack(sums, axis=1).reshape(-1, *values.shape[1:])


def _centred(values: np.ndarray, row: np.ndarray, visits: np.ndarray) -> np.ndarray:
    return values - (_by_row(values, row) / visits[:, None])[row]


def _quadratic(total: np.ndarray, *variances: np.ndarray) -> tuple[float, int]:
    """The least χ² statistic under these variances, and the first one's degrees of freedom."""
    found = []
    for variance in variances:
        size, direction = np.linalg.eigh(variance)
        kept = size > 1e-6
        found.append((((total @ direction[:, kept]) ** 2 / size[kept]).sum(), int(kept.sum())))
    return min(size for size, _ in found), found[0][1]


def goodness_of_fit(residuals: Residuals, probability: Float[np.ndarray, " value"]) -> Discrepancy:
    """Pearson's test of given probabilities."""
    expected = grouped(probability[None], probability[None])[0]
    null = len(residuals) * (np.diag(expected) - np.outer(expected, expected))
    size, freedom = _quadratic(residuals.sum(axis=0), null, residuals.T @ residuals)
    return Discrepancy(float(chdtrc(freedom, size)) if freedom else 1.0, 0.0, None)
