"""A check: a figure, the range in which it passes, and what to say if it does not."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd


class Check(NamedTuple):
    """`value` is set against the range from `low` to `high`. A check that passes has no message."""

    reward: int | None  # a position; None for all rewards
    check: str
    passed: bool
    value: float
    low: float
    high: float
    message: str


def make_check(reward: int | None, name: str, passed: object, *numbers: float, fault: str) -> Check:
    value, low, high = map(float, numbers)
    return Check(reward, name, bool(passed), value, low, high, "" if passed else fault)


def within(name: str, value: float, low: float, high: float, *, fault: str) -> Check:
    """A check of no one reward, which passes if the value lies in the range."""
    return make_check(None, name, low <= value <= high, value, low, high, fault=fault)


def check_table(checks: Iterable[Check], rewards: pd.Index | None = None) -> pd.DataFrame:
    """One row for each check. With the `rewards`, it names its own, or "" if it concerns all."""
    checks = list(checks)
    table = pd.DataFrame([check[1:] for check in checks], columns=Check._fields[1:])
    if rewards is not None:
        names = rewards.tolist()
        table.insert(0, "reward", ["" if x.reward is None else names[x.reward] for x in checks])
    return table.astype({"passed": bool})


def failures(table: pd.DataFrame) -> pd.DataFrame:
    """Each failed `check` of a `check_table` with its `message`, once."""
    return table.loc[~table["passed"], ["check", "message"]].drop_duplicates()


def failed_names(table: pd.DataFrame) -> str:
    """A sentence that names every failed check. It is empty if there is none."""
    names = failures(table)["check"].unique()
    return f"Failed checks: {', '.join(names)}." if len(names) else ""
