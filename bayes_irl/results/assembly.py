"""The one place that builds a `Result`, from a screen's numbers, checks and remarks."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool

from bayes_irl import __version__
from bayes_irl._util.arviz_data import merged
from bayes_irl._util.checks import Check
from bayes_irl.results.checks import check_estimates
from bayes_irl.results.record import Record
from bayes_irl.results.result import Result, Source
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import (
    Shortfalls,
    drawn_noncompatibility,
    epsilons,
    guarded_draws,
    make_table,
    posterior_group,
    reward_coordinate,
)
from bayes_irl.uncertainty.intervals import PerDraw, PerReward

_TRIVIAL = (
    "All policies tie under this reward, so its verdict says nothing about the expert. If it is "
    "meant for a state that the logs never show, declare that state in states=."
)


def assemble(
    names: pd.Index,
    found: Shortfalls,
    settings: Settings,
    *,
    unit: PerReward,
    trivial: Bool[np.ndarray, " reward"],
    optimal_return: PerDraw,
    expert_return: PerDraw,
    about: dict[str, Any],
    remarks: Sequence[tuple[str, Any]] = (),
    checks: Sequence[Check] = (),
    groups: Sequence[tuple[str, xr.Dataset]] = (),
    labels: tuple[pd.Index, pd.Index] | None = None,
    source: Source | None = None,
    errors: tuple[float, float] | None = None,
) -> Result:
    """A remark is a sentence and the rewards that it is about: a mask, or True for all.

    `about` holds texts for the report, such as "expert", "behavior", "model" and "rewards".
    Groups of one name are merged. `errors` stands in for the two ε that `found` gives.
    """
    table = make_table(names, found, settings, unit=unit, trivial=trivial)
    checks = [*checks, *check_estimates(found, table, settings)]
    said: list[list[str]] = [[] for _ in names]
    failed = [
        (check.message, True if check.reward is None else np.arange(len(names)) == check.reward)
        for check in checks
        if not check.passed
    ]
    for sentence, where in [(_TRIVIAL, trivial), *failed, *remarks]:
        for reward in np.flatnonzero(np.broadcast_to(where, len(names))):
            said[reward].append(sentence)

    drawn = drawn_noncompatibility(found, settings)
    guarded = {"noncompatibility": guarded_draws(found.guard, table, settings, drawn["plain"])}
    returns = {"optimal_return": optimal_return, "expert_return": expert_return}
    coords = {"reward": reward_coordinate(names)}
    guard = {
        "floor": (("guard_draw", "reward"), found.guard.least),
        "ceiling": (("guard_draw", "reward"), found.guard.most),
    }
    own = {
        "posterior": posterior_group(names, guarded | drawn | returns),
        "table": xr.Dataset({key: ("reward", table[key].to_numpy()) for key in table}, coords),
        "guard": xr.Dataset(guard, coords),
    }
    record = Record(
        names=names,
        labels=labels,
        settings=settings,
        notes=[list(dict.fromkeys(sentences)) for sentences in said],
        checks=checks,
        epsilons=errors or epsilons(found, settings),
        tree=merged([*own.items(), *groups]),
        about=about | {"versions": _versions()},
    )
    return Result(record, source)


def _versions() -> dict[str, str]:
    others = ("numpy", "jax", "numpyro", "arviz")
    return {"bayes_irl": __version__} | {name: version(name) for name in others}
