"""Rows and cells that would pass for decisions and are not: units, totals, R's NA."""

import numpy as np

from bayes_irl.data import numerals
from bayes_irl.data.frames import Table
from bayes_irl.data.read.columns import Coded
from bayes_irl.data.read.request import Request

_MEND = "Delete the row if it holds units, a total or a remark"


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


def refuse_closing_na(table: Table, column: Coded, last: np.ndarray) -> None:
    """Among words, NA only in episodes' last rows is probably R's missing value, but may not be."""
    if table.typed or "NA" not in column.labels:
        return
    hits = column.codes == column.labels.get_loc("NA")
    if last[hits].all():
        raise table.error(
            np.argmax(hits),
            f"{column.labels.name} is 'NA' here, and only ever in an episode's last row. If it "
            'means missing, pass missing="NA"; if it is a label, declare it with actions=.',
        )
