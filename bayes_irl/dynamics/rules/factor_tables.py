"""A `Dynamics`, fitted: its posterior, its checks, and its factors by label."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from jaxtyping import Float

from bayes_irl._util.arviz_data import by_chain
from bayes_irl._util.compiled import compiled, our_modes
from bayes_irl.data.labels import label_index
from bayes_irl.dynamics.coordinates import coordinate
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Fitted, Keyed, bad_fit
from bayes_irl.dynamics.rules.branches import FactorTable
from bayes_irl.dynamics.rules.factored import FactoredPosterior, FactorRows
from bayes_irl.dynamics.rules.independence import check_claims
from bayes_irl.uncertainty.draws import Stream, random_key

_MOST_NUMBERS = 2_000_000  # of one factor's draws; beyond it, ArviZ gets the most visited rows
_UNSETTLED = (
    "The log hides so much of the shocks that their sampler had not settled, so their posterior "
    "may be too wide: give them fewer values, or their probabilities."
)


def described(fitted: Fitted, evidence: Evidence, draws: int, seed: int) -> Fitted:
    """With the checks of the rules, and the draws of their factors for ArviZ."""
    posterior: Any = fitted.transitions
    learned = any(table.factor.probability is None for table in posterior.cells.branches.tables)
    groups = (("posterior", _factor_draws(posterior, draws, seed)),) if learned else ()
    checks = check_claims(evidence.pooled, evidence.space, posterior)
    if not posterior.imputed.settled:
        checks.insert(0, bad_fit(_UNSETTLED))
    return replace(fitted, groups=groups, checks=tuple(checks))


@compiled
def _draws(factors: FactorRows, keys: Any, cell: Any) -> Float[Array, "draw cell"]:
    """The draws that are planned in, since the transitions are the joint program's first site."""
    return jax.lax.map(lambda key: Keyed(key).sample("transitions", factors)[cell], keys)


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
        axes, most = (
            (f"{name}_given", f"{name}_value"),
            max(_MOST_NUMBERS // (draws * table.shape[1]), 1),
        )
        rows = np.sort(np.argsort(-count.sum(axis=1), kind="stable")[:most])
        coords[axes[1]] = coordinate(label_index(table.factor.values, name))
        if table.factor.parents:
            coords[axes[0]] = _settings(table)[rows]
        chosen[name] = (axes, cell[rows]) if table.factor.parents else (axes[1:], cell[0])
    wanted = np.concatenate([cell.ravel() for _, cell in chosen.values()])
    keys = np.stack([random_key(seed, Stream.MODEL, index) for index in range(draws)])
    with our_modes():
        drawn = np.asarray(_draws(posterior.rows.factors, keys, wanted))
    return by_chain(
        {k: (axes, drawn[:, wanted.searchsorted(cell)]) for k, (axes, cell) in chosen.items()},
        coords,
    )
