"""The order of an episode's rows, from step numbers, dates or times."""

import datetime
import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_irl.data import numerals
from bayes_irl.data.columns import Cells, cell_numbers, lookup

_DATE = re.compile(r"\d+([-/.])\w+\1\d+|\d{4}-\d\d$|\d:\d\d|[A-Za-z]{3}.*\d{4}")
_DAY_FIRST = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)\b")
_CLOCK = re.compile(r"\d+:\d\d(:\d\d(\.\d+)?)?")


class Clock(NamedTuple):
    """Each row's step, date or time as a number. `counts` says these were whole step numbers."""

    time: np.ndarray
    known: Bool[np.ndarray, " row"]
    counts: bool


def read_clock(cells: Cells) -> Clock:
    """The `step` column."""
    cells = cells.without([value in numerals.NOT_AVAILABLE for value in cells.values])
    sample = cells.values[:50]
    if 2 * sum(map(_is_time, sample)) > len(sample):
        return Clock(lookup(_times(cells), cells.codes, 0), cells.codes >= 0, counts=False)
    cells = cell_numbers(cells)
    whole = all(value == int(value) and abs(value) < 2**62 for value in cells.values)
    time = np.array(cells.values, np.int64 if whole else float)
    return Clock(lookup(time, cells.codes, 0), cells.codes >= 0, counts=whole)


def _is_time(value: object) -> bool:
    if isinstance(value, str):
        return _DATE.search(value) is not None
    return isinstance(value, datetime.date | datetime.time | datetime.timedelta | pd.Period)


def _times(cells: Cells) -> Int[np.ndarray, " value"]:
    """Months, if the dates are monthly; otherwise microseconds."""
    values = cells.values
    if all(isinstance(value, pd.Period) for value in values):
        return np.array([value.ordinal for value in values])
    if all(isinstance(value, datetime.timedelta) for value in values):
        return pd.to_timedelta(values).as_unit("us").asi8
    texts = [str(value) for value in values]
    if all(map(_CLOCK.fullmatch, texts)):
        padded = [text if text.count(":") == 2 else f"{text}:00" for text in texts]
        return pd.to_timedelta(padded).as_unit("us").asi8
    dates = _dates(cells, texts)
    # Local midnights are whole days apart, even across a change of the clocks.
    local = [re.sub(r"(?<=00:00:00)(Z|[-+]\d\d:?\d\d)$", "", text) for text in texts]
    if all(short != text for short, text in zip(local, texts, strict=True)):
        dates = _dates(cells, local)
    same_time = (dates - dates.normalize()).nunique() == 1
    if same_time and ((dates.day == dates.day.max()) | dates.is_month_end).all():
        return np.asarray(12 * dates.year + dates.month, np.int64)
    return dates.as_unit("us").asi8


def _dates(cells: Cells, texts: list[str]) -> pd.DatetimeIndex:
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


def steps_between(intervals: np.ndarray, counts: bool) -> tuple[Int[np.ndarray, " interval"], str]:
    """How many steps each interval between an episode's rows spans, and a remark on the rule.

    Step numbers count in ones. Other times count in their shortest interval, if that is also the
    usual one and the rest are multiples of it. Uneven times only give the order.
    """
    if not len(intervals) or (counts and (len(intervals) == 1 or intervals.min() == 1)):
        return intervals.astype(np.int64), ""
    ratio = intervals / intervals.min()
    steps = np.rint(ratio)
    multiples = steps.max() < 1e9 and np.abs(ratio - steps).max() < 1e-4
    if multiples and 2 * np.sum(steps == 1) >= len(steps):
        remark = f"rises by {intervals.min()}, which was taken as one step" if counts else ""
        return steps.astype(np.int64), remark
    return np.ones(len(steps), np.int64), "is unevenly spaced, so it gives the order and no gaps"
