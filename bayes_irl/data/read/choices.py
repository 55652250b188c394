"""What the expert saw at each decision: covariates, weights, and a long table's alternatives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.log import UNKNOWN, missing_value
from bayes_irl.data.read.cells import Table
from bayes_irl.data.read.columns import (
    Coded,
    covariate_column,
    flag_codes,
    label_column,
    lookup,
    number_column,
)
from bayes_irl.data.read.request import Request

_NAME_DECISIONS = "If these are two decisions, tell them apart with episode= and step=."


class SeenColumns(NamedTuple):
    """Each decision's action, its `fields` of a `Log`, and notes on how they were read."""

    action: Coded
    fields: dict[str, Any]
    notes: tuple[str, ...]


def seen_in(table: Table, request: Request, action: Coded) -> SeenColumns:
    """The covariates and the weight of each row."""
    covariates, notes = {}, list[str]()
    for name in request.covariates:
        values, remarks = covariate_column(table, name, request.missing_in(name))
        covariates[name] = values[:, None]
        notes += remarks
    weight = _weights(table, request, action.codes >= 0) if request.weight else None
    return SeenColumns(action, {"covariates": covariates, "weight": weight}, tuple(notes))


def _weights(
    table: Table, request: Request, needed: Bool[np.ndarray, " row"]
) -> Float[np.ndarray, " row"]:
    (name,) = request.weight
    weight = number_column(table, name, missing=request.missing_in(name))
    if (wrong := needed & ~(weight >= 0)).any():
        at = np.argmax(wrong)
        value = "missing" if np.isnan(weight[at]) else f"{weight[at]:g}"
        raise table.error(
            at, f"the weight {name} is {value}. Give 0 or more, or drop the row with where=."
        )
    if needed.any() and not weight[needed].any():
        raise InputError(f"{table.source}: every weight in {name} is 0. Check the column.")
    return weight


def by_decision(
    table: Table,
    request: Request,
    keys: Sequence[np.ndarray],
    kept: Bool[np.ndarray, " row"],
    alternative: Coded,
) -> tuple[Int[np.ndarray, " decision"], Bool[np.ndarray, " decision"], SeenColumns]:
    """A long table's decisions, each made of the rows that agree on all the `keys`.

    It gives the row that stands for each, which is the chosen one; whether `where` keeps it; and
    what was seen there. `alternative` codes the `kept` rows alone.
    """
    decision = pd.DataFrame(dict(enumerate(keys))).groupby([*range(len(keys))], sort=False).ngroup()
    decision = decision.to_numpy()
    size, actions = decision.max() + 1, len(alternative.labels)
    check_memory(
        8.0 * size * actions * (len(request.covariates) + 2),
        f"{table.source}, with {size:,} decisions among {actions:,} alternatives,",
        "Number the alternatives within each decision, and keep their names as a covariate.",
    )
    at = np.flatnonzero(kept)
    rows = table.only(kept)
    cell = _cells(rows, decision[at], alternative, size)
    lost = _chosen_and_dropped(table, request, decision, kept)
    chosen = _chosen(rows, request, decision[at], cell, lost)
    lost &= chosen == UNKNOWN
    head = np.where(chosen == UNKNOWN, cell.max(axis=1), chosen)
    head_of_row, stays = head[decision[at]], (head != UNKNOWN) & ~lost

    _, fields, notes = seen_in(rows, request, alternative)
    _refuse_disagreement(rows, request, head_of_row, fields["weight"])
    numbers = lookup(rows.rows, cell)
    if rows.file is not None:  # a decision has one file, so a row from another has no number
        numbers[rows.file.codes[cell] != rows.file.codes[head, None]] = UNKNOWN
    fields = {
        "covariates": {
            name: _by_action(values[:, 0], cell, head, head_of_row)
            for name, values in fields["covariates"].items()
        },
        "weight": None if fields["weight"] is None else fields["weight"][head],
        "offered": cell != UNKNOWN,
        "action_row": numbers,
    }
    if lost.any():
        where = f"{rows.row_name(head[np.argmax(lost)])}; {lost.sum():,} in all"
        notes += (f"Decisions whose chosen row where= drops were left out ({where}).",)
    if not stays.any():
        raise InputError(f'where, "{request.where}": no chosen row passes. Loosen it.')
    stands = np.zeros(size, int)
    stands[decision] = np.arange(len(table))
    stands = np.where(head == UNKNOWN, stands, at[head])
    action = alternative._replace(codes=lookup(alternative.codes, chosen))
    return stands, stays, SeenColumns(action, fields, notes)


def _cells(
    rows: Table, decision: Int[np.ndarray, " row"], alternative: Coded, size: int
) -> Int[np.ndarray, "decision action"]:
    """The position of each alternative's row, or `UNKNOWN`."""
    codes, labels, _ = alternative
    if (codes < 0).any():
        raise rows.error(np.argmax(codes < 0), f"{labels.name} is missing. Name the alternative.")
    cell, position = np.full((size, len(labels)), UNKNOWN), np.arange(len(rows))
    cell[decision, codes] = position
    other = cell[decision, codes]
    if (twice := other != position).any():
        at = np.argmax(twice)
        raise rows.error(
            other[at],
            f"{labels.tolist()[codes[at]]!r} is listed twice in one decision, here and in "
            f"{rows.row_name(at)}. Drop one row. {_NAME_DECISIONS}",
        )
    return cell


def _chosen_and_dropped(
    table: Table, request: Request, decision: Int[np.ndarray, " row"], kept: np.ndarray
) -> Bool[np.ndarray, " decision"]:
    """The decisions that `where` keeps in part, though not a row that is marked as chosen."""
    size = decision.max() + 1
    in_part = np.bincount(decision[kept], minlength=size) > 0
    at = np.flatnonzero(~kept & in_part[decision])
    return np.bincount(decision[at], _marks(table.take(at), request) == 1, size) > 0


def _marks(rows: Table, request: Request) -> Int[np.ndarray, " row"]:
    (name,) = request.chosen
    mend = "With alternative=, action= names a column with 1 in the chosen row and 0 in the others."
    return flag_codes(rows, name, mend, missing=request.missing_in(name))


def _chosen(
    rows: Table,
    request: Request,
    decision: Int[np.ndarray, " row"],
    cell: Int[np.ndarray, "decision action"],
    lost: Bool[np.ndarray, " decision"],
) -> Int[np.ndarray, " decision"]:
    """Each decision's chosen row. It is `UNKNOWN` where all the marks are missing, or `lost`."""
    marks, name = _marks(rows, request), request.chosen[0]
    marked, chosen = np.flatnonzero(marks == 1), np.full(len(cell), UNKNOWN)
    chosen[decision[marked]] = marked
    other = chosen[decision[marked]]
    if (twice := other != marked).any():
        at = np.argmax(twice)
        raise rows.error(
            other[at],
            f"{name} marks two rows of one decision as chosen, this and "
            f"{rows.row_name(marked[at])}. Mark one. {_NAME_DECISIONS}",
        )
    if (none := (marks == 0) & ((chosen == UNKNOWN) & ~lost)[decision]).any():
        raise rows.error(
            np.argmax(none),
            f"{name} marks no row of this decision as chosen. Mark one, add a row for choosing "
            "nothing, or drop the decision with where=.",
        )
    return chosen


def _refuse_disagreement(
    rows: Table, request: Request, head: Int[np.ndarray, " row"], weight: np.ndarray | None
) -> None:
    """A decision has one state, one cluster and one weight. `head` is each row's chosen row."""
    columns = dict.fromkeys(request.weight, weight)
    for name in (*request.state, *request.cluster):
        missing, identifiers = request.missing_in(name), name in request.cluster
        columns[name] = label_column(rows, name, missing=missing, identifiers=identifiers).codes
    for name, values in columns.items():
        if values is not None and (wrong := values != values[head]).any():
            at = np.argmax(wrong)
            raise rows.error(
                at,
                f"{name} is not what it is in {rows.row_name(head[at])}, of the same decision. "
                "A state, a cluster or a weight has one value for each decision. Correct it, or "
                "list a column that describes the alternatives in covariates=.",
            )


def _by_action(
    values: np.ndarray,
    cell: Int[np.ndarray, "decision action"],
    head: Int[np.ndarray, " decision"],
    head_of_row: Int[np.ndarray, " row"],
) -> np.ndarray:
    """A covariate at each action, or in one column if no decision's rows differ in it."""
    chosen = values[head_of_row]
    varies = ((values != chosen) & ~(pd.isna(values) & pd.isna(chosen))).any()
    return lookup(values, cell if varies else head[:, None], missing_value(values))
