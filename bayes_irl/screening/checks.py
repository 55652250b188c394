"""Reasons to doubt a verdict. These are heuristics; docs/checks.md gives their rules."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from bayes_irl._util.checks import Check, make_check
from bayes_irl._util.wording import figure
from bayes_irl.data.log import Log
from bayes_irl.dynamics.dirichlet.policy import DirichletPolicy
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Draw, Fitted
from bayes_irl.planning.host import plan, policy_return
from bayes_irl.planning.task import Task
from bayes_irl.results.checks import notable
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import (
    difference,
    guarded_interval,
    noncompatibility_span,
)
from bayes_irl.rewards.objectives import least_noncompatibility
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.screening.heterogeneity import Mixing
from bayes_irl.screening.replicates import Replicates
from bayes_irl.screening.scale import Scale
from bayes_irl.uncertainty.intervals import PerReward, Span

_DEVIATIONS = 2.5  # the half-width of the model's range
_PRIOR_FACTOR = 4
_UNCOVERED = {
    "bound": "log them, rule them out with legal=, or say where they lead with a Dynamics, which "
    "`bayes-irl inspect` drafts",
    "prior": "the verdict trusts the prior's guess at where they lead",
    "forbid": "the best policy still plays one where the expert did, or where it has no other",
}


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
        spread = _DEVIATIONS * _standard_error(simulated, variance, episodes)
        spread += 1e-9 * (size + abs(logged))
        low, high = simulated.mean() - spread, simulated.mean() + spread
        digits = int(np.clip(np.log10(abs(logged) / spread + 1) + 3, 3, 9))
        fault = (
            f"The logged mean {name}, {figure(logged, digits)}, lies outside the model's range of "
            f"{figure(low, digits)} to {figure(high, digits)}, so the model fits this log badly."
        )
        yield make_check(which, name, low <= logged <= high, logged, low, high, fault=fault)


def check_mixing(mixing: Mixing, log: Log, horizon: int | None) -> Iterator[Check]:
    """Whether the expert's episodes, or its clusters, differ more than one policy's would."""
    fault = (
        f"The expert's {'episodes' if log.clusters is None else 'clusters'} differ more than one "
        "steady policy would make them, and C is their average. To tell them apart, screen each "
        "group from read_logs, or use vary= in infer."
    )
    if log.clusters is None:
        fault += " If one person has many episodes, say so with cluster=."
    if horizon is not None:
        fault += " One expert who acts otherwise near the horizon can look the same."
    for reward, (effect, limit) in enumerate(zip(mixing.effect, mixing.limit, strict=True)):
        yield make_check(reward, "mixing", effect <= limit, effect, 0, limit, fault=fault)


def check_sampler(fitted: Fitted) -> list[Check]:
    """What is wrong with a sampler's draws, and the tests of what a `Dynamics` claims."""
    faults = [Check(None, "sampler", False, np.nan, np.nan, np.nan, text) for text in fitted.faults]
    return [*faults, *fitted.claims]


def check_coverage(
    uncovered: Bool[np.ndarray, "#stage state action"],
    evidence: Evidence,
    caty: Span,
    settings: Settings,
) -> Iterator[Check]:
    """How far apart the uncovered pairs put CATY's best and worst."""
    playable = evidence.playable
    uncovered = uncovered & playable
    best, worst = noncompatibility_span(caty, settings)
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


def check_prior(
    problem: RewardProblem,
    optimum: Task,
    fitted: Fitted,
    scale: Scale,
    guard: Span,
    settings: Settings,
) -> Iterator[Check]:
    """How far C on the mean model moves when the prior is made stronger or weaker."""

    def on(mean: Draw) -> PerReward:
        optimal = mean.start @ plan(optimum, mean.kernel)[0]
        expert = policy_return(problem.task, mean.kernel, mean.policy, mean.start)
        gap = scale.of(problem.shortfall(optimal, expert))
        return least_noncompatibility(gap, gap, settings.suboptimality)

    def reweighted(factor: float) -> Draw:
        policy = fitted.policy
        if isinstance(policy, DirichletPolicy):
            policy = policy._replace(prior=factor * policy.prior)
        return replace(
            fitted, transitions=fitted.transitions.reweighted(factor), policy=policy
        ).mean

    found = np.stack([on(fitted.mean), *(on(reweighted(_PRIOR_FACTOR**k)) for k in (-1, 1))])
    low, high = found.min(axis=0), found.max(axis=0)
    width = difference(*guarded_interval(guard, settings))
    crosses = (low <= settings.threshold) & (settings.threshold < high)
    moves = difference(low, high) > notable(high, settings)
    for reward, failed in enumerate(moves & (crosses | (difference(low, high) > width))):
        fault = (
            f"A prior {_PRIOR_FACTOR} times weaker or stronger moves the posterior's C between "
            f"{figure(low[reward])} and {figure(high[reward])}, so the log alone does not fix it."
        )
        numbers = found[0, reward], low[reward], high[reward]
        yield make_check(reward, "prior", not failed, *numbers, fault=fault)
