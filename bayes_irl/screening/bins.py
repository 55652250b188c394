"""Whether a verdict holds with bins half as wide, and twice as wide. This is a heuristic.

A whole screen at other bins costs as much as the first. So the change in CATY's estimate, which is
cheap, forecasts each interval, and only the verdicts that it puts in doubt are screened again.
"""

import contextlib
from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Int

from bayes_irl._util.checks import Check, make_check
from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import figure
from bayes_irl.data.log import Log
from bayes_irl.data.read.bins import rebinned
from bayes_irl.dynamics.model import DirichletModel
from bayes_irl.results.verdicts import settled_interval, verdicts
from bayes_irl.rewards.families import Linear
from bayes_irl.screening.frequentist import plug_in
from bayes_irl.screening.inputs import Inputs, check_inputs
from bayes_irl.screening.shortfalls import Findings, find_shortfalls
from bayes_irl.uncertainty.intervals import Span

Positions = Int[np.ndarray, " chosen"]


def check_bins(
    inputs: Inputs,
    found: Findings,
    rewards: Mapping[str, Any],
    legal: Any,
    executor: Executor | None,
) -> list[Check]:
    """Checks of the decided verdicts. An array, say, fits the given bins alone, and gets none."""
    logs, settings, items = inputs.evidence.logs, inputs.settings, list(rewards.items())
    binned = logs[0].binned and logs[0].binned.keys() == logs[-1].binned.keys()
    if not (binned and isinstance(inputs.model, DirichletModel) and isinstance(legal, str | None)):
        return []
    verdict = verdicts(settled_interval(found.shortfalls.guard, settings), settings.threshold)
    portable = [_takes_any_bins(reward) for reward in rewards.values()]
    chosen, checks = np.flatnonzero((verdict != "undecided") & portable), []

    def posed(logs: list[Log], positions: Positions) -> Inputs:
        some, behavior = dict(items[i] for i in positions), logs[1] if logs[1:] else None
        options = {"behavior": behavior, "legal": legal, "model": inputs.model}
        return check_inputs(logs[0], some, settings, **options)

    for finer in (True, False) if len(chosen) else ():
        pose = partial(posed, [rebinned(log, finer=finer) for log in logs])
        with contextlib.suppress(InputError):  # a formula may be undefined at the new edges
            interval = _forecast(found, pose(chosen), chosen)
            if (doubted := verdicts(interval, settings.threshold) != verdict[chosen]).any():
                again = find_shortfalls(pose(chosen[doubted]), executor=executor).shortfalls
                interval.least[doubted], interval.most[doubted] = settled_interval(
                    again.guard, settings
                )
            rows = zip(chosen.tolist(), verdict[chosen], *interval, strict=True)
            checks += [_check(*row, finer, settings.threshold) for row in rows]
    return checks


def _takes_any_bins(reward: Any) -> bool:
    if isinstance(reward, Linear):
        return all(map(_takes_any_bins, reward.features.values()))
    return isinstance(reward, str | Real) or callable(reward)


def _forecast(found: Findings, other: Inputs, chosen: Positions) -> Span:
    """The chosen rewards' intervals, moved as far as the `other` bins move CATY's best case."""
    before, after = found.caty.shortfall.least[chosen], plug_in(other).shortfall.least
    shift = np.subtract(after, before, where=np.isfinite(before), out=np.zeros(len(chosen)))
    moved = (np.maximum(end[:, chosen] + shift, 0) for end in found.shortfalls.guard)
    return settled_interval(Span(*moved), other.settings)


def _check(
    reward: int, verdict: str, lower: Any, upper: Any, finer: bool, threshold: float
) -> Check:
    """The value is the end of the interval that decides, and the range keeps the verdict."""
    now = verdicts(Span(lower, upper), threshold).item()
    numbers = (upper, 0, threshold) if verdict == "compatible" else (lower, threshold, np.inf)
    fault = (
        f"With bins {'half' if finer else 'twice'} as wide this reward is {now}, with C from "
        f"{figure(lower)} to {figure(upper)}, so the verdict depends on the bins. Try finer ones "
        "until it settles, or use exploration.screen_linear."
    )
    name = "finer bins" if finer else "coarser bins"
    return make_check(reward, name, now == verdict, *numbers, fault=fault)
