"""A result as plain data."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from bayes_irl._util.checks import Check
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.results.settings import Settings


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
