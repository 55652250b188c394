"""Reasons to doubt a verdict. These are heuristics; docs/checks.md gives their rules."""

import contextlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from bayes_irl._util.checks import Check, make_check
from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import figure
from bayes_irl.data.log import Log
from bayes_irl.data.read.bins import rebinned
from bayes_irl.dynamics.dirichlet.policy import DirichletPolicy
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.model import model_of
from bayes_irl.planning.host import plan, policy_return
from bayes_irl.results.verdicts import (
    difference,
    guarded_interval,
    noncompatibility_of,
    noncompatibility_span,
    notable,
    settled_interval,
    verdicts,
)
from bayes_irl.rewards.families import Linear
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.screening.frequentist import plug_in
from bayes_irl.screening.heterogeneity import Mixing
from bayes_irl.screening.inputs import Inputs, check_inputs
from bayes_irl.screening.replicates import Replicates
from bayes_irl.screening.shortfalls import Findings, find_shortfalls, lay_groundwork
from bayes_irl.uncertainty.intervals import PerReward, Span

_DEVIATIONS = 2.5  # the half-width of the model's range
_PRIOR_FACTOR = 4
_UNCOVERED = {
    "bound": "log them, rule them out with legal=, or say where they lead with a Dynamics, which "
    "`bayes-irl inspect` drafts",
    "prior": "the verdict trusts the prior's guess at where they lead",
    "forbid": "the best policy still plays one where the expert did, or where it has no other",
}

Positions = Int[np.ndarray, " chosen"]


def check_screen(found: Findings, replicates: Replicates) -> list[Check]:
    """All the checks but those of the bins. A check that cannot bear on C is not made."""
    evidence, problem, _, settings = found.inputs
    return [
        *_check_fit(replicates, problem),
        *check_model_fit(found.fitted, problem),
        *_check_mixing(found.mixing, evidence.expert, settings.horizon),
        *_check_coverage(found),
        *_check_prior(found),
    ]


def _standard_error(
    means: Float[np.ndarray, " replicate"], variance: float, episodes: int
) -> float:
    """The standard error of the logged mean about the simulated logs' mean, if the model is right.

    The model was fitted to this log and errs with it, so the spread between posterior draws is
    left out. `means` has that spread, and stands in where there is one episode.
    """
    between = means.var(ddof=1)
    within = min(variance / (episodes - 1), between) if episodes > 1 else between
    return float(np.sqrt(within + between / len(means)))


def _check_fit(replicates: Replicates, problem: RewardProblem) -> Iterator[Check]:
    """The logged mean length and returns, against those of simulated logs."""
    if not (episodes := len(replicates.episode)):
        return
    lengths = replicates.logged_length.mean(), replicates.length.mean(axis=1)
    returns = replicates.logged_return, replicates.mean_return.T, replicates.return_variance
    rows: list[tuple] = []
    if problem.task.discount > 0:
        rows.append((None, "episode length", *lengths, replicates.length_variance, 1))
    for reward, numbers in enumerate(zip(*returns, problem.task.size, strict=True)):
        rows.append((reward, "return", *numbers))
    for which, name, logged, simulated, variance, size in rows:
        spread = _DEVIATIONS * _standard_error(simulated, variance, episodes)
        spread += 1e-9 * (size + abs(logged))
        low, high = simulated.mean() - spread, simulated.mean() + spread
        digits = int(np.clip(np.log10(abs(logged) / spread + 1) + 3, 3, 9))
        fault = (
            f"The logged mean {name}, {figure(logged, digits)}, lies outside the model's range of "
            f"{figure(low, digits)} to {figure(high, digits)}, so the model fits this log badly."
        )
        yield make_check(which, name, low <= logged <= high, logged, low, high, fault=fault)


def _check_mixing(mixing: Mixing, log: Log, horizon: int | None) -> Iterator[Check]:
    """Whether the expert's episodes, or its clusters, differ more than one policy's would."""
    fault = (
        f"The expert's {'episodes' if log.clusters is None else 'clusters'} differ more than one "
        "steady policy would make them, and C is their average. To tell them apart, screen each "
        "group from read_logs, or use vary= in infer."
    )
    if mixing.blocks:
        fault += " Neighbouring episodes are alike, so the interval takes "
        fault += f"{mixing.blocks:,} blocks of them for the people."
    if log.clusters is None:
        fault += " If one person has many episodes, say so with cluster=."
    if horizon is not None and horizon > 1:
        fault += " One expert who acts otherwise near the horizon can look the same."
    for reward, (effect, limit) in enumerate(zip(mixing.effect, mixing.limit, strict=True)):
        yield make_check(reward, "mixing", effect <= limit, effect, 0, limit, fault=fault)


def check_model_fit(fitted: Fitted, problem: RewardProblem) -> list[Check]:
    """What is wrong with a sampler's draws, and the tests of what a `Dynamics` claims."""
    return [check for check in fitted.checks if problem.needs_dynamics or check.check == "sampler"]


def _check_coverage(found: Findings) -> Iterator[Check]:
    """How far apart the uncovered pairs put CATY's best and worst."""
    evidence, _, _, settings = found.inputs
    uncovered, cases = found.fitted.transitions.uncovered, found.shortfalls.caty
    if uncovered is None:
        return
    if evidence.branches is not None:  # rules cover pairs that CATY does not
        cases = Span(*(np.median(case, axis=0) for case in found.shortfalls.cases))
    playable = evidence.playable
    uncovered = uncovered & playable
    best, worst = noncompatibility_span(cases, settings)
    gap, allowed = difference(best, worst), notable(worst, settings)
    straddles = (best <= settings.threshold) & (settings.threshold < worst)
    mend = _UNCOVERED[settings.uncovered]
    if evidence.branches is not None and settings.uncovered == "bound":
        mend = "log them, or name fewer parents in given="
    fault = (
        f"No outcome is logged for {uncovered.sum():,} of {len(uncovered) * playable.sum():,} "
        f"state-action pairs, and C depends on these uncovered pairs: {mend}."
    )
    for reward, passed in enumerate((gap <= allowed) & ~straddles | ~uncovered.any()):
        yield make_check(reward, "coverage", passed, gap[reward], 0, allowed[reward], fault=fault)


def _check_prior(found: Findings) -> Iterator[Check]:
    """How far C on the mean model moves when the prior is made stronger or weaker."""
    fitted, problem, settings = found.fitted, found.inputs.problem, found.inputs.settings

    def reweighted(factor: float) -> Fitted:
        policy = fitted.policy
        if isinstance(policy, DirichletPolicy):
            policy = policy._replace(prior=factor * policy.prior)
        return replace(fitted, transitions=fitted.transitions.reweighted(factor), policy=policy)

    def on_mean(own: Fitted) -> PerReward:
        mean = own.mean
        optimal = mean.start @ plan(found.job.guard.optimum, mean.kernel)[0]
        expert = policy_return(problem.task, mean.kernel, mean.policy, mean.start)
        return noncompatibility_of(found.scale.of(problem.shortfall(optimal, expert)), settings)

    models = fitted, reweighted(1 / _PRIOR_FACTOR), reweighted(_PRIOR_FACTOR)
    moved = np.stack([on_mean(model) for model in models])
    low, high = moved.min(axis=0), moved.max(axis=0)
    width = difference(*guarded_interval(found.shortfalls.guard, settings))
    crosses = (low <= settings.threshold) & (settings.threshold < high)
    moves = difference(low, high) > notable(high, settings)
    for reward, failed in enumerate(moves & (crosses | (difference(low, high) > width))):
        fault = (
            f"A prior {_PRIOR_FACTOR} times weaker or stronger moves the posterior's C between "
            f"{figure(low[reward])} and {figure(high[reward])}, so the log alone does not fix it."
        )
        numbers = moved[0, reward], low[reward], high[reward]
        yield make_check(reward, "prior", not failed, *numbers, fault=fault)


def check_bins(
    found: Findings,
    rewards: Mapping[str, Any],
    legal: Any,
    executor: Executor | None,
) -> list[Check]:
    """Whether each decided verdict holds with bins half as wide, and twice as wide.

    A whole screen at other bins costs as much as the first. So the change in CATY's estimate, which
    is cheap, forecasts each interval, and only the verdicts that it puts in doubt are screened
    again. An array, say, fits the given bins alone, and gets no check.
    """
    inputs = found.inputs
    logs, settings, items = inputs.evidence.logs, inputs.settings, list(rewards.items())
    binned = logs[0].binned and logs[0].binned.keys() == logs[-1].binned.keys()
    if not (binned and model_of(inputs.model).default_rows and isinstance(legal, str | None)):
        return []
    verdict = verdicts(settled_interval(found.shortfalls.guard, settings), settings.threshold)
    portable = [_takes_any_bins(reward) for reward in rewards.values()]
    chosen, checks = np.flatnonzero((verdict != "undecided") & portable), []
    if not len(chosen):
        return []

    def posed(logs: list[Log], positions: Positions) -> Inputs:
        some, behavior = dict(items[i] for i in positions), logs[1] if logs[1:] else None
        options = {"behavior": behavior, "legal": legal, "model": inputs.model}
        return check_inputs(logs[0], some, settings, **options)

    for finer in (True, False):
        pose = partial(posed, [rebinned(log, finer=finer) for log in logs])
        with contextlib.suppress(InputError):  # a formula may be undefined at the new edges
            interval = _forecast(found, pose(chosen), chosen)
            if (doubted := verdicts(interval, settings.threshold) != verdict[chosen]).any():
                ground = lay_groundwork(pose(chosen[doubted]))
                again = find_shortfalls(ground, executor=executor).shortfalls
                lower, upper = settled_interval(again.guard, settings)
                interval.least[doubted], interval.most[doubted] = lower, upper
            rows = zip(chosen.tolist(), verdict[chosen], *interval, strict=True)
            checks += [_bin_check(*row, finer, settings.threshold) for row in rows]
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


def _bin_check(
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
