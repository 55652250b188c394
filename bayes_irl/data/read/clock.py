"""A log's steps, dates or times as numbers, and the time that one step takes."""

import datetime
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_irl._util.errors import InputError
from bayes_irl.data import numerals
from bayes_irl.data.read.cells import Table
from bayes_irl.data.read.columns import DistinctCells, cell_numbers, distinct_cells, lookup

_HOUR = 3_600_000_000


class Clock(NamedTuple):
    """Each row's step, date or time as a number.

    `counts` says that these were whole step numbers, and `dated` that they are microseconds.
    `origin` is the time of stage 0, if the episodes share one.
    """

    time: np.ndarray
    known: Bool[np.ndarray, " row"]
    counts: bool
    dated: bool = False
    origin: float | None = None


def read_clock(table: Table, name: str, missing: Collection = (), origin: Any = None) -> Clock:
    """The `step` column. `origin` is a value such as the column holds."""
    column = table.frame[name]
    if column.dtype.kind == "i" and not missing and isinstance(origin, int | None):
        time = column.to_numpy(np.int64, na_value=0)
        return Clock(time, column.notna().to_numpy(), counts=True, origin=origin)
    cells = distinct_cells(table, name, missing).available()
    time, counts, dated = _as_numbers(cells)
    if origin is not None:
        try:
            time, counts, dated = _as_numbers(cells._replace(values=[*cells.values, origin]))
            (origin,) = time[len(cells.values) :]
        except ValueError:
            raise InputError(
                f'origin= must be "first" or a value of {name}, such as {cells.values[0]!r}, not '
                f"{origin!r}."
            ) from None
    return Clock(lookup(time, cells.codes, 0), cells.codes >= 0, counts, dated, origin)


def _as_numbers(cells: DistinctCells) -> tuple[np.ndarray, bool, bool]:
    """The time of each distinct cell, and a clock's `counts` and `dated`."""
    if numerals.are_times(cells.values) and not cells.table.stored.get(cells.names[0]):
        time, dated = _times(cells)
        return time, False, dated
    values = cell_numbers(_numbered(cells)).values
    whole = all(value == int(value) and abs(value) < 2**62 for value in values)
    return np.array(values, np.int64 if whole else float), whole, False


def _numbered(cells: DistinctCells) -> DistinctCells:
    """Named steps, such as a survey's waves, by their stored codes or their place in the order."""
    table, (name,) = cells.table, cells.names
    order = table.categories(name, ordered=True)
    named = any(isinstance(numerals.as_number(label), str) for label in order)
    numbers = table.stored.get(name) or {label: i for i, label in enumerate(order) if named}
    return cells._replace(values=[numbers.get(v, v) for v in cells.values]) if numbers else cells


def _times(cells: DistinctCells) -> tuple[Int[np.ndarray, " value"], bool]:
    """Months, if the dates are monthly, or else microseconds; and whether they date each row."""
    values = cells.values
    if all(isinstance(value, pd.Period) for value in values):
        return np.array([value.ordinal for value in values]), False
    if all(isinstance(value, datetime.timedelta) for value in values):
        return pd.to_timedelta(values).as_unit("us").asi8, False
    texts = [str(value) for value in values]
    if (times := numerals.clock_times(texts)) is not None:
        return times.as_unit("us").asi8, False
    try:
        dates = numerals.dates(texts)
    except numerals.BadDateError as error:
        raise cells.error(*error.args) from None
    local = numerals.dates(texts, local=True) if any(map(numerals.has_offset, texts)) else dates
    if (local - local.normalize()).nunique() > 1:
        return dates.as_unit("us").asi8, True
    if ((local.day == local.day.max()) | local.is_month_end).all():
        return np.asarray(12 * local.year + local.month, np.int64), False
    return local.as_unit("us").asi8, False  # whole days apart, wherever the clocks stand


def step_size(intervals: np.ndarray, clock: Clock) -> float | None:
    """The time that one step takes, from the intervals between an episode's rows.

    Step numbers count in ones. Other times count in their shortest interval, if that is also the
    usual one and the rest are multiples of it. Uneven times have no size of step.
    """
    if not len(intervals) or (clock.counts and (len(intervals) == 1 or intervals.min() == 1)):
        return 1
    if clock.dated:
        intervals = _without_clock_changes(intervals)
    ratio = intervals / intervals.min()
    steps = np.rint(ratio)
    multiples = steps.max() < 1e9 and np.abs(ratio - steps).max() < 1e-4
    return intervals.min() if multiples and 2 * np.sum(steps == 1) >= len(steps) else None


def stages(
    table: Table, clock: Clock, at: Int[np.ndarray, " row"], size: float | None
) -> Int[np.ndarray, " row"]:
    """The number of steps from the clock's origin to each of these rows."""
    if size is None:
        raise InputError(
            f"{table.source}: the steps are unevenly spaced, so they cannot be counted from "
            'origin=. Number the steps, or give origin="first".'
        )
    steps = (clock.time[at] - clock.origin) / size
    slack = 1e-4 + (_HOUR / size if clock.dated and size >= 4 * _HOUR else 0)
    if (early := steps < -slack).any():
        raise table.error(
            at[np.argmax(early)],
            "this step comes before origin=. Give an earlier origin, or drop the row with where=.",
        )
    if (between := abs(steps - np.rint(steps)) > slack).any():
        raise table.error(
            at[np.argmax(between)],
            "this is not a whole number of steps after origin=. Give the step of stage 0, or "
            'origin="first".',
        )
    return np.rint(steps).astype(np.int64)


def _without_clock_changes(intervals: Int[np.ndarray, " interval"]) -> Int[np.ndarray, " interval"]:
    """A schedule by the local clock, such as 09:00 each day, is an hour off when clocks change."""
    for usual in (intervals.min(), intervals.min() + _HOUR):
        off = (intervals + usual // 2) % usual - usual // 2
        fits_days = max(usual, 24 * _HOUR) % min(usual, 24 * _HOUR) == 0
        is_rare = 2 * np.count_nonzero(off) <= len(off)
        if usual >= 4 * _HOUR and fits_days and is_rare and np.isin(abs(off), (0, _HOUR)).all():
            return intervals - off
    return intervals
