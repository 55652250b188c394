"""Draws as ArviZ takes them. This is the one place that knows which ArviZ is installed."""

import warnings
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
    variables: dict[str, tuple[tuple[str, ...], np.ndarray]], coords: dict[str, Any]
) -> xr.Dataset:
    """An ArviZ group from arrays over (draw, *dims). Consecutive draws make a chain."""
    data = {
        name: (("chain", "draw", *dims), np.stack(np.split(values, CHAINS)))
        for name, (dims, values) in variables.items()
    }
    group = xr.Dataset(data, coords)
    return group.assign_coords(chain=np.arange(CHAINS), draw=np.arange(group.sizes["draw"]))


def arviz_module() -> Any:
    """ArviZ, which is slow to import, and so is loaded on first use."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.x on import
        import arviz
    return arviz


def to_arviz(tree: xr.DataTree) -> Any:
    """An InferenceData under ArviZ 0.x; under 1.x, which takes trees, the tree itself."""
    return getattr(arviz_module(), "from_datatree", lambda same: same)(tree)
