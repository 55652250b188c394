"""A formula with a range for each parameter, and the map from the unit cube onto those ranges."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.formula import Formula, substitute
from bayes_irl.data.space import Space
from bayes_irl.rewards.cells import Domain
from bayes_irl.screening.cutting_planes import Points

_MOST_PARAMETERS = 8


class Ranges(NamedTuple):
    formula: Formula
    names: list[str]
    low: Float[np.ndarray, " axis"]
    high: Float[np.ndarray, " axis"]

    def at(self, points: Float[np.ndarray, "*point axis"]) -> Float[np.ndarray, "*point axis"]:
        return (1 - points) * self.low + points * self.high

    def describe(self, point: Float[np.ndarray, " axis"]) -> str:
        values = self.at(point)
        values[abs(values) < 1e-6 * (self.high - self.low)] = 0
        return ", ".join(f"{n}={value:.4g}" for n, value in zip(self.names, values, strict=True))

    def rewards(self, points: Points) -> dict[str, str]:
        """The formula at each point."""
        return {
            f"{self.describe(point)} (point {number})": substitute(
                self.formula.text, dict(zip(self.names, self.at(point).tolist(), strict=True))
            )
            for number, point in enumerate(points)
        }

    def refuse_columns(self, space: Space) -> None:
        columns = Domain(space, None, np.ones(space.shape, bool)).labels
        for name in (name for name in self.names if name in columns):
            self.formula.refuse(f"the parameter {name!r} is also a column. Rename the parameter.")


def check_ranges(reward: Any, parameters: Any) -> Ranges:
    formula = Formula(reward, "reward")
    if not isinstance(parameters, Mapping) or not parameters:
        raise InputError('parameters must map each name to a range, as in {"cost": (0, 10)}.')
    if len(parameters) > _MOST_PARAMETERS:
        raise InputError(
            f"{len(parameters)} parameters are more than the limit of {_MOST_PARAMETERS}. "
            "Fix some of them, or use infer."
        )
    for name, ends in parameters.items():
        if name not in formula.names:
            formula.refuse(f"it has no parameter {name!r}. {suggest(name, sorted(formula.names))}")
        if not _is_range(ends):
            raise InputError(
                f"The range of {name!r} must be two finite numbers (low, high), with low below "
                f"high, and not {ends!r}. To fix a parameter, write its value in the formula."
            )
    low, high = np.array([list(ends) for ends in parameters.values()], float).T
    return Ranges(formula, list(parameters), low, high)


def _is_range(ends: Any) -> bool:
    if not isinstance(ends, list | tuple | np.ndarray) or np.array(ends, object).shape != (2,):
        return False
    return all(isinstance(end, Real) and math.isfinite(end) for end in ends) and ends[0] < ends[1]
