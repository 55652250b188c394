"""Labels as ArviZ coordinates, which must survive a netCDF file."""

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.arviz_data import by_chain
from bayes_irl.data.labels import levels
from bayes_irl.data.log import UNKNOWN
from bayes_irl.data.space import Space
from bayes_irl.dynamics.program.tracing import Bound, Site, Values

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


def _known_axes(states: pd.Index, actions: pd.Index) -> dict[tuple[Hashable, int], pd.Index]:
    """The labels of an axis, by its name and size."""
    columns = [column.unique() for column in (*levels(states), *levels(actions))]
    whole = {"state": states, "next_state": states, "action": actions}
    known = {(column.name, len(column)): column for column in columns}
    return known | {(axis, len(labels)): labels for axis, labels in whole.items()}


def _axes(name: str, site: Site) -> list[tuple[str, int]]:
    """The name, or "", and the size of each of a site's axes."""
    usual = (*_RECORDED_AXES.get(name, ()), *[""] * site.value.ndim)
    return [(own or usual[i], site.value.shape[i]) for i, own in enumerate(site.axes)]


def in_site_order(draws: xr.DataArray, name: str, site: Site, bound: Bound) -> xr.DataArray:
    """Labelled draws of a site, with their axes and labels in the order that the program uses."""
    axes, known = _axes(name, site), _known_axes(bound.data.states, bound.data.actions)
    draws = draws.transpose("chain", "draw", ..., missing_dims="ignore")
    dims = [dim for dim in draws.dims if dim not in ("chain", "draw")]
    if sorted(named := [axis for axis, _ in axes]) == sorted(map(str, dims)):
        draws, dims = draws.transpose(..., *named), list(named)
    for dim, (axis, size) in zip(dims, axes, strict=False):
        given, numbers = pd.Index(draws[dim].to_numpy()).map(str), pd.RangeIndex(size)
        # Unless the user named it, an axis numbered from 0 is in the program's own order.
        named_as = [known[key] for key in ((dim, size), (axis, size)) if key in known]
        choices = [numbers, *named_as] if (dim, size) not in known else [*named_as, numbers]
        for labels in (*choices, *known.values()):
            wanted = pd.Index(coordinate(labels)).map(str)
            if given.is_unique and sorted(given) == sorted(wanted):
                draws = draws.isel({dim: given.get_indexer(wanted)})
                break
        else:
            if named_as and len(given) == size:
                odd = given.difference(pd.Index(coordinate(named_as[0])).map(str))
                raise bound.error(
                    f"samples of {name!r} have labels along {dim!r} that are not the log's, such "
                    f"as {[*odd, *given][0]!r}. Give draws for these states and actions."
                )
    return draws


def site_group(
    values: Values, sites: dict[str, Site], space: Space, taken: Collection[str]
) -> xr.Dataset:
    """An axis named state, action, next_state or after a column of the log gets those labels.

    One with no name, or with a name that is in use for something else, is called <site>_dim_<n>.
    """
    known = _known_axes(space.states, space.actions)
    variables, coords = {}, {}  # type: ignore[var-annotated]
    for site, array in values.items():
        name = site.replace("/", ".")  # netCDF takes no slash
        dims: list[str] = []
        for number, (axis, size) in enumerate(_axes(site, sites[site])):
            clashes = axis in (*taken, *values, *dims, "") or "/" in axis
            if clashes or len(coords.get(axis, range(size))) != size:
                axis = f"{name}_dim_{number}"
            coords[axis] = coordinate(known.get((axis, size), pd.RangeIndex(size)))
            dims.append(axis)
        variables[name] = (tuple(dims), array)
    return by_chain(variables, coords)
