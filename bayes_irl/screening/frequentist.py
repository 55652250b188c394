"""CATY's side of a screen. It rests on the counts alone, so that it can check the model."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from bayes_irl.caty import certificate
from bayes_irl.caty.estimates import Empirical, Estimates, empirical, estimate
from bayes_irl.data.counts import count_decisions, count_transitions
from bayes_irl.dynamics.joint import Draw
from bayes_irl.dynamics.model import model_of
from bayes_irl.planning.host import BEST, OPTIMAL, WORST, plan
from bayes_irl.planning.task import Task
from bayes_irl.results.verdicts import vacuous
from bayes_irl.rewards.problem import in_units
from bayes_irl.rewards.task import restricted
from bayes_irl.screening.exact import Scale, find_scale
from bayes_irl.screening.inputs import Inputs, without_rules
from bayes_irl.uncertainty.intervals import PerReward, Span


class PlugIn(NamedTuple):
    """`inputs` have no rules. `optimum` is their task with the actions that the best may take."""

    inputs: Inputs
    empirical: Empirical
    optimum: Task
    returns: Estimates
    scale: Scale
    shortfall: Span
    unshown: PerReward


def optimum_task(inputs: Inputs) -> Task:
    """The task with the actions that the best policy may take."""
    evidence, problem, model, settings = inputs
    if settings.uncovered != "forbid":
        return problem.task
    stages = model_of(model).stages(settings.horizon)
    seen = count_transitions(evidence.pooled, evidence.space, stages)
    played = count_decisions(evidence.expert, settings.horizon, by_stage=bool(stages))
    return restricted(problem.task, ~seen.uncovered | (played > 0))


def plug_in(inputs: Inputs) -> PlugIn:
    evidence, problem, model, settings = inputs = without_rules(inputs)
    task, optimum = problem.task, optimum_task(inputs)
    stages = model_of(model).stages(task.horizon)
    found = empirical(evidence, task, count_transitions(evidence.pooled, evidence.space, stages))
    returns = estimate(problem, optimum, found)
    scale = find_scale(problem, optimum, found.kernel, found.start, settings.scale)
    least, most = problem.shortfall_range((returns.lowest, returns.highest), [returns.expert] * 2)
    # Where all policies tie, the episodes' mean return differs from J* by luck alone.
    tied = (scale.unit == 0) & (problem.shortfall(returns.highest, returns.lowest) == 0)
    least, most = scale.of(np.where(tied, 0, [least, most]))
    unshown = unshown_shortfall(inputs, scale, found)
    if settings.uncovered != "forbid":
        most = np.maximum(most, unshown)
    return PlugIn(inputs, found, optimum, returns, scale, Span(least, most), unshown)


def unshown_shortfall(inputs: Inputs, scale: Scale, model: Empirical | Draw) -> PerReward:
    """The least that a worst case may be, given the prizes in states that the logs never show.

    Any action might lead to a reward that is earned nowhere else. Outside the support, nothing
    bounds a prize.
    """
    problem = inputs.problem
    worst = np.zeros(len(problem.names))
    if alone := [reward for reward, own in problem.unshown.items() if own.alone]:
        task, anywhere = problem.task, np.ones((1, *problem.space.shape))
        hopeful, plain = (
            model.start @ plan(task, model.kernel, OPTIMAL.sending(anywhere, to))[0]
            for to in (BEST, WORST)
        )
        worst[alone] = scale.of(problem.shortfall(hopeful, plain))[alone]
    worst[[reward for reward, own in problem.unshown.items() if own.prize == np.inf]] = np.inf
    return worst


def certified_ranges(
    caty: PlugIn, steady: Bool[np.ndarray, " reward"], delta: float
) -> tuple[Span, Span]:
    """Ranges for the true least and the true greatest shortfall over the uncovered dynamics."""
    inputs, relative = caty.inputs, caty.scale.relative
    problem = inputs.problem
    if not certificate.applies(problem.task):
        return vacuous(len(steady)), vacuous(len(steady))
    bounds = certificate.certify(
        inputs.evidence,
        problem.task,
        caty.optimum,
        caty.empirical,
        delta,
        steady=steady,
        uniform=relative,
    )
    ranges = []
    for optimal in (bounds.lowest, bounds.highest):
        least, most = problem.shortfall_range(optimal, bounds.expert)
        most = most + hidden_by_rounding(inputs, caty)
        if bounds.uniform is not None:
            small, large = problem.shortfall_range(
                (bounds.lowest.least, bounds.highest.most), bounds.uniform
            )
            least, most = in_units(least, large), in_units(most, small)
        ranges.append(Span(least, most))
    most = np.maximum(ranges[1].most, caty.unshown)
    return ranges[0], ranges[1]._replace(most=most)


def hidden_by_rounding(inputs: Inputs, caty: PlugIn) -> np.ndarray:
    """The shortfall that rounding may hide, where that is over a hundredth of the threshold."""
    problem, scale = inputs.problem, caty.scale
    lost = (
        problem.rounding(caty.returns.expert) + np.spacing(np.abs(problem.offset)) * problem.length
    )
    lost = lost * ((scale.unit > 0) | (not scale.relative)) * (problem.objective != "ratio")
    return np.where(scale.of(lost) > 0.01 * (inputs.settings.threshold or np.inf), lost, 0)
