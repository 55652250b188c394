"""Rewards and masks given as values, in an array or a table, and matched to the log by label."""

import numbers
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Int

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.labels import levels, plain_labels
from bayes_irl.data.read import columns as reading
from bayes_irl.data.read.cells import Table, places
from bayes_irl.data.read.tables import read_table
from bayes_irl.rewards.cells import OUTCOME_AXES, Cells, Domain, Term, classes


def array_terms(array: Any, domain: Domain, what: str) -> list[Term]:
    cells, values = array_on_cells(array, domain, what)
    mend = "Give a finite number there; a label that the array lacks counts as nan."
    return [cells.finite_term(values, what, mend)]


def array_on_cells(
    array: Any, domain: Domain, what: str
) -> tuple[Cells, Float[np.ndarray, "#stage row column"]]:
    """An array's values; NaN where it has no such label."""
    if not isinstance(array, xr.DataArray):
        table, cells = _bare(array, domain, what), domain.cells(domain.on("state", "action"), what)
        first = cells.pairs.first
        return cells, table[domain.state[first], domain.action[first]][None, :, None]
    columns = [_columns_of(str(dimension), domain, what) for dimension in array.dims]
    cells = domain.named_cells([name for names in columns for name in names], what)
    where = [
        _positions(array, str(dimension), names, cells, domain, what)
        for dimension, names in zip(array.dims, columns, strict=True)
    ]
    values = real_numbers(array.values, what)[tuple(where)]
    for position in where:
        values = np.where(position < 0, np.nan, values)
    return cells, np.asarray(values)


def _columns_of(key: str, domain: Domain, what: str) -> list[str]:
    """The columns that a dimension stands for: itself, or all those of the axis that it names."""
    if key not in domain.axis and key in domain.axis.values():
        return domain.on(key)
    domain.require([key], what)
    return [key]


def _bare(array: Any, domain: Domain, what: str) -> Float[np.ndarray, "state action"]:
    values, (states, actions) = real_numbers(array, what), domain.space.shape
    if values.shape != (states, actions):
        raise InputError(
            f"{what} has shape {values.shape}, but there are {states:,} states and {actions:,} "
            "actions. Declare them all with states= and actions=, or pass an xarray.DataArray "
            "over any of stage, state, action and next_state."
        )
    _check_order(states, "state", domain.on("state"), domain, what)
    _check_order(actions, "action", domain.on("action"), domain, what)
    return values


def real_numbers(array: Any, what: str) -> np.ndarray:
    try:
        values = np.asarray(array)
        if values.dtype.kind in "biufO" and values.size:
            values = values.astype(float, copy=False)
            return np.where(array.mask, np.nan, values) if np.ma.is_masked(array) else values
    except (TypeError, ValueError, OverflowError):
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


@dataclass(frozen=True, eq=False, repr=False)
class RewardColumn:
    """One column of a table, whose `keys` say which cell each row is about."""

    table: Table
    keys: tuple[str, ...]
    name: str
    values: Float[np.ndarray, " row"]

    def __repr__(self) -> str:
        notes = "".join(f" ({note})" for note in self.table.notes)
        return f"column {self.name!r} of {self.table.source}{notes}"


def table_terms(source: Any, domain: Domain, what: str) -> list[Term]:
    column = reward_column(source, what)
    table = column.table
    if column.name in domain.axis and column.name != "reward":
        raise InputError(
            f"{table.source}: {column.name!r} is a column of the log, so it cannot be a reward. "
            "List it in keys=."
        )
    what = f"{what}, in {table.source},"
    if table not in domain.matched:
        domain.matched[table] = _match(table, column.keys, domain, what)
    cells, rows = domain.matched[table]
    values = column.values[rows]
    if np.isnan(values).any():
        raise table.error(
            rows[np.isnan(values)][0], f"{column.name} has no finite value. Give one."
        )
    return [cells.term(values)]


def reward_values(table: Table, name: str) -> Float[np.ndarray, " row"]:
    """A column's numbers; NaN where it is empty or infinite, as it may be for an illegal pair."""
    return reading.number_column(
        table, name, missing=(np.inf, -np.inf, "inf", "-inf", "Inf", "-Inf")
    )


def reward_column(source: Any, what: str) -> RewardColumn:
    if isinstance(source, RewardColumn):
        return source
    if isinstance(source, pd.Series):
        source = source.to_frame("reward")
    try:
        table = read_table(source, ["reward"])
        values = reward_values(table, "reward")
    except InputError as error:
        asks_option = re.search("decimal=|encoding=", str(error))
        mend = " read_rewards takes that option." if asks_option else ""
        raise InputError(f"{what}: {error}{mend}") from error
    return RewardColumn(table, tuple(table.frame.columns.drop("reward")), "reward", values)


def _match(
    table: Table, keys: tuple[str, ...], domain: Domain, what: str
) -> tuple[Cells, Int[np.ndarray, "#stage row column"]]:
    """The table's row for each cell. Rows about other cells are left out."""
    headings = _headings(keys, domain, what)
    cells = domain.named_cells(headings, what)
    codes = {name: _codes(table, key, cells.labels[name]) for name, key in headings.items()}
    sides = domain.on("stage"), domain.on("state", "action"), domain.on(*OUTCOME_AXES)
    # A side's own classes come first and are distinct, so a row's class is its place on that side.
    place = np.array([
        classes(size + len(table), (codes[name] for name in side if name in codes)).of[size:]
        for size, side in zip(cells.shape, sides, strict=True)
    ])  # fmt: skip
    used = np.flatnonzero((cells.shape > place.T).all(1))
    rows = np.full(cells.shape, -1)
    rows[tuple(place[:, used])] = used
    repeated = used[rows[tuple(place[:, used])] != used]
    if len(repeated):
        again = rows[tuple(place[:, repeated[0]])]
        raise InputError(
            f"{what} has rows {table.rows[repeated[0]]} and {table.rows[again]} for one cell"
            f"{cells.first(rows == again)}. Drop one, or add the column that tells them apart."
        )
    if (rows < 0).any():
        raise InputError(
            f"{what} has no row{cells.first(rows < 0)}. Add one, with the labels spelt as in the "
            f"log.{_stranger(table, headings, codes)}"
        )
    return cells, rows


def _headings(keys: tuple[str, ...], domain: Domain, what: str) -> dict[str, str]:
    """The table's heading for each of the log's columns that it has."""
    known = list(dict.fromkeys([*domain.axis, *domain.axis.values(), "stage"]))
    headings: dict[str, str] = {}
    for key in keys:
        found = places(known, key)
        if not found:
            raise InputError(
                f"{what} has a column {key!r} that the log lacks. {suggest(key, domain.axis)} "
                "Rename the column or delete it."
            )
        name, *others = _columns_of(known[found[0]], domain, what)
        if others:
            raise InputError(f"{what} needs the columns {[name, *others]} in place of {key!r}.")
        if headings.setdefault(name, key) != key:
            raise InputError(f"{what} has both {headings[name]!r} and {key!r}. Delete one.")
    return headings


def _codes(table: Table, key: str, labels: np.ndarray) -> Int[np.ndarray, " label"]:
    """The log's labels and then a column's cells, numbered alike; -1 for a cell that is no label.

    The cells are read as the kind of thing that the labels are.
    """
    own, distinct = pd.factorize(labels.ravel())
    known = {label: code for code, label in enumerate(distinct.tolist())}
    cells = reading.distinct_cells(table, key)
    numeric = labels.dtype != bool and all(isinstance(label, numbers.Real) for label in known)
    if numeric:
        stored = table.stored.get(key, {})
        cells = cells._replace(values=[stored.get(value, value) for value in cells.values])
        cells = reading.cell_numbers(cells)
    if (cells.codes < 0).any():
        raise table.error(np.argmax(cells.codes < 0), f"{key} is missing. Fill it or drop the row.")
    if labels.dtype == bool:
        flags = np.array([known.get(False, -1), known.get(True, -1)])
        return np.concatenate([own, flags[reading.flag_column(table, key).astype(int)]])
    if not numeric:
        known = {str(label): code for label, code in known.items()} | known
    values = plain_labels(cells.values)
    found = np.array([known.get(value, known.get(str(value), -1)) for value in values])
    return np.concatenate([own, found[cells.codes]])


def _stranger(table: Table, headings: dict[str, str], codes: dict[str, np.ndarray]) -> str:
    """A sentence on the first label that matched nothing, which may be a slip."""
    for name, key in headings.items():
        unmatched = codes[name][-len(table) :] < 0
        if unmatched.any():
            row = int(unmatched.argmax())
            cell = table.frame[key].tolist()[row]
            found = f" R{table.row_name(row)[1:]} has {key} {cell!r}, which matches nothing."
            return " ".join([found, *table.notes])
    return ""
