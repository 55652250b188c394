"""From two returns to a shortfall, and from shortfalls to noncompatibility."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from bayes_irl._util.arguments import choice, number
from bayes_irl._util.errors import InputError

Numbers = Float[np.ndarray, "*batch"]


@dataclass(frozen=True)
class Entropy:
    """The objective of an expert who also earns `temperature` times its policy's entropy."""

    temperature: float = 1.0

    def __post_init__(self) -> None:
        number(self.temperature, "temperature", strict=True)


Objective = str | Entropy


def check_objective(objective: Any) -> Objective:
    if isinstance(objective, Entropy):
        return objective
    if isinstance(objective, str) and objective == "entropy":
        raise InputError("For the entropy objective, pass objective=Entropy(temperature=1.0).")
    return choice(objective, "objective", ("return", "ratio"))


def is_pair(value: Any) -> bool:
    """Whether this is a sequence of two single things."""
    two = np.iterable(value) and isinstance(value, Sized) and len(value) == 2
    return bool(two) and np.array(value, object).shape == (2,)


def check_suboptimality(value: Any) -> tuple[float, float]:
    if not is_pair(value):
        raise InputError(f"suboptimality must be a pair (least, most), not {value!r}.")
    least, most = value
    low = number(least, "the least suboptimality")
    high = np.inf if most == np.inf else number(most, "the most suboptimality", least=low)
    return low, high


def shortfall(
    objective: Objective, optimal: Numbers, expert: Numbers, *, unknown: float = np.inf
) -> Numbers:
    """J* - J^expert, or 1 - J^expert / J*. Where both are infinite, it is `unknown`."""
    with np.errstate(all="ignore"):
        gap = optimal - expert
        if objective == "ratio":
            gap = np.where(optimal > 0, 1 - np.maximum(expert, 0) / optimal, np.minimum(gap, 0))
    return np.where(np.isnan(gap), unknown, gap)


def least_noncompatibility(least: Numbers, most: Numbers, allowed: tuple[float, float]) -> Numbers:
    """The least C of a shortfall in [least, most] (Lazzati et al. 2025, Proposition 6.2).

    No shortfall is below 0, so an estimate that is counts as 0.
    """
    low, high = allowed
    above = least - high if high < np.inf else 0
    return np.maximum(np.maximum(low - np.maximum(most, 0), above), 0)


def most_noncompatibility(least: Numbers, most: Numbers, allowed: tuple[float, float]) -> Numbers:
    return least_noncompatibility(most, least, allowed)


def in_units(value: Numbers, unit: Numbers) -> Numbers:
    """value / unit, where 0 stays 0 and infinity stays infinite, whatever the unit."""
    with np.errstate(all="ignore"):
        return np.where((value == 0) | np.isinf(value), value, value / unit)
