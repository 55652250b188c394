"""What `calibrate` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl.results.rendering import Block, Shown, Table
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import difference

_ROUNDING = 1e-9
_LEGEND = (
    "Means over {:,} simulated logs of each size and {:,} rewards; .table has each reward's. "
    "Each end is meant to miss in a share of {:g} at most, except CATY's, which are estimates."
)


def slack_of(truth: np.ndarray) -> np.ndarray:
    """A difference from the true C that is only rounding."""
    return _ROUNDING * (1 + np.where(np.isinf(truth), 0, truth))


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Shown):
    """How each method did on simulated logs.

    Attributes:
        runs: One row for each `method`, `episodes`, `repeat` and `reward`: the `truth`, the
            `estimate`, `lower` and `upper`, the method's PAC `epsilon` if it has one, and whether
            the mixing check found the log `mixed`. `posterior` and `guarded` also have the
            probability of a C at or `below` the truth, and at or `above` it, and the share of up
            to seven other rewards that `compare` has `misranked` with more than 1 - δ.
        settings: The options of each screen.
        threshold: The threshold that `decided` is for, if one was given.
    """

    runs: pd.DataFrame
    settings: Settings
    threshold: float | None

    @cached_property
    def table(self) -> pd.DataFrame:
        """The mean absolute `error`, each end's misses, the `width` and the share `decided`."""
        truth, estimate, lower, upper = (
            self.runs[name].to_numpy() for name in ("truth", "estimate", "lower", "upper")
        )
        slack = slack_of(truth)
        threshold = np.nan if self.threshold is None else self.threshold
        unknown = np.isnan(lower) | np.isnan(upper)
        columns = {
            "error": difference(estimate, truth),
            "miss_lower": np.where(unknown, np.nan, lower > truth + slack),
            "miss_upper": np.where(unknown, np.nan, upper < truth - slack),
            "width": difference(upper, lower),
            "decided": np.where(
                unknown | np.isnan(threshold), np.nan, (upper <= threshold) | (lower > threshold)
            ),
        }
        keys = [self.runs[name] for name in ("method", "episodes", "reward")]
        return pd.DataFrame(columns, self.runs.index).groupby(keys, observed=True).mean()

    def summary(self) -> pd.DataFrame:
        """`table`, averaged over the rewards."""
        return self.table.groupby(["method", "episodes"], observed=True).mean()

    def plot(self) -> Any:
        """A Matplotlib figure of the error, both ends' misses and the width, by the log's size."""
        from bayes_irl.results.plots import calibration  # Matplotlib is slow to import

        return calibration(self.summary(), self.settings.delta)

    def _blocks(self) -> list[Block]:
        sizes = self.runs["repeat"].nunique(), self.runs["reward"].nunique()
        shown = self.summary().dropna(axis=1, how="all")
        return [Table(shown), _LEGEND.format(*sizes, self.settings.delta)]
