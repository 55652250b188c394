"""Does the log bear out what a `Dynamics` claims of its factors?

A factor is said to depend on its parents alone. Each transition has a residual: what it says of the
factor's value, less the row's probabilities. If the claim holds, residuals have mean 0 whatever the
other columns are, even where the value is hidden. They are set against each other column, within
rows, by the test of Cochran, Mantel and Haenszel: once over all rows, and once row by row, since
effects in different rows may cancel. Each statistic is the smaller of two, with the test's own
variance and with the residuals' empirical one. The first fails where values are hidden more in
some states than in others, and the second where a value is rare.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import chdtrc

from bayes_irl._util.checks import Check
from bayes_irl.data.labels import label_index, sort_labels
from bayes_irl.data.log import Log
from bayes_irl.data.space import Space
from bayes_irl.dynamics.rules.applied import Factor
from bayes_irl.dynamics.rules.factor_counts import Events, FactorCells, events
from bayes_irl.dynamics.rules.factored import FactoredPosterior
from bayes_irl.rewards.cells import columns_of

LEVEL = 0.05
"""The share of logs in which some check fails, if all the claims hold."""

_MOST_LEVELS = 5  # a column or a factor with more values is cut into this many groups
_LEAST_VISITS, _MOST_ROWS = 30, 50  # of the rows that are tested one by one
_MOST_TRANSITIONS = 200_000


class _Residuals(NamedTuple):
    used: Int[np.ndarray, " transition"]  # positions in `Events.decision`
    row: Int[np.ndarray, " transition"]
    value: Float[np.ndarray, "transition group"]


def check_claims(log: Log, space: Space, posterior: FactoredPosterior) -> list[Check]:
    cells, mean = posterior.cells, posterior.rows.factors.mean
    found = events(log, space, cells)
    stride = 1 + len(found.of) // _MOST_TRANSITIONS
    found = found._replace(decision=found.decision[::stride], of=found.of[::stride])
    tests: list[tuple[Factor, dict]] = []
    for at, table in enumerate(cells.branches.tables):
        residuals = _residuals(found, cells, mean, at)
        if not len(residuals.used):
            continue
        if table.factor.probability is not None:
            expected = _grouped(table.factor.probability[None], table.factor.probability[None])[0]
            tests.append((table.factor, {None: _fit(residuals.value, expected)}))
        others = _others(log, found, cells, at)
        p_values = {name: _dependence(residuals, x[residuals.used]) for name, x in others}
        tests.append((table.factor, {name: p for name, p in p_values.items() if p is not None}))
    total = sum(len(p_values) for _, p_values in tests)
    return [_claim(factor, p_values, total) for factor, p_values in tests if p_values]


def _claim(factor: Factor, p_values: dict, tests: int) -> Check:
    name = min(p_values, key=p_values.__getitem__)
    p_value = min(p_values[name] * tests, 1.0)
    check = "probabilities" if name is None else "independence"
    if p_value >= LEVEL:
        return Check(None, check, True, p_value, LEVEL, 1.0, "")
    size = f"p = {p_value:.2g}" if p_value > 1e-12 else "p < 1e-12"
    if name is None:
        fault = f"The log does not fit the probabilities given for {factor.name} ({size})"
        return Check(
            None,
            check,
            False,
            p_value,
            LEVEL,
            1.0,
            f"{fault}: list its values alone, to learn them.",
        )
    mend = f"try given={{{factor.name!r}: {[*factor.parents, name]!r}}}"
    if factor.probability is not None:
        mend = f"list its values alone, and {mend}"
    fault = (
        f"In the log, {factor.key} depends on {name}, and the rules say that it does not ({size})"
    )
    return Check(
        None, check, False, p_value, LEVEL, 1.0, f"{fault}, so the answer may be wrong: {mend}."
    )


def _grouped(
    amount: Float[np.ndarray, "case value"], probability: Float[np.ndarray, "case value"]
) -> Float[np.ndarray, "case group"]:
    """Many values are merged into a few runs, which are about equally probable."""
    if amount.shape[1] <= _MOST_LEVELS:
        return amount
    middle = probability.cumsum(axis=1) - probability / 2
    group = np.minimum(middle * _MOST_LEVELS, _MOST_LEVELS - 1).astype(int)
    return np.stack([(amount * (group == g)).sum(axis=1) for g in range(_MOST_LEVELS)], axis=1)


def _residuals(
    found: Events, cells: FactorCells, mean: Float[np.ndarray, " cell"], at: int
) -> _Residuals:
    """For the transitions that bear on this factor, and show which row of it was read."""
    shape = [table.shape[1] for table in cells.branches.tables]
    weight = mean[found.cell].prod(axis=0) * found.fits + 1e-300 * found.fits
    others = tuple(axis + 1 for axis in range(len(shape)) if axis != at)
    said = weight.reshape(len(weight), *shape).sum(axis=others) / weight.sum(axis=1, keepdims=True)
    row = (found.first_cell[at] - cells.first[at]) // shape[at]
    rows = (found.cell[at] - cells.first[at]) // shape[at]
    clear = ((rows == row[:, None]) | ~found.fits).all(axis=1) & ~found.idle[at]
    expected = cells.tables(mean)[at][row]
    used = np.flatnonzero(clear[found.of])
    return _Residuals(
        used, row[found.of[used]], _grouped(said - expected, expected)[found.of[used]]
    )


def _others(
    log: Log, found: Events, cells: FactorCells, at: int
) -> Iterator[tuple[str, np.ndarray]]:
    """What the factor is said not to depend on, by name, as a rank for each transition."""
    tables = cells.branches.tables
    pair = set()
    for labels, default, codes in (
        (log.states, "state", log.state),
        (log.actions, "action", log.action),
    ):
        present, position = np.unique(codes[found.decision], return_inverse=True)
        for name, column in columns_of(labels[present], default).items():
            pair.add(name)
            if name not in tables[at].factor.parents:
                yield name, sort_labels(label_index(column, name))[0][position]
    by_rule = cells.branches.idle(found.kind, cells.branches.rank[found.kind])
    for other, (factor, _, _) in enumerate(tables):
        # One that the log may hide says something of this factor, as one that follows from it does.
        shown = (found.shown[other] | by_rule[other]).all()
        apart = other < at or (other > at and pair.issuperset(factor.parents))
        if shown and apart and factor.key not in (*tables[at].factor.parents, "terminated"):
            value = (found.first_cell[other] - cells.first[other]) % len(factor.values)
            yield factor.key, np.where(by_rule[other], -1, value)[found.of]


def _dependence(residuals: _Residuals, rank: Int[np.ndarray, " transition"]) -> float | None:
    """A p-value, or None if the other column never varies within a row."""
    level = np.unique(rank, return_inverse=True)[1]
    if level.max() >= _MOST_LEVELS:
        share = np.bincount(level) / len(level)
        level = ((share.cumsum() - share / 2) * _MOST_LEVELS).astype(int)[level]
    row = pd.factorize(residuals.row)[0]
    visits = np.bincount(row)
    x, r = (_centred(a, row, visits) for a in (np.eye(level.max() + 1)[level], residuals.value))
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
    p_values = [chdtrc(freedom, size) for size, freedom in (pooled, apart) if freedom]
    return min(p_values) * min(len(p_values), len(visits)) if p_values else None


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


def _fit(residual: Float[np.ndarray, "transition group"], expected: np.ndarray) -> float:
    """Pearson's test of given probabilities."""
    null = len(residual) * (np.diag(expected) - np.outer(expected, expected))
    size, freedom = _quadratic(residual.sum(axis=0), null, residual.T @ residual)
    return float(chdtrc(freedom, size)) if freedom else 1.0
