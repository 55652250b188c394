"""Rewards and masks given as arrays: labelled ones by label, bare ones by position."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.labels import levels, plain_labels
from bayes_irl.rewards.cells import Cells, Domain, Term, unnamed_ending


def array_terms(array: Any, domain: Domain, what: str) -> list[Term]:
    cells, values = on_cells(array, domain, what)
    mend = "Give a finite number there; a label that the array lacks counts as nan."
    return [cells.finite_term(values, what, mend)]


def on_cells(
    array: Any, domain: Domain, what: str
) -> tuple[Cells, Float[np.ndarray, "#stage row column"]]:
    """An array's values; NaN where it has no such label."""
    if not isinstance(array, xr.DataArray):
        table, cells = _bare(array, domain, what), domain.cells(domain.on("state", "action"), what)
        first = cells.pairs.first
        return cells, table[domain.state[first], domain.action[first]][None, :, None]
    columns = [columns_of(str(dimension), domain, what) for dimension in array.dims]
    cells = domain.cells([name for names in columns for name in names], what)
    if cells.unnamed is not None:
        raise unnamed_ending(what)
    where = [
        _positions(array, str(dimension), names, cells, domain, what)
        for dimension, names in zip(array.dims, columns, strict=True)
    ]
    values = _numbers(array.values, what)[tuple(where)]
    for position in where:
        values = np.where(position < 0, np.nan, values)
    return cells, np.asarray(values)


def columns_of(key: str, domain: Domain, what: str) -> list[str]:
    """The columns that a dimension stands for: itself, or all those of the axis that it names."""
    if key not in domain.axis and key in domain.axis.values():
        return [name for name, axis in domain.axis.items() if axis == key]
    domain.require([key], what)
    return [key]


def _bare(array: Any, domain: Domain, what: str) -> Float[np.ndarray, "state action"]:
    values, (states, actions) = _numbers(array, what), domain.space.shape
    if values.shape != (states, actions):
        raise InputError(
            f"{what} has shape {values.shape}, but there are {states:,} states and {actions:,} "
            "actions. Declare them all with states= and actions=, or pass an xarray.DataArray "
            "over any of stage, state, action and next_state."
        )
    _check_order(states, "state", domain.on("state"), domain, what)
    _check_order(actions, "action", domain.on("action"), domain, what)
    return values


def _numbers(array: Any, what: str) -> np.ndarray:
    try:
        values = np.asarray(array)
        if values.dtype.kind in "biufO" and values.size:
            values = values.astype(float, copy=False)
            return np.where(array.mask, np.nan, values) if np.ma.is_masked(array) else values
    except (TypeError, ValueError):
        pass
    raise InputError(f"{what} is not an array of real numbers. Give a number in every cell.")


def _positions(
    array: xr.DataArray, dimension: str, names: list[str], cells: Cells, domain: Domain, what: str
) -> np.ndarray:
    """Where each cell's label stands along one dimension; -1 if nowhere."""
    if dimension in array.coords:
        own = array.get_index(dimension)
    else:
        own = _index([domain.labels[name] for name in names])
        _check_order(array.sizes[dimension], dimension, names, domain, what)
    if isinstance(own, pd.MultiIndex):
        parts = [str(name) for name in own.names]
        for renamed in (parts, [f"next_{name}" for name in parts]):
            if sorted(renamed) == sorted(names):
                own = own.reorder_levels([renamed.index(name) for name in names])
    own = _index([pd.Series(plain_labels(level.to_numpy()), dtype=object) for level in levels(own)])
    if own.has_duplicates:
        raise InputError(f"{what} has {dimension} {own[own.duplicated()].tolist()[0]!r} twice.")
    wanted = _index([cells.labels[name].ravel() for name in names])
    found = own.get_indexer(wanted)
    if len(found) and (found < 0).all():
        raise InputError(
            f"{what} has none of the labels of {dimension}, such as {wanted[0]!r}. "
            f"{suggest(wanted[0], own.tolist())} Give the array the log's labels as coordinates."
        )
    return found.reshape(cells.labels[names[0]].shape)


def _index(columns: list[Any]) -> pd.Index:
    lists = [column.tolist() for column in columns]
    labels = lists[0] if len(lists) == 1 else list(zip(*lists, strict=True))
    return pd.Index(labels, dtype=object, tupleize_cols=False)


def _check_order(size: int, dimension: str, names: list[str], domain: Domain, what: str) -> None:
    """A dimension without labels must leave no doubt about them."""
    labels = domain.labels[names[0]]
    if size != len(labels):
        raise InputError(
            f"{what} has {size:,} entries along {dimension}, where {len(labels):,} are needed. "
            "Give the array coordinates, or mend its length."
        )
    if domain.space.declared or (len(names) == 1 and labels.tolist() == list(range(size))):
        return
    raise InputError(
        f"{what} has no labels, so its order along {dimension} is a guess. Pass both states= and "
        "actions= to read_log, or use an xarray.DataArray with coordinates."
    )
