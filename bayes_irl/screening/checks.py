"""Reasons to doubt a verdict. These are heuristics; docs/checks.md gives their rules."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_irl._util.wording import figure
from bayes_irl.mdp.planner import Strategy, plan
from bayes_irl.posterior.model import Draw
from bayes_irl.posterior.policy import DirichletPolicy
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import (
    PerReward,
    Shortfalls,
    difference,
    drawn_noncompatibility,
    guarded_interval,
    high_quantile,
    low_quantile,
    noncompatibility_span,
    verdicts,
)
from bayes_irl.rewards.objectives import least_noncompatibility
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.screening.analysis import Analysis
from bayes_irl.screening.replicates import Replicates

_DEVIATIONS = 2.5  # the half-width of the model's range
_PRIOR_FACTOR = 4
_NOTABLE = 0.1  # a difference in C below this share of C, or of the threshold, is not reported
_AGREEMENT_TAIL = 0.005


class Check(NamedTuple):
    """`value` is set against the range from `low` to `high`. A check that passes has no message."""

    reward: int | None  # a position; None for all rewards
    check: str
    passed: bool
    value: float
    low: float
    high: float
    message: str


def _check(reward: int | None, name: str, passed: object, *numbers: float, fault: str) -> Check:
    value, low, high = map(float, numbers)
    return Check(reward, name, bool(passed), value, low, high, "" if passed else fault)


def _chance_error(means: Float[np.ndarray, " replicate"], variance: float, episodes: int) -> float:
    """The standard error of the logged mean about the simulated logs' mean, if the model is right.

    The model was fitted to this log and errs with it, so the spread between posterior worlds is
    left out. `means` has that spread, and stands in where there is one episode.
    """
    between = means.var(ddof=1)
    within = min(variance / (episodes - 1), between) if episodes > 1 else between
    return float(np.sqrt(within + between / len(means)))


def check_fit(replicates: Replicates, problem: RewardProblem) -> Iterator[Check]:
    """The logged mean length and returns, against those of simulated logs."""
    if not (episodes := len(replicates.episode)):
        return
    lengths = replicates.logged_length.mean(), replicates.length.mean(axis=1)
    returns = replicates.logged_return, replicates.mean_return.T, replicates.return_variance
    rows: list[tuple] = [(None, "episode length", *lengths, replicates.length_variance, 1)]
    for reward, numbers in enumerate(zip(*returns, problem.task.size, strict=True)):
        rows.append((reward, "return", *numbers))
    for which, name, logged, simulated, variance, size in rows:
        spread = _DEVIATIONS * _chance_error(simulated, variance, episodes)
        spread += 1e-9 * (size + abs(logged))
        low, high = simulated.mean() - spread, simulated.mean() + spread
        digits = int(np.clip(np.log10(abs(logged) / spread + 1) + 3, 3, 9))
        fault = (
            f"The logged mean {name}, {figure(logged, digits)}, lies outside the model's range of "
            f"{figure(low, digits)} to {figure(high, digits)}, so the model fits this log badly."
        )
        yield _check(which, name, low <= logged <= high, logged, low, high, fault=fault)


def check_assumptions(analysis: Analysis) -> Iterator[Check]:
    for fault in analysis.fitted.faults:
        yield Check(None, "sampler", False, np.nan, np.nan, np.nan, fault)
    if analysis.fitted.transitions.visits is not None:
        yield from _coverage(analysis)
    yield from _prior(analysis)


def _notable(size: PerReward, settings: Settings) -> PerReward:
    return _NOTABLE * np.maximum(np.where(np.isfinite(size), size, 0), settings.threshold)


def _coverage(analysis: Analysis) -> Iterator[Check]:
    """How far apart the uncovered pairs put CATY's best and worst."""
    playable, settings = analysis.inputs.evidence.playable, analysis.settings
    uncovered = analysis.empirical.uncovered & playable
    best, worst = noncompatibility_span(analysis.uncertified.caty, settings)
    gap, allowed = difference(best, worst), _notable(worst, settings)
    straddles = (best <= settings.threshold) & (settings.threshold < worst)
    mend = "log them, or say where they can lead"
    if settings.uncovered == "prior":
        mend = "the verdict trusts the prior's guess"
    fault = (
        f"No outcome is logged for {uncovered.sum():,} of {len(uncovered) * playable.sum():,} "
        f"state-action pairs, and C depends on these uncovered pairs: {mend}."
    )
    for reward, passed in enumerate((gap <= allowed) & ~straddles):
        yield _check(reward, "coverage", passed, gap[reward], 0, allowed[reward], fault=fault)


def _prior(analysis: Analysis) -> Iterator[Check]:
    """How far C on the mean model moves when the prior is made stronger or weaker."""
    fitted, settings = analysis.fitted, analysis.settings

    def on(world: Draw) -> PerReward:
        optimal = plan(analysis.optimum, world.kernel)[0]
        expert = plan(analysis.problem.task, world.kernel, Strategy(policy=world.policy))[0]
        gap = analysis.problem.shortfall(world.start @ optimal, world.start @ expert)
        gap = analysis.in_scale(gap)
        return least_noncompatibility(gap, gap, settings.suboptimality)

    def reweighted(factor: float) -> Draw:
        policy = fitted.policy
        policy = policy.reweighted(factor) if isinstance(policy, DirichletPolicy) else policy
        return replace(
            fitted, transitions=fitted.transitions.reweighted(factor), policy=policy
        ).mean

    found = np.stack([on(analysis.mean), *(on(reweighted(_PRIOR_FACTOR**k)) for k in (-1, 1))])
    low, high = found.min(axis=0), found.max(axis=0)
    width = difference(*guarded_interval(analysis.uncertified.guard, settings))
    crosses = (low <= settings.threshold) & (settings.threshold < high)
    moves = difference(low, high) > _notable(high, settings)
    for reward, failed in enumerate(moves & (crosses | (difference(low, high) > width))):
        fault = (
            f"A prior {_PRIOR_FACTOR} times weaker or stronger moves the posterior's C between "
            f"{figure(low[reward])} and {figure(high[reward])}, so the log alone does not fix it."
        )
        numbers = found[0, reward], low[reward], high[reward]
        yield _check(reward, "prior", not failed, *numbers, fault=fault)


def check_estimates(found: Shortfalls, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
    yield from _agreement(found, table, settings)
    yield from _monte_carlo(found, table, settings)


def _agreement(found: Shortfalls, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
    """Whether CATY's best-to-worst range meets the posterior's."""
    drawn = drawn_noncompatibility(found, settings)
    low = low_quantile(drawn["best"], _AGREEMENT_TAIL)
    high = high_quantile(drawn["worst"], _AGREEMENT_TAIL)
    nearest = np.clip(table["posterior"], table["caty_best"], table["caty_worst"]).to_numpy()
    apart = difference(nearest, np.clip(nearest, low, high)) > _notable(nearest, settings)
    for reward, posterior in enumerate(table["posterior"]):
        fault = (
            f"CATY's estimate, {figure(nearest[reward])}, and the posterior's, "
            f"{figure(posterior)}, disagree by more than their spread: go by lower and upper."
        )
        numbers = nearest[reward], low[reward], high[reward]
        yield _check(reward, "agreement", not apart[reward], *numbers, fault=fault)


def _monte_carlo(found: Shortfalls, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
    """Whether the verdict holds with each quantile moved by two standard errors."""
    tail, draws = settings.tail, len(found.guard.least)
    error = 2 * np.sqrt(tail * (1 - tail) / draws)
    wide, narrow = (
        guarded_interval(found.guard, settings, min(tail + sign * error, 0.5)) for sign in (-1, 1)
    )
    steady = verdicts(wide, settings.threshold) == verdicts(narrow, settings.threshold)
    fault = "Another seed might change this verdict: raise draws."
    if tail * (draws + 1) < 1:
        steady, fault = (
            table["trivial"].to_numpy(),
            "There are too few draws for delta: raise draws.",
        )
    nearer = difference(table["upper"].to_numpy(), settings.threshold) <= difference(
        table["lower"].to_numpy(), settings.threshold
    )
    end = np.where(nearer, table["upper"], table["lower"])
    low, high = np.where(nearer, [narrow.most, wide.most], [wide.least, narrow.least])
    for reward, numbers in enumerate(zip(end, low, high, strict=True)):
        yield _check(reward, "monte carlo", steady[reward], *numbers, fault=fault)
