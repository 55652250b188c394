"""The one place that knows which ArviZ is installed."""

import warnings
from typing import Any

import xarray as xr


def to_arviz(tree: xr.DataTree) -> Any:
    """An InferenceData under ArviZ 0.x; under 1.x, which takes trees, the tree itself."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.x on import
        import arviz

    return getattr(arviz, "from_datatree", lambda same: same)(tree)
