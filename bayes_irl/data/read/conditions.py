"""`where` and `terminated`: a column of flags, or a formula over a table's columns."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from jaxtyping import Bool

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data import numerals
from bayes_irl.data.formula import Formula
from bayes_irl.data.labels import spelt_as
from bayes_irl.data.log import UNKNOWN
from bayes_irl.data.numerals import as_number
from bayes_irl.data.read.cells import Table
from bayes_irl.data.read.columns import (
    Coded,
    combine,
    flag_column,
    label_column,
    lookup,
    number_column,
)
from bayes_irl.data.read.request import Request


def holds(
    text: str, what: str, table: Table, request: Request, derived: Mapping[str, Coded]
) -> Bool[np.ndarray, " row"]:
    """Where a condition is true. `derived` adds columns that the table does not have."""
    if text in table.frame:
        return flag_column(table, text, missing=request.missing_in(text))
    formula = Formula(text, what, orders_of(table, request, table.frame))
    columns = {}
    for name in sorted(formula.names):
        if name in table.frame:
            columns[name] = _column(table, name, request)
            if request.declared(name) is None:
                _refuse_other_spellings(formula, table, name, columns[name])
        elif name in derived:
            columns[name] = derived[name]
        else:
            known = [heading for heading in (*table.header, *derived) if heading != ""]
            formula.refuse(f"{table.source} has no column {name!r}. {suggest(name, known)}")
    if not columns:
        return np.full(len(table), bool(formula.test({})))
    # Evaluate once for each distinct combination of cells, a missing cell being one more value.
    shifted = [Coded(c.codes + 1, pd.RangeIndex(len(c.labels) + 1)) for c in columns.values()]
    case, distinct = pd.factorize(combine(shifted).codes)
    example = np.zeros(len(distinct), int)
    example[case] = np.arange(len(case))
    try:
        return formula.test({name: _values(c, example) for name, c in columns.items()})[case]
    except InputError as error:
        for name, column in columns.items():
            at_fault = name in table.frame and f": {name} holds text" in str(error)
            if at_fault and not all(isinstance(as_number(x), str) for x in column.labels):
                number_column(table, name, missing=request.missing_in(name))  # names the odd row
        raise


def _refuse_other_spellings(formula: Formula, table: Table, name: str, column: Coded) -> None:
    """A test for 'keep' would pass over the rows that say KEEP, unless it names that too."""
    quoted = [label for tested, label in formula.labels() if tested == name]
    meant = {numerals.folded(label): label for label in quoted}
    for code, label in enumerate(column.labels if quoted else ()):
        alike = isinstance(label, str) and numerals.folded(label) in meant
        if alike and numerals.composed(label) not in quoted and (column.codes == code).any():
            raise table.error(
                np.argmax(column.codes == code),
                f"{name} is {label!r} here, and {formula.what}= tests for "
                f"{meant[numerals.folded(label)]!r}. Correct the cell, or test for both.",
            )


def orders_of(table: Table, request: Request, names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The text labels, from low to high, of each ordered categorical or declared column."""
    orders = {name: table.categories(name, ordered=True) for name in names}
    for labels in (request.states, request.actions):
        if labels is not None and labels.nlevels == 1:
            orders[labels.name] = labels.tolist()
    return {
        name: tuple(map(str, order))
        for name, order in orders.items()
        if order and all(isinstance(label, str | pd.Interval) for label in order)
    }


def _column(table: Table, name: str, request: Request) -> Coded:
    """A state column and its next column are both numbers or both text, as in the log."""
    pairs = zip(request.state, request.next_state, strict=False)
    names = next((pair for pair in pairs if name in pair), (name,))
    missing = request.missing_in(*names)
    if table.frame[name].dtype == float and len(names) == 1 and not missing:  # quick for prices
        return Coded(*pd.factorize(table.frame[name]))
    column = label_column(table, names, missing=missing, unused=True)
    column = column._replace(codes=column.codes.reshape(len(names), -1)[names.index(name)])
    declared = request.declared(names[0])
    if declared is None or column.labels.dtype.kind in "biuf":
        return column
    moved, labels = pd.factorize(spelt_as(column.labels, declared))
    return Coded(lookup(moved, column.codes), labels)


def _values(column: Coded, rows: np.ndarray) -> np.ndarray:
    """None stands for a missing cell. As NaN it would make floats of large integers."""
    codes, labels = column.codes[rows], column.labels
    if labels.inferred_type == "decimal":
        labels = pd.Index([int(x) if x == x.to_integral() else float(x) for x in labels], object)
    if labels.dtype.kind in "biuf" and (codes != UNKNOWN).all():
        return labels.to_numpy()[codes]
    return lookup(labels.to_numpy(object), codes, None)
