"""Two checks of the features. Both are heuristics, and one that fails widens the interval.

Features seldom describe the dynamics exactly. So even where the checks pass, the interval reaches
further by as much as richer features change the shortfall.
"""

import numpy as np

from bayes_irl._util.checks import Check, make_check
from bayes_irl._util.wording import figure
from bayes_irl.linear_mdp.posterior import LinearEstimates, LinearPosterior
from bayes_irl.linear_mdp.ranges import RangedReward
from bayes_irl.results.checks import notable
from bayes_irl.results.settings import Settings
from bayes_irl.uncertainty.intervals import high_quantile, low_quantile

_DEVIATIONS = 3


def checked(
    number: int,
    found: LinearEstimates,
    ranged: RangedReward,
    richer: LinearPosterior,
    settings: Settings,
) -> tuple[LinearEstimates, list[Check]]:
    """The estimates after the checks, and the checks, whose numbers are in the reward's units."""
    unit = found.unit if settings.scale == "relative" and found.unit > 0 else 1
    middle = np.median(found.shortfall)
    slack = unit * notable(middle / unit, settings) + 1e-8 * np.ptp(ranged.reward.limits)

    low = low_quantile(found.floor, settings.tail) - slack
    high = high_quantile(found.ceiling, settings.tail) + slack
    moved = richer.plug_in(ranged)
    found = _widened(found, np.nan_to_num(moved - found.plug_in))
    if apart := moved < low or moved > high:
        other = richer.estimates(ranged)
        floor = np.minimum(found.floor, other.floor)
        found = found._replace(floor=floor, ceiling=np.maximum(found.ceiling, other.ceiling))
    fault = (
        f"Richer features move the shortfall from {figure(middle)} to {figure(moved)}, so the "
        "interval takes in both: add features."
    )
    features = make_check(number, "features", not apart, moved, low, high, fault=fault)
    found, returns = _with_returns(number, found, slack)
    return found, [returns, features]


def _widened(found: LinearEstimates, shift: float) -> LinearEstimates:
    return found._replace(floor=found.floor + min(shift, 0), ceiling=found.ceiling + max(shift, 0))


def _with_returns(
    number: int, found: LinearEstimates, slack: float
) -> tuple[LinearEstimates, Check]:
    """The expert's logged return, against the model's."""
    modelled, surplus = found.optimal - found.shortfall, found.surplus.mean()
    error = _DEVIATIONS * np.hypot(found.surplus.std(), modelled.std()) + slack
    if abs(surplus) > error:
        found = _widened(found, -surplus)
    fault = (
        f"The expert earned {figure(abs(surplus))} {'more' if surplus > 0 else 'less'} than the "
        "linear model predicts, so the features do not describe the dynamics, or the two logs have "
        "different dynamics. The interval is wider by that much."
    )
    numbers = modelled.mean() + np.array([surplus, -error, error])
    return found, make_check(number, "linear model", abs(surplus) <= error, *numbers, fault=fault)
