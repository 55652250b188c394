"""A check: a figure, the range in which it passes, and what to say if it does not."""

from typing import NamedTuple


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
