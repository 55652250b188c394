"""A `Dynamics`, fitted: the draws of its factors by label, and the checks of what it claims."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from jaxtyping import Float, Int

from bayes_irl._util.arviz_data import by_chain
from bayes_irl._util.checks import Check, within
from bayes_irl.data.counts import Space
from bayes_irl.data.labels import label_index, sort_labels
from bayes_irl.data.log import Log
from bayes_irl.dynamics.evidence import RESULT_NAMES, Evidence, coordinate
from bayes_irl.dynamics.joint import Fitted, Keyed, bad_fit
from bayes_irl.dynamics.rules.applied import Factor
from bayes_irl.dynamics.rules.branches import FactorTable
from bayes_irl.dynamics.rules.factor_counts import Events, FactorCells, events
from bayes_irl.dynamics.rules.factored import FactoredPosterior, factored_transitions
from bayes_irl.dynamics.rules.independence import (
    LEVEL,
    MOST_TRANSITIONS,
    Discrepancy,
    dependences,
    goodness_of_fit,
    grouped,
)
from bayes_irl.rewards.cells import columns_of
from bayes_irl.uncertainty.draws import Stream, draw_key, map_draws, seed_key

_LISTED = 3  # rows in a message
_UNSETTLED = (
    "The log hides so much of the shocks that their sampler had not settled, so their posterior "
    "may be too wide: give them fewer values, or their probabilities."
)
_MOST_NUMBERS = 2_000_000  # of one factor's draws; beyond it, ArviZ gets the most visited rows


def fit_rules(evidence: Evidence, policy: Any, start: Any, draws: int, seed: int) -> Fitted:
    log = evidence.pooled
    posterior = factored_transitions(log, evidence)
    learned = posterior.visits is not None
    groups = (("posterior", _factor_draws(posterior, draws, seed)),) if learned else ()
    checks = tuple(check_rules(log, evidence.space, posterior))
    return Fitted(posterior, policy, start, groups, checks)


def _drawn_cells(shared: tuple, index: Array) -> Float[Array, " cell"]:
    """The draw that is planned in, since the transitions are the joint program's first site."""
    factors, seed, cell = shared
    return Keyed(draw_key(seed, Stream.MODEL, index)).sample("transitions", factors)[cell]


def _settings(table: FactorTable) -> np.ndarray:
    if table.settings.shape[1] == 1:
        return coordinate(pd.Index(table.settings.iloc[:, 0]))
    return coordinate(pd.MultiIndex.from_frame(table.settings))


def _factor_draws(posterior: FactoredPosterior, draws: int, seed: int) -> xr.Dataset:
    """Each learned factor, over `<name>_given` if it has parents, and over `<name>_value`."""
    cells, chosen, coords = posterior.cells, {}, {}
    numbers = cells.tables(np.arange(len(cells.row)))
    for table, cell, count in zip(
        cells.branches.tables, numbers, cells.tables(posterior.counts), strict=True
    ):
        if table.factor.probability is not None:
            continue
        name = table.factor.key.replace("/", ".")  # netCDF takes no slash
        name = f"{name}_shock" if name in RESULT_NAMES else name
        axes = f"{name}_given", f"{name}_value"
        most = max(_MOST_NUMBERS // (draws * table.shape[1]), 1)
        rows = np.sort(np.argsort(-count.sum(axis=1), kind="stable")[:most])
        coords[axes[1]] = coordinate(label_index(table.factor.values, name))
        if table.factor.parents:
            coords[axes[0]] = _settings(table)[rows]
        chosen[name] = (axes, cell[rows]) if table.factor.parents else (axes[1:], cell[0])
    wanted = np.concatenate([cell.ravel() for _, cell in chosen.values()])
    drawn = map_draws(_drawn_cells, (posterior.factors, seed_key(seed), wanted), range(draws))
    return by_chain(
        {k: (axes, drawn[:, wanted.searchsorted(cell)]) for k, (axes, cell) in chosen.items()},
        coords,
    )


def check_rules(log: Log, space: Space, posterior: FactoredPosterior) -> Iterator[Check]:
    if not posterior.imputed.settled:
        yield bad_fit(_UNSETTLED)
    yield from _unvisited(posterior)
    yield from _claims(log, space, posterior)


def _unvisited(posterior: FactoredPosterior) -> Iterator[Check]:
    """The rows under named parents that some pair reads, and of which the logs say nothing."""
    branches = posterior.cells.branches
    counts = posterior.cells.tables(posterior.counts)
    for table, count, idle in zip(branches.tables, counts, branches.idle_by_kind, strict=True):
        read = np.unique(table.cell[~idle] // table.shape[1])
        rows = read[count[read].sum(axis=1) == 0]
        if not (table.factor.named_parents and len(rows)):
            continue
        settings = table.settings.iloc[rows[:_LISTED]].to_dict("records")
        named = [", ".join(f"{k} = {v!r}" for k, v in row.items()) for row in settings]
        if len(rows) > _LISTED:
            named.append(f"and in {len(rows) - _LISTED:,} more of its rows")
        fault = (
            f"The logs never show {table.factor.key} where {'; '.join(named)}, so the draws allow "
            "for any probabilities there: log those cases, or name fewer parents in given=."
        )
        yield within("unvisited", len(rows), 0, 0, fault=fault)


def _claims(log: Log, space: Space, posterior: FactoredPosterior) -> list[Check]:
    cells, mean = posterior.cells, posterior.factors.mean
    found = events(log, space, cells)
    stride = 1 + len(found.of) // MOST_TRANSITIONS
    found = found._replace(decision=found.decision[::stride], of=found.of[::stride])
    pair = _ranked_columns(log, found.decision)
    tests: list[tuple[Factor, list[Discrepancy]]] = []
    for at, (factor, _, _) in enumerate(cells.branches.tables):
        used, row, residuals = _residuals(found, cells, mean, at)
        if not len(used):
            continue
        if factor.probability is not None:
            tests.append((factor, [goodness_of_fit(residuals, factor.probability)]))
        others = ((name, rank[used]) for name, rank in _others(pair, found, cells, at))
        tests.append((factor, dependences(residuals, row, others)))
    total = sum(len(findings) for _, findings in tests)
    return [_claim(factor, min(findings), total) for factor, findings in tests if findings]


def _claim(factor: Factor, finding: Discrepancy, tests: int) -> Check:
    """With Bonferroni's correction for all the tests."""
    p_value = min(finding.p_value * tests, 1.0)
    size = f"p = {p_value:.2g}" if p_value > 1e-12 else "p < 1e-12"
    if finding.column is None:
        fault = (
            f"The log does not fit the probabilities given for {factor.name} ({size}): list its "
            "values alone, to learn them."
        )
        return within("probabilities", p_value, LEVEL, 1, fault=fault)
    mend = f"try given={{{factor.name!r}: {[*factor.parents, finding.column]!r}}}"
    if factor.probability is not None:
        mend = f"list its values alone, and {mend}"
    fault = (
        f"In the log, {factor.key} depends on {finding.column}, and the rules say that it does not "
        f"({size}), so the answer may be wrong: {mend}."
    )
    return within("independence", p_value, LEVEL, 1, fault=fault)


def _residuals(
    found: Events, cells: FactorCells, mean: Float[np.ndarray, " cell"], at: int
) -> tuple[Int[np.ndarray, " used"], Int[np.ndarray, " used"], Float[np.ndarray, "used group"]]:
    """The transitions that show which row of this factor they read, that row, and the residuals."""
    shape = cells.branches.shape
    weight = mean[found.cell].prod(axis=0) * found.fits + 1e-300 * found.fits
    others = tuple(axis + 1 for axis in range(len(shape)) if axis != at)
    said = weight.reshape(len(weight), *shape).sum(axis=others) / weight.sum(axis=1, keepdims=True)
    row = (found.first_cell[at] - cells.first[at]) // shape[at]
    rows = (found.cell[at] - cells.first[at]) // shape[at]
    clear = ((rows == row[:, None]) | ~found.fits).all(axis=1) & ~found.idle[at]
    expected = cells.tables(mean)[at][row]
    used = np.flatnonzero(clear[found.of])
    return used, row[found.of[used]], grouped(said - expected, expected)[found.of[used]]


def _ranked_columns(log: Log, decisions: np.ndarray) -> dict[str, np.ndarray]:
    """Each state and action column, as the rank of its label in these decisions."""
    ranks = {}
    for axis, labels, codes in (
        ("state", log.states, log.state),
        ("action", log.actions, log.action),
    ):
        present, position = np.unique(codes[decisions], return_inverse=True)
        for name, column in columns_of(labels[present], axis).items():
            ranks[name] = sort_labels(label_index(column, name))[0][position]
    return ranks


def _others(
    pair: dict[str, np.ndarray], found: Events, cells: FactorCells, at: int
) -> Iterator[tuple[str, np.ndarray]]:
    """What the factor is said not to depend on, by name, as a rank for each transition."""
    tables = cells.branches.tables
    yield from (item for item in pair.items() if item[0] not in tables[at].factor.parents)
    by_rule = cells.branches.idle_by_kind[:, found.kind]
    for other, (factor, _, _) in enumerate(tables):
        # One that the log may hide says something of this factor, as one that follows from it does.
        shown = (found.shown[other] | by_rule[other]).all()
        apart = other < at or (other > at and pair.keys() >= set(factor.parents))
        if shown and apart and factor.key not in (*tables[at].factor.parents, "terminated"):
            value = (found.first_cell[other] - cells.first[other]) % len(factor.values)
            yield factor.key, np.where(by_rule[other], -1, value)[found.of]
