"""One screen's numbers: both sides are computed here, and nothing is yet put into words."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from bayes_irl._util.threads import side_by_side
from bayes_irl.dynamics.dirichlet.policy import DirichletPolicy, dirichlet_policy
from bayes_irl.dynamics.joint import Draw, Fitted
from bayes_irl.dynamics.model import fit_model, model_of
from bayes_irl.planning.host import plan, policy_return
from bayes_irl.planning.task import Task
from bayes_irl.results.verdicts import Shortfalls
from bayes_irl.rewards.problem import RewardProblem, in_units
from bayes_irl.screening.draws import Drawn, Job, run_draws
from bayes_irl.screening.exact import Scale, find_scale
from bayes_irl.screening.frequentist import (
    PlugIn,
    certified_ranges,
    hidden_by_rounding,
    optimum_task,
    plug_in,
    unshown_shortfall,
)
from bayes_irl.screening.guard import entropy_bias, guard_ends, likely_luck, make_guard
from bayes_irl.screening.heterogeneity import Mixing, find_mixing
from bayes_irl.screening.inputs import Inputs
from bayes_irl.screening.witness import Witness, find_optimism, find_witness
from bayes_irl.uncertainty.intervals import PerReward, Span, guard_rounds, guard_stride
from bayes_irl.uncertainty.rows import Recorded


@dataclass(frozen=True, eq=False)
class Groundwork:
    """What is known before the draws. Steps that need no more than this can run beside them."""

    inputs: Inputs
    caty: PlugIn
    fitted: Fitted
    scale: Scale
    witness: Witness
    mixing: Mixing
    job: Job


@dataclass(frozen=True, eq=False)
class Findings(Groundwork):
    """With what the draws gave. The `shortfalls` have no certificate yet."""

    drawn: Drawn
    optimism: PerReward
    trivial: Bool[np.ndarray, " reward"]
    shortfalls: Shortfalls


def _stationary(inputs: Inputs) -> bool:
    return model_of(inputs.model).settings.policy_by_stage is False


def _job(inputs: Inputs, optimum: Task, fitted: Fitted, witness: Witness) -> Job:
    evidence, problem, _, settings = inputs
    stages = None if _stationary(inputs) else int(evidence.expert.stage.max()) + 1
    bound = settings.uncovered == "bound"
    guard = make_guard(problem, optimum, fitted, witness.policy, bound=bound, stages=stages)
    doubted = guard.uncovered is not None and (guard.uncovered * evidence.playable).any()
    return Job(fitted.joint, guard, guard.uncovered if doubted else None)


def _mixing(inputs: Inputs, caty: PlugIn, given: DirichletPolicy | Recorded) -> Mixing:
    """How the expert's episodes differ. Beside a program's own policy, that is only reported."""
    evidence, task = caty.inputs.evidence, caty.inputs.problem.task
    refit = isinstance(given, Recorded) or evidence is not inputs.evidence
    own: Any = dirichlet_policy(evidence, task.horizon, None, None) if refit else given
    policy, frequencies = own.from_counts_alone().mean, caty.empirical
    # The correction counts the entropy of the fitted policy, which is more than the expert's.
    staged = bool(task.horizon) and not _stationary(inputs) and not task.noise.smooth
    mixing = find_mixing(
        evidence.expert, task, frequencies.kernel, policy, frequencies.start, staged=staged
    )
    if isinstance(given, Recorded):
        return mixing._replace(bias=0 * mixing.bias, influence=0 * mixing.influence)
    return mixing


def _as_counted(fitted: Fitted) -> Draw:
    """The mean model, with the expert as its counts show it."""
    if isinstance(fitted.policy, Recorded):
        return fitted.mean
    return fitted.mean._replace(policy=fitted.policy.from_counts_alone().mean)


def _estimate(
    problem: RewardProblem, optimum: Task, mean: Draw, race: Any, luck: PerReward, bias: PerReward
) -> PerReward:
    """The shortfall on the mean model, less the optimum's `luck`. The expert gains `bias`.

    A sure way that was seldom logged leaks in the mean model, though in few of the draws. So the
    witness's median lead in its `race` counts where it is greater.
    """
    ours = mean.start @ plan(optimum, mean.kernel)[0]
    theirs = policy_return(problem.task, mean.kernel, mean.policy, mean.start)
    leads = problem.shortfall(race[:, 0] - luck, race[:, 1] + bias)
    return np.maximum(problem.shortfall(ours - luck, theirs + bias), np.median(leads, axis=0))


def _with_unshown(problem: RewardProblem, worst: PerReward, found: Shortfalls) -> Shortfalls:
    """A reward that is earned only where the logs have not been has no estimate but the worst."""
    alone = np.isin(np.arange(len(worst)), [r for r, own in problem.unshown.items() if own.alone])
    return replace(
        found,
        estimate=np.where(alone, np.inf, found.estimate),
        drawn=np.where(alone, np.maximum(found.drawn, worst), found.drawn),
        cases=found.cases._replace(most=np.maximum(found.cases.most, worst)),
        guard=found.guard._replace(most=np.maximum(found.guard.most, worst)),
    )


def lay_groundwork(
    inputs: Inputs, fitted: Fitted | None = None, progress: bool | None = False
) -> Groundwork:
    """A caller that screens the same logs many times may pass the posterior as `fitted`."""
    evidence, problem, model, settings = inputs
    horizon, draws, seed = settings.horizon, settings.draws, settings.seed
    caty, optimum = plug_in(inputs), optimum_task(inputs)
    fitted = fitted or fit_model(
        model, evidence, horizon=horizon, draws=draws, seed=seed, progress=progress
    )
    mean, transitions, policy = _as_counted(fitted), fitted.transitions, fitted.policy
    witness, scale, mixing = side_by_side(
        lambda: find_witness(problem.task, optimum, transitions, mean),
        lambda: find_scale(problem, optimum, mean.kernel, mean.start, settings.scale),
        lambda: _mixing(inputs, caty, policy),
    )
    job = _job(inputs, optimum, fitted, witness)
    return Groundwork(inputs, caty, fitted, scale, witness, mixing, job)


def find_shortfalls(
    ground: Groundwork, *, executor: Executor | None = None, progress: bool | None = False
) -> Findings:
    """Plan in the posterior's draws, some of them guarded."""
    evidence, problem, model, settings = inputs = ground.inputs
    caty, fitted, scale, mixing = ground.caty, ground.fitted, ground.scale, ground.mixing
    draws, seed, task, mean = settings.draws, settings.seed, problem.task, _as_counted(fitted)
    rounds = guard_rounds(draws, settings.tail)
    stride = guard_stride(draws, settings.tail, mean.probabilities.size * len(scale.unit))
    how: Any = {"stride": stride, "seed": seed, "executor": executor, "progress": progress}
    drawn, optimism, (shift, *ends) = side_by_side(
        lambda: run_draws(ground.job, fitted, draws=rounds * draws, **how),
        lambda: find_optimism(ground.witness, fitted.transitions),
        lambda: mixing.shifts(rounds * draws, seed),
    )

    floor, ceiling = guard_ends(
        problem, drawn.races, optimism, Span(*(end[::stride] for end in ends))
    )
    # A handful of draws was guarded several times over, and each keeps its widest ends.
    floor = floor.reshape(rounds, -1, len(task.size)).min(axis=0)
    ceiling = ceiling.reshape(rounds, -1, len(task.size)).max(axis=0)
    drawn = jax.tree.map(lambda own: own[: len(own) // rounds], drawn)
    most = np.maximum(drawn.returns.optimal, drawn.returns.expert)
    returns = drawn.returns._replace(expert=np.minimum(drawn.returns.expert + shift[:draws], most))
    lost = entropy_bias(evidence, task, fitted)
    floor = scale.of(np.maximum(floor - lost, 0))
    if scale.relative and model_of(model).settings.concentration is not None:
        floor *= np.minimum(in_units(scale.unit, caty.scale.unit), 1)  # a prior may shrink the unit
    cases = problem.shortfall_range((returns.lowest, returns.highest), [returns.expert] * 2)
    luck = likely_luck(optimism, drawn.races, returns.lowest[::stride])
    optimum, race = ground.job.guard.optimum, drawn.races.floor[0]
    estimate = _estimate(problem, optimum, mean, race, luck, mixing.bias + lost / 2)
    shortfalls = Shortfalls(
        estimate=scale.of(estimate),
        drawn=scale.of(problem.shortfall(returns.optimal, returns.expert)),
        cases=Span(*map(scale.of, cases)),
        guard=Span(floor, scale.of(ceiling + hidden_by_rounding(inputs, caty))),
        caty=caty.shortfall,
    )
    shortfalls = _with_unshown(problem, unshown_shortfall(inputs, scale, mean), shortfalls)
    # Policies tie on the mean model, and not by accident: they tie in every draw too.
    tied = (shortfalls.cases.most == 0).all(axis=0) & (shortfalls.guard.most == 0).all(axis=0)
    drawn, trivial = drawn._replace(returns=returns), (scale.unit == 0) & tied
    return Findings(
        **vars(ground), drawn=drawn, optimism=optimism, trivial=trivial, shortfalls=shortfalls
    )


def is_steady(inputs: Inputs, mixing: Mixing) -> Bool[np.ndarray, " reward"]:
    """Whether nothing says that more than one policy made the expert's episodes."""
    clusters = inputs.evidence.expert.clusters
    return ~mixing.mixed & (clusters is None or clusters.is_unique or clusters.nunique() == 1)


def certificate_of(ground: Groundwork, delta: float) -> tuple[Span, Span]:
    """At 1 - `delta`, for `Shortfalls.proved`."""
    return certified_ranges(ground.caty, is_steady(ground.inputs, ground.mixing), delta)
