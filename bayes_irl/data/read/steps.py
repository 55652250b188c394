"""The order of an episode's rows, from step numbers, dates or times."""

import datetime
import re
import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_irl._util.errors import InputError
from bayes_irl.data import numerals
from bayes_irl.data.frames import Table
from bayes_irl.data.read.columns import DistinctCells, cell_numbers, distinct_cells, lookup

_DATE = re.compile(r"\d+([-/.])\w+\1\d+|\d{4}-\d\d$|\d:\d\d|[A-Za-z]{3}.*\d{4}")
_DAY_FIRST = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)\b")
_OFFSET = re.compile(r"(\d:\d\d(?:\.\d+)?) ?(?:Z|[-+]\d\d(?::?\d\d)?)$")
_HOUR = 3_600_000_000
_CLOCK = re.compile(r"\d+:\d\d(:\d\d(\.\d+)?)?")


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
    cells = distinct_cells(table, name, missing)
    cells = cells.without([value in numerals.NOT_AVAILABLE for value in cells.values])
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
    sample = cells.values[:50]
    if 2 * sum(map(_is_time, sample)) > len(sample) and not cells.table.stored.get(cells.names[0]):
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


def _is_time(value: object) -> bool:
    if isinstance(value, str):
        return _DATE.search(value) is not None
    return isinstance(value, datetime.date | datetime.time | datetime.timedelta | pd.Period)


def _times(cells: DistinctCells) -> tuple[Int[np.ndarray, " value"], bool]:
    """Months, if the dates are monthly, or else microseconds; and whether they date each row."""
    values = cells.values
    if all(isinstance(value, pd.Period) for value in values):
        return np.array([value.ordinal for value in values]), False
    if all(isinstance(value, datetime.timedelta) for value in values):
        return pd.to_timedelta(values).as_unit("us").asi8, False
    texts = [str(value) for value in values]
    if all(map(_CLOCK.fullmatch, texts)):
        padded = [text if text.count(":") == 2 else f"{text}:00" for text in texts]
        return pd.to_timedelta(padded).as_unit("us").asi8, False
    dates = _dates(cells, texts)
    on_the_wall = [_OFFSET.sub(r"\1", text) for text in texts]
    local = dates if on_the_wall == texts else _dates(cells, on_the_wall)
    if (local - local.normalize()).nunique() > 1:
        return dates.as_unit("us").asi8, True
    if ((local.day == local.day.max()) | local.is_month_end).all():
        return np.asarray(12 * local.year + local.month, np.int64), False
    return local.as_unit("us").asi8, False  # whole days apart, wherever the clocks stand


def _dates(cells: DistinctCells, texts: list[str]) -> pd.DatetimeIndex:
    parts = [(i, m) for i, text in enumerate(texts) if (m := _DAY_FIRST.match(text))]
    day_first = any(int(match[1]) > 12 for _, match in parts)
    month_first = any(int(match[2]) > 12 for _, match in parts)
    doubtful = [i for i, match in parts if int(match[1]) != int(match[2])]
    if doubtful and day_first == month_first:
        raise cells.error(
            doubtful[0],
            "and either the day or the month may come first. Write dates as 2024-01-31.",
        )
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(
                texts, format="mixed", dayfirst=day_first, utc=True, errors="coerce"
            ).where(dates.isna(), dates)
    unread = dates.isna() | ~np.array([_is_time(text) for text in texts])
    if unread.any():
        raise cells.error(
            int(np.argmax(unread)),
            "which is not a date like the others. Write it as 2024-01-31, or delete the row.",
        )
    return dates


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
