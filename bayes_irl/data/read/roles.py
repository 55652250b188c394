"""The labels of a log's episodes, states and actions, and the slips that they show."""

import numpy as np
import pandas as pd
from jaxtyping import Bool

from bayes_irl._util.errors import suggest
from bayes_irl.data import numerals
from bayes_irl.data.labels import levels, positions, spelt_as
from bayes_irl.data.read.bins import binned
from bayes_irl.data.read.cells import Table
from bayes_irl.data.read.columns import (
    Coded,
    combine,
    distinct_cells,
    label_column,
    lookup,
    refuse_twins,
)
from bayes_irl.data.read.request import Request

_MEND = "Delete the row if it holds units, a total or a remark"


def identifiers(table: Table, names: list[str], request: Request) -> Coded:
    if not names:
        return Coded(np.zeros(len(table), int), pd.Index([0], name="episode"))
    return combine(
        [label_column(table, [n], missing=request.missing_in(n), identifiers=True) for n in names]
    )


def refuse_absent(table: Table, names: list[str], absent: Bool[np.ndarray, " row"]) -> None:
    if absent.any():
        raise table.error(
            np.argmax(absent),
            f"{' or '.join(map(str, names))} is missing. Fill it in on every row, or delete the "
            "row if it holds units, a total or a remark.",
        )


def role_labels(table: Table, columns: list[list[str]], request: Request, kind: str) -> Coded:
    """States or actions. A state column shares its labels with its next-state column."""
    declared, parts = getattr(request, kind), []
    for i, shared in enumerate(columns):
        missing = request.missing_in(*shared)
        if shared[0] in request.bins:
            parts.append(binned(distinct_cells(table, shared, missing), request.bins[shared[0]]))
        else:
            as_text = declared is not None and levels(declared)[i].inferred_type == "string"
            unused = declared is None and len(columns) == 1
            parts.append(
                label_column(table, shared, missing=missing, as_text=as_text, unused=unused)
            )
    seen = combine(parts)
    if declared is None:
        for part in parts:
            refuse_twins(table, part, f"list both in {kind}=")
        return seen._replace(notes=seen.notes + _unused(table, seen))
    codes = lookup(positions(spelt_as(seen.labels, declared), declared), seen.codes)
    outside = (seen.codes >= 0) & (codes < 0)
    if outside.any():
        at = int(np.argmax(outside))
        label = seen.labels[seen.codes[[at]]].tolist()[0]
        raise table.error(
            at % len(table),
            f"{label!r} is not among the declared {kind}. {suggest(label, declared.tolist())} "
            f"Or add it to {kind}=, or to missing=.",
        )
    return Coded(codes, declared)


def _unused(table: Table, column: Coded) -> tuple[str, ...]:
    name = column.labels.name
    if name is None or not table.categories(name):
        return ()
    unused = column.labels.delete(np.unique(column.codes[column.codes >= 0])).tolist()
    text = ", ".join(map(repr, unused[:3])) + (", ..." if len(unused) > 3 else "")
    note = f"Column {name!r} has categories that no row uses ({text}). They count as declared."
    return (note,) if unused else ()


def refuse_strays(table: Table, request: Request, episode: Coded) -> None:
    """Refuse a row that is a whole episode by itself and does not look like the others."""
    if table.typed or len(table) < 3:
        return
    lone = np.append(np.bincount(episode.codes[episode.codes >= 0]) == 1, False)[episode.codes]
    empty = np.logical_and.reduce(
        [np.asarray(table.frame[name] == "") for name in (*request.state, *request.action)]
    )
    if request.state and (lone & empty).any():
        raise table.error(np.argmax(lone & empty), f"there is no state and no action. {_MEND}.")
    undeclared = [
        *request.episode,
        *(request.state if request.states is None else ()),
        *(request.action if request.actions is None else ()),
    ]
    for position in (0, len(table) - 1):
        for name in undeclared if lone[position] or not request.episode else ():
            cell = table.frame[name].iloc[position]
            if cell not in request.missing_in(name) and _only_word(table, name, cell):
                raise table.error(
                    position,
                    f"{name} is {cell!r}, and a number in every other row. {_MEND}; if it is a "
                    "state or an action, declare the labels with states= or actions=.",
                )


def _only_word(table: Table, name: str, cell: str) -> bool:
    cells = table.frame[name]
    if not numerals.is_word(cell) or (cells == cell).sum() > 1:
        return False
    others = [other for other in cells.unique() if other not in (cell, "")]
    return bool(others) and not any(numerals.is_word(o) or numerals.is_padded(o) for o in others)


def refuse_na(table: Table, column: Coded) -> None:
    """Among a text file's actions, NA is probably a missing value, but may not be."""
    doubtful = [] if table.typed else sorted(numerals.NOT_AVAILABLE.intersection(column.labels))
    if doubtful:
        raise table.error(
            np.argmax(column.codes == column.labels.get_loc(doubtful[0])),
            f"{column.labels.name} is {doubtful[0]!r}. If that means missing, pass "
            f'missing="{doubtful[0]}"; if it is a label, declare it with actions=.',
        )
