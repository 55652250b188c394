"""The ranges that `compatible_set` searches, and what it returns: a table, words and a plot."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial import ConvexHull

from bayes_irl._util.arguments import choice
from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import figure
from bayes_irl.data.formula import Formula, substitute
from bayes_irl.data.space import Space
from bayes_irl.results.settings import Settings
from bayes_irl.rewards.cells import Domain
from bayes_irl.rewards.families import require_parameters
from bayes_irl.rewards.objectives import is_pair
from bayes_irl.screening.cutting_planes import TOLERANCE, Points, SearchState

_MOST_PARAMETERS = 8
_WIDEST = 1e100

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OPEN = {
    (True, True): "not bounded within the range given",
    (True, False): "lower is the end of the range given",
    (False, True): "upper is the end of the range given",
}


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

    def refuse_columns(self, space: Space, covariates: Iterable[str]) -> None:
        columns = [*Domain(space, None, np.ones(space.shape, bool)).labels, *covariates]
        if both := [name for name in self.names if name in columns]:
            self.formula.refuse(f"the parameter {both[0]!r} is also a column. Rename it.")


def check_ranges(reward: Any, parameters: Any) -> Ranges:
    formula = Formula(reward, "reward")
    if not isinstance(parameters, Mapping) or not parameters:
        raise InputError('parameters must map each name to a range, as in {"cost": (0, 10)}.')
    if len(parameters) > _MOST_PARAMETERS:
        raise InputError(
            f"{len(parameters)} parameters are more than the limit of {_MOST_PARAMETERS}. "
            "Fix some of them, or use infer."
        )
    require_parameters(formula, parameters)
    for name, ends in parameters.items():
        if not _is_range(ends):
            raise InputError(
                f"The range of {name!r} must be two finite numbers (low, high), with low below "
                f"high, and not {ends!r}. To fix a parameter, write its value in the formula."
            )
    low, high = np.array([list(ends) for ends in parameters.values()], float).T
    return Ranges(formula, list(parameters), low, high)


def _is_range(ends: Any) -> bool:
    if not is_pair(ends) or not all(isinstance(end, Real) for end in ends):
        return False
    low, high = ends
    return bool(-_WIDEST <= low < high <= _WIDEST)


@dataclass(frozen=True, eq=False, repr=False)
class CompatibleSet:
    """The settings of a reward's parameters that the log does not rule out."""

    _ranges: Ranges
    _search: SearchState
    _settings: Settings
    _notes: tuple[str, ...]

    @cached_property
    def _reach(self) -> Points:
        """The points that survived, and those where the search would have looked next."""
        probes, untried = self._search
        return np.vstack([probes.survivors(self._settings.threshold), untried])

    @cached_property
    def table(self) -> pd.DataFrame:
        """For each parameter: its `best` value, the ends `lower` and `upper`, and a `note`.

        The ends lie 1% of their distance beyond the furthest settings that survived, which is the
        search's tolerance. They are NaN if every setting is ruled out.
        """
        probes, names, reach = self._search.probes, self._ranges.names, self._reach
        ends = np.full((2, len(names)), np.nan)
        if len(reach):
            margin = TOLERANCE * np.ptp(reach, axis=0)
            ends = np.clip([reach.min(axis=0) - margin, reach.max(axis=0) + margin], 0, 1)
        best = probes.points[probes.best(self._settings.threshold)]
        values = self._ranges.at(np.vstack([best, ends])).T
        table = pd.DataFrame(values, pd.Index(names, name="parameter"), ["best", "lower", "upper"])
        return table.assign(note=[_OPEN.get((low == 0, high == 1), "") for low, high in ends.T])

    @property
    def points(self) -> pd.DataFrame:
        """The settings that the search screened, with each one's `estimate` and `lower` for C."""
        probes = self._search.probes
        index = pd.MultiIndex.from_arrays(
            self._ranges.at(probes.points).T, names=self._ranges.names
        )
        ruled_out = probes.lower > self._settings.threshold
        columns = {"estimate": probes.estimate, "lower": probes.lower, "ruled_out": ruled_out}
        return pd.DataFrame(columns, index)

    def plot(self, x: str | None = None, y: str | None = None) -> "Figure":
        """The set over two parameters. Any other parameters may take any value in their ranges.

        Args:
            x: The parameter on the horizontal axis; by default the first.
            y: The parameter on the vertical axis; by default the next.
        """
        from bayes_irl.results.drawing import COLOURS, GREY, INK, PLAIN, legend, new_axes

        ranges, names, blue = self._ranges, self._ranges.names, COLOURS["compatible"]
        x = choice(next(n for n in [*names, y] if n != y) if x is None else x, "x", names)
        if not (others := [name for name in names if name != x]):
            raise InputError("The plot is for two parameters. With one, read its range in table.")
        pair = [names.index(x), names.index(choice(others[0] if y is None else y, "y", others))]
        made, axes = new_axes(5)
        if len(reach := self._reach[:, pair]) > 2:
            hull = self._reach[ConvexHull(reach, qhull_options="QJ").vertices]
            axes.fill(*ranges.at(hull)[:, pair].T, color=blue, alpha=0.15)
        tried, out = ranges.at(self._search.probes.points)[:, pair], self.points["ruled_out"]
        shown = axes.plot(*tried[~out].T, ".", color=blue, label="not ruled out")
        if len(names) == 2:
            shown += axes.plot(*tried[out].T, "x", color=GREY, ms=4, zorder=1, label="ruled out")
        shown += axes.plot(*self.table["best"].iloc[pair], "*", color=INK, ms=12, label="best")
        for side, at in zip("xy", pair, strict=True):
            margin = 0.02 * (ranges.high[at] - ranges.low[at])
            getattr(axes, f"set_{side}lim")(ranges.low[at] - margin, ranges.high[at] + margin)
            getattr(axes, f"set_{side}label")(names[at], **PLAIN)
        axes.set_title(self._headline(), loc="left", fontsize="medium")
        legend(made, shown)
        return made

    def _headline(self) -> str:
        settings, some = self._settings, len(self._reach)
        what = "The parameters that are not" if some else "Every setting in these ranges is"
        return (
            f"{what} ruled out at threshold {figure(settings.threshold)} (delta {settings.delta:g})"
        )

    def __repr__(self) -> str:
        probes, untried = self._search
        table = self.table.rename_axis(None).to_string(float_format=figure, na_rep="-")
        least = probes.estimate[probes.best(self._settings.threshold)]
        notes = [f"At the best values, C is about {figure(least)}.", *self._notes]
        if len(untried):
            notes.append("The search ran out of rounds, so the ends may be too wide.")
        lines = [
            self._headline(),
            "",
            *table.splitlines(),
            "",
            *(textwrap.fill(n, 80) for n in notes),
        ]
        return "\n".join(line.rstrip() for line in lines)
