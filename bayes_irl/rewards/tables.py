"""Rewards given as tables: a row for each cell, matched to the log by its labels."""

import numbers
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.frames import Table
from bayes_irl.data.headers import places
from bayes_irl.data.labels import plain_labels
from bayes_irl.data.read import columns as reading
from bayes_irl.data.read.tables import read_table
from bayes_irl.rewards.arrays import columns_of
from bayes_irl.rewards.cells import Cells, Domain, Term, classes, unnamed_ending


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
    column = source if isinstance(source, RewardColumn) else _read(source, what)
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


def _read(source: Any, what: str) -> RewardColumn:
    if isinstance(source, pd.Series):
        source = source.to_frame("reward")
    try:
        table = read_table(source, ["reward"])
        values = reward_values(table, "reward")
    except InputError as error:
        mend = (
            " read_rewards takes that option."
            if re.search("decimal=|encoding=", str(error))
            else ""
        )
        raise InputError(f"{what}: {error}{mend}") from error
    return RewardColumn(table, tuple(table.frame.columns.drop("reward")), "reward", values)


def _match(
    table: Table, keys: tuple[str, ...], domain: Domain, what: str
) -> tuple[Cells, Int[np.ndarray, "#stage row column"]]:
    """The table's row for each cell. Rows about other cells are left out."""
    headings = _headings(keys, domain, what)
    cells = domain.cells(headings, what)
    if cells.unnamed is not None:
        raise unnamed_ending(what)
    codes = {name: _codes(table, key, cells.labels[name]) for name, key in headings.items()}
    sides = (
        domain.on("stage"),
        domain.on("state", "action"),
        domain.on("next_state", "terminated"),
    )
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
        name, *others = columns_of(known[found[0]], domain, what)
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
        for row in np.flatnonzero(codes[name][-len(table) :] < 0)[:1]:
            cell = table.frame[key].tolist()[row]
            found = f" R{table.row_name(row)[1:]} has {key} {cell!r}, which matches nothing."
            return " ".join([found, *table.notes])
    return ""
