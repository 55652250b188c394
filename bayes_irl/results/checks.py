"""The checks of a screen's own numbers. See docs/checks.md."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayes_irl._util.checks import Check, make_check
from bayes_irl._util.wording import figure
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import (
    Shortfalls,
    difference,
    drawn_noncompatibility,
    seed_interval,
    verdicts,
)
from bayes_irl.uncertainty.intervals import PerReward, high_quantile, low_quantile

_NOTABLE = 0.1  # a difference in C below this share of C, or of the threshold, is not reported
_AGREEMENT_TAIL = 0.005


def notable(size: PerReward, settings: Settings) -> PerReward:
    return _NOTABLE * np.maximum(np.where(np.isfinite(size), size, 0), settings.threshold)


def check_estimates(found: Shortfalls, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
    yield from _agreement(found, table, settings)
    yield from _monte_carlo(found, table, settings)


def _agreement(found: Shortfalls, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
    """Whether CATY's best-to-worst range meets the posterior's."""
    drawn = drawn_noncompatibility(found, settings)
    low = low_quantile(drawn["best"], _AGREEMENT_TAIL)
    high = high_quantile(drawn["worst"], _AGREEMENT_TAIL)
    nearest = np.clip(table["posterior"], table["caty_best"], table["caty_worst"]).to_numpy()
    apart = difference(nearest, np.clip(nearest, low, high)) > notable(nearest, settings)
    for reward, posterior in enumerate(table["posterior"]):
        fault = (
            f"CATY's figure, {figure(nearest[reward])}, and the posterior's, "
            f"{figure(posterior)}, disagree by more than their spread: go by lower and upper."
        )
        numbers = nearest[reward], low[reward], high[reward]
        yield make_check(reward, "agreement", not apart[reward], *numbers, fault=fault)


def _monte_carlo(found: Shortfalls, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
    """Whether the verdict holds with each end moved as far as another seed might move it."""
    tail, threshold, draws = settings.tail, settings.threshold, len(found.guard.least)
    wide, narrow = (seed_interval(found.guard, settings, sign) for sign in (-1, 1))
    steady = verdicts(wide, threshold) == verdicts(narrow, threshold)
    fault = "An end lies so near the threshold that the seed would decide the verdict: raise draws."
    if tail * (draws + 1) < 1:
        steady, fault = (
            table["trivial"].to_numpy(),
            "There are too few draws for delta: raise draws.",
        )
    to_upper, to_lower = (
        difference(table[end].to_numpy(), threshold) for end in ("upper", "lower")
    )
    # The end whose range holds the threshold, or else the nearer one.
    upper_open = (narrow.most <= threshold) & (threshold < wide.most)
    lower_open = (wide.least <= threshold) & (threshold < narrow.least)
    nearer = np.where(upper_open != lower_open, upper_open, to_upper <= to_lower)
    end = np.where(nearer, table["upper"], table["lower"])
    low, high = np.where(nearer, [narrow.most, wide.most], [wide.least, narrow.least])
    for reward, numbers in enumerate(zip(end, low, high, strict=True)):
        yield make_check(reward, "monte carlo", steady[reward], *numbers, fault=fault)
