"""Draws as ArviZ takes them. This is the one place that knows which ArviZ is installed."""

import importlib
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayes_irl._util.arguments import whole_number
from bayes_irl._util.limits import check_limit

CHAINS = 4


def check_draws(draws: Any) -> int:
    """The number of draws, rounded up to fill the chains."""
    draws = check_limit(whole_number(draws, "draws"), "draws", "draws")
    return -(-draws // CHAINS) * CHAINS


def by_chain(
    variables: Mapping[str, tuple[tuple[str, ...], np.ndarray]], coords: dict[str, Any]
) -> xr.Dataset:
    """An ArviZ group from arrays over (draw, *dims). Consecutive draws make a chain."""
    data = {
        name: (("chain", "draw", *dims), np.stack(np.split(values, CHAINS)))
        for name, (dims, values) in variables.items()
    }
    group = xr.Dataset(data, coords)
    return group.assign_coords(chain=np.arange(CHAINS), draw=np.arange(group.sizes["draw"]))


def merged(groups: Iterable[tuple[str, xr.Dataset]]) -> xr.DataTree:
    """A tree of the groups. Those of one name are merged, over the draws that they share."""
    found: dict[str, xr.Dataset] = {}
    for name, group in groups:
        found[name] = found.get(name, xr.Dataset()).merge(group, join="inner", compat="override")
    return xr.DataTree.from_dict(found)


def arviz_module() -> Any:
    """ArviZ, which is slow to import, and so is loaded on first use."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.x on import
        import arviz
    return arviz


def to_arviz(tree: xr.DataTree) -> Any:
    """An InferenceData under ArviZ 0.x; under 1.x, which takes trees, the tree itself."""
    return getattr(arviz_module(), "from_datatree", lambda same: same)(tree)


def elpd_data(left_out: xr.DataArray, within: float, pareto_k: Any = 0.0) -> Any:
    """Leave-one-out log-likelihoods as `az.compare` takes them. `within` is their sum in the fit.

    Pareto k is 0 where nothing was reweighted.
    """
    pareto_k = xr.zeros_like(left_out) + pareto_k
    count, total = left_out.size, float(left_out.sum())
    shared: dict[str, Any] = {
        "se": float(np.sqrt(count * left_out.var())),
        "n_data_points": count,
        "warning": False,
    }
    shared |= {"n_samples": 1, "pareto_k": pareto_k, "scale": "log", "good_k": 0.7}
    arviz = arviz_module()
    if hasattr(arviz, "from_datatree"):
        named = {"elpd_loo": total, "p_loo": within - total, "loo_i": left_out.rename("loo_i")}
        order = "elpd_loo se p_loo n_samples n_data_points warning loo_i pareto_k scale good_k"
        return arviz.ELPDData({name: (shared | named)[name] for name in order.split()})
    kinds = importlib.import_module("arviz_stats.utils")  # early 1.x has one class for all kinds
    kind = getattr(kinds, "ELPDDataLOO", partial(kinds.ELPDData, kind="loo"))
    return kind(elpd=total, p=within - total, elpd_i=left_out, **shared)
