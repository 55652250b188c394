"""A screen's options and its result, as plain data."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from bayes_irl._util.arguments import choice, number
from bayes_irl._util.checks import Check
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.rewards.problem import Objective, check_objective, check_suboptimality
from bayes_irl.uncertainty.options import Options


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """`screen`'s arguments of the same names."""

    threshold: float
    suboptimality: tuple[float, float] = (0, 0)
    scale: str = "absolute"
    uncovered: str = "bound"
    objective: Objective = "return"

    def checked(self) -> dict[str, Any]:
        return super().checked() | {
            "threshold": number(self.threshold, "threshold"),
            "suboptimality": check_suboptimality(self.suboptimality),
            "scale": choice(self.scale, "scale", ("absolute", "relative")),
            "uncovered": choice(self.uncovered, "uncovered", ("bound", "prior", "forbid")),
            "objective": check_objective(self.objective),
        }

    @property
    def tail(self) -> float:
        """The probability that each end of the shortfall's interval may miss.

        With a least suboptimality above 0, either end can make an end of C's interval wrong.
        """
        return self.delta / 2 if self.suboptimality[0] > 0 else self.delta


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """All that a result holds, and that its file does."""

    names: pd.Index
    labels: tuple[pd.Index, pd.Index] | None  # of the states and the actions
    settings: Settings
    notes: list[list[str]]  # sentences, for each reward
    checks: list[Check]
    epsilons: tuple[float, float]  # the posterior's and CATY's
    about: dict[str, Any]
    tree: xr.DataTree  # the arrays; docs/files.md lists its groups

    def position(self, reward: Any) -> int:
        names = [str(name) for name in self.names.tolist()]
        if str(reward) not in names:
            raise InputError(f"There is no reward {reward!r}. {suggest(reward, names)}")
        return names.index(str(reward))

    def labels_of(self, group: str) -> tuple[pd.Index, pd.Index]:
        """The states and actions that a group lies over."""
        if self.labels is None or group not in self.tree.children:
            raise InputError(f"This result has no {group}: it is not over one table of states.")
        return self.labels


@dataclass(frozen=True, eq=False, repr=False)
class HoldsRecord:
    """The base of `Result`, so that the modules which show a result need not import it."""

    _record: Record


def record_of(result: HoldsRecord) -> Record:
    return result._record
