"""One screen's numbers: both sides are computed here, and nothing is yet put into words."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from bayes_irl.caty import certificate
from bayes_irl.caty.estimates import Empirical, Estimates, empirical, estimate
from bayes_irl.data.counts import count_decisions, count_transitions
from bayes_irl.dp.task import Task
from bayes_irl.intervals.draws import Drawn, Job, run_draws
from bayes_irl.intervals.entropy import entropy_bias
from bayes_irl.intervals.guard import Witness, find_witnesses, guard_ends, make_guard
from bayes_irl.intervals.rules import Span, guard_stride
from bayes_irl.intervals.solver import Solver
from bayes_irl.posterior.joint import Fitted
from bayes_irl.posterior.likelihood import Likelihood
from bayes_irl.posterior.model import defaults_of, dynamics_stages, fit_model, fit_transitions
from bayes_irl.results.verdicts import Shortfalls, vacuous
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.rewards.task import restricted
from bayes_irl.screening.inputs import Inputs
from bayes_irl.screening.scale import Scale, find_scale


class Findings(NamedTuple):
    """What each step of `find_shortfalls` gave. Its `shortfalls` have no certificate yet."""

    empirical: Empirical
    caty: Estimates
    fitted: Fitted
    scale: Scale
    witnesses: tuple[Witness, ...]
    job: Job
    drawn: Drawn
    trivial: Bool[np.ndarray, " reward"]
    shortfalls: Shortfalls


def _frequencies(inputs: Inputs) -> tuple[Empirical, Task]:
    """The logs' frequencies, and the task with the actions that the optimum may take."""
    evidence, task = inputs.evidence, inputs.problem.task
    stages = dynamics_stages(inputs.model, task.horizon)
    found = empirical(evidence, task, count_transitions(evidence.pooled, evidence.space, stages))
    if inputs.settings.uncovered != "forbid":
        return found, task
    played = count_decisions(evidence.expert, task.horizon, by_stage=bool(stages))
    return found, restricted(task, ~found.uncovered | (played > 0))


def _job(inputs: Inputs, optimum: Task, fitted: Fitted, witnesses: tuple[Witness, ...]) -> Job:
    evidence, problem, model, settings = inputs
    stationary = defaults_of(model).policy_by_stage is False
    stages = None if stationary else int(evidence.expert.stage.max()) + 1
    bound = settings.uncovered == "bound"
    guard = make_guard(problem, optimum, fitted, witnesses, bound=bound, stages=stages)
    doubted = guard.uncovered is not None and (guard.uncovered * evidence.playable).any()
    return Job(fitted.joint, guard, guard.uncovered if doubted else None, Solver({}))


def _span(problem: RewardProblem, scale: Scale, optimal: Any, expert: Any) -> Span:
    """The shortfall's range, from those of J* and J^expert."""
    least = problem.shortfall(optimal[0], expert[1], unknown=0)
    return Span(scale.of(least), scale.of(problem.shortfall(optimal[1], expert[0])))


def find_shortfalls(
    inputs: Inputs,
    *,
    likelihood: bool = False,
    executor: Executor | None = None,
    progress: bool | None = False,
) -> Findings:
    """Estimate by CATY, fit the posterior, and plan in its draws, some of them guarded."""
    evidence, problem, model, settings = inputs
    horizon, draws, seed = settings.horizon, settings.draws, settings.seed
    frequencies, optimum = _frequencies(inputs)
    caty = estimate(problem, optimum, frequencies)

    fitted = fit_model(model, evidence, horizon=horizon, draws=draws, seed=seed, progress=progress)
    scale = find_scale(problem, optimum, fitted.mean.kernel, fitted.mean.start, settings.scale)
    refit = partial(fit_transitions, model, evidence, horizon)
    witnesses = find_witnesses(optimum, fitted.transitions, evidence.logs, refit, seed)
    job = _job(inputs, optimum, fitted, witnesses)
    drawn = run_draws(
        job,
        fitted.mean,
        Likelihood(evidence, fitted, horizon) if likelihood else None,
        draws=draws,
        stride=guard_stride(draws, settings.tail, fitted.mean.probabilities.size * len(scale.unit)),
        seed=seed,
        executor=executor,
        progress=progress,
    )

    returns, (floor, ceiling) = drawn.returns, guard_ends(problem, drawn.races)
    floor = np.maximum(floor - entropy_bias(evidence, problem.task, fitted), 0)
    # Policies tie on the mean model, and not by accident: they tie in every draw too.
    tied = problem.shortfall(returns.highest, returns.expert) == 0
    trivial = (scale.unit == 0) & tied.all(axis=0) & (ceiling == 0).all(axis=0)
    plug_in = _span(problem, scale, (caty.lowest, caty.highest), [caty.expert] * 2)
    shortfalls = Shortfalls(
        drawn=scale.of(problem.shortfall(returns.optimal, returns.expert)),
        cases=_span(problem, scale, (returns.lowest, returns.highest), [returns.expert] * 2),
        guard=Span(scale.of(floor), scale.of(ceiling)),
        caty=Span(*np.where(trivial, 0, plug_in)),
        certified_least=vacuous(len(trivial)),
        certified_most=vacuous(len(trivial)),
    )
    return Findings(frequencies, caty, fitted, scale, witnesses, job, drawn, trivial, shortfalls)


def certified(inputs: Inputs, found: Findings, delta: float) -> Shortfalls:
    """The shortfalls, with the certificate at 1 - `delta` if one applies."""
    problem, optimum = inputs.problem, found.job.guard.optimum
    if not certificate.applies(problem.task):
        return found.shortfalls
    bounds = certificate.certify(inputs.evidence, problem.task, optimum, found.empirical, delta)
    least, most = (
        _span(problem, found.scale, optimal, bounds.expert)
        for optimal in (bounds.lowest, bounds.highest)
    )
    return replace(found.shortfalls, certified_least=least, certified_most=most)
