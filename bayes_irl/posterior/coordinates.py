"""Labels as ArviZ coordinates, which must survive a netCDF file."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.arviz_data import by_chain
from bayes_irl.data.labels import levels
from bayes_irl.data.log import UNKNOWN
from bayes_irl.data.space import Space
from bayes_irl.posterior.tracing import Site, Values

_RECORDED_AXES = {
    "transitions": ("state", "action", "next_state"),
    "policy": ("state", "action"),
    "start": ("state",),
}


def coordinate(labels: pd.Index) -> np.ndarray:
    """Numbers stay numbers. Any other label becomes text, with several columns joined."""
    if labels.dtype.kind in "iuf":
        return labels.to_numpy()
    rows = zip(*(column.tolist() for column in levels(labels)), strict=True)
    return np.array([", ".join(map(str, row)) for row in rows], object)


def outcome_coordinate(space: Space) -> np.ndarray:
    """Each outcome as text, and then "elsewhere"."""
    states = [str(state) for state in coordinate(space.states).tolist()]
    endings = ["(end)" if at == UNKNOWN else f"{states[at]} (end)" for at in space.endings]
    return np.array([*states, *endings, "(elsewhere)"], object)


def site_group(
    values: Values, sites: dict[str, Site], space: Space, taken: Collection[str]
) -> xr.Dataset:
    """An axis named state, action, next_state or after a column of the log gets those labels.

    One with no name, or with a name that is in use for something else, is called <site>_dim_<n>.
    """
    columns = [column.unique() for column in (*levels(space.states), *levels(space.actions))]
    known = {(column.name, len(column)): column for column in columns}
    whole = {"state": space.states, "next_state": space.states, "action": space.actions}
    known |= {(axis, len(labels)): labels for axis, labels in whole.items()}
    variables, coords = {}, {}  # type: ignore[var-annotated]
    for site, array in values.items():
        name = site.replace("/", ".")  # netCDF takes no slash
        dims: list[str] = []
        usual = (*_RECORDED_AXES.get(site, ()), *[None] * array.ndim)
        for number, (own, size) in enumerate(zip(sites[site].axes, array.shape[1:], strict=True)):
            axis = own or usual[number] or ""
            clashes = axis in (*taken, *values, *dims, "") or "/" in axis
            if clashes or len(coords.get(axis, range(size))) != size:
                axis = f"{name}_dim_{number}"
            coords[axis] = coordinate(known.get((axis, size), pd.RangeIndex(size)))
            dims.append(axis)
        variables[name] = (tuple(dims), array)
    return by_chain(variables, coords)
