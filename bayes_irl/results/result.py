"""What `screen` returns."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.arguments import choice, number
from bayes_irl._util.arviz_data import to_arviz
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.results.settings import Settings
from bayes_irl.results.storage import Record, read_result, write_result
from bayes_irl.results.verdicts import make_pac
from bayes_irl.screening.advice import Advice, Goal, advise
from bayes_irl.screening.analysis import Analysis
from bayes_irl.screening.checks import Check
from bayes_irl.screening.explanation import Explanation, explain, pair_frame

_OWN_GROUPS = ("table", "guard", "coverage", "explanation", "parameters")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Verdicts on a set of rewards, and all that they rest on. `screen` and `load` make one."""

    _record: Record
    _tree: xr.DataTree
    _source: Analysis | None = None  # is not saved

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each reward. docs/verdicts.md explains the columns."""
        columns = {
            name: column.to_numpy() for name, column in self._tree["table"].data_vars.items()
        }
        notes = [" ".join(sentences) for sentences in self._record.notes]
        return pd.DataFrame(columns | {"note": notes}, index=self._record.names, copy=True)

    @cached_property
    def idata(self) -> Any:
        """The draws, in the form that the installed ArviZ takes."""
        groups = {
            name: group.to_dataset().copy(deep=True)
            for name, group in self._tree.children.items()
            if name not in _OWN_GROUPS
        }
        return to_arviz(xr.DataTree.from_dict(groups))

    @cached_property
    def pac(self) -> pd.Series:
        """Both ε, the thresholds Δ - ε (strict) and Δ + ε (lenient), and whom each accepts."""
        return make_pac(self.table, *self._record.epsilons, self.settings.threshold)

    @cached_property
    def checks(self) -> pd.DataFrame:
        """One row for each check and reward. `reward` is "" where a check concerns them all."""
        names = self._record.names.tolist()
        rows = [("" if c.reward is None else names[c.reward], *c[1:]) for c in self._record.checks]
        return pd.DataFrame(rows, columns=Check._fields)

    @cached_property
    def coverage(self) -> pd.DataFrame:
        """For each legal pair, the logged `transitions` and the expert's `decisions`."""
        labels, counts = self._labels("coverage"), self._tree["coverage"]
        columns = {name: counts[name].to_numpy() for name in ("transitions", "decisions")}
        return pair_frame(labels, counts["playable"].to_numpy(), columns)

    @property
    def settings(self) -> Settings:
        """`screen`'s arguments `threshold`, `horizon`, `delta`, `seed` and so on, as attributes."""
        return self._record.settings

    def compare(self, first: Any, second: Any) -> float:
        """The posterior chance that the first reward has the smaller C. Ties count half."""
        drawn = self._tree["posterior"]["noncompatibility"].to_numpy()
        one, other = drawn[..., self._position(first)], drawn[..., self._position(second)]
        return float(np.where(np.isclose(one, other, rtol=1e-9, atol=0), 0.5, one < other).mean())

    def explain(self, reward: Any) -> Explanation:
        """Where the expert loses, the witness policy, and the uncovered pairs that matter."""
        labels, position = self._labels("explanation"), self._position(reward)
        found = self._tree["explanation"].to_dataset().isel(reward=position)
        name = self._record.names.tolist()[position]
        return explain(name, found, self._tree["coverage"].to_dataset(), labels)

    def more_episodes(
        self, reward: Any = None, *, epsilon: float | None = None, log: str = "both"
    ) -> Advice:
        """How many more episodes would settle `reward`, or bring `epsilon_posterior` to `epsilon`.

        `log` says which log would grow: "expert", "behavior", or "both" in their present
        proportion. This screens some twenty simulated futures, each with few draws.
        """
        if (reward is None) == (epsilon is None):
            raise InputError("Name a reward to settle, or give epsilon=, and not both.")
        goal = Goal(
            None if epsilon is None else number(epsilon, "epsilon", strict=True),
            None if reward is None else self._position(reward),
        )
        log = choice(log, "log", ("both", "expert", "behavior"))
        if self._source is None:
            raise InputError(
                "This needs the logs, which a loaded, combined or linear result lacks. "
                "Call it on what screen returns."
            )
        return advise(self._source, goal, log, self._tree["explanation"]["gain"].to_numpy())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file for `load`. If this is interrupted, an old file stays whole."""
        write_result(self._record, self._tree, path)

    def report(self, path: str | os.PathLike[str] | None = None) -> str:
        """One self-contained HTML page, which is also written to `path` if one is given."""
        from bayes_irl.results.page import report

        return report(self, path)

    def __repr__(self) -> str:
        from bayes_irl.results.text import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from bayes_irl.results.text import as_html

        return as_html(self)

    def _position(self, reward: Any) -> int:
        names = [str(name) for name in self._record.names.tolist()]
        if str(reward) not in names:
            raise InputError(f"There is no reward {reward!r}. {suggest(reward, names)}")
        return names.index(str(reward))

    def _labels(self, group: str) -> tuple[pd.Index, pd.Index]:
        if self._record.labels is None or group not in self._tree.children:
            raise InputError(f"This result has no {group}: it is not over one table of states.")
        return self._record.labels


def load(path: str | os.PathLike[str]) -> Result:
    """A result that `Result.save` wrote, in this release or an earlier one."""
    return Result(*read_result(path))
