"""One screen's numbers: both sides are computed here, and nothing is yet put into words."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool

from bayes_irl._util.limits import check_memory
from bayes_irl.caty import certificate
from bayes_irl.caty.estimates import Empirical, Estimates, empirical, estimate
from bayes_irl.data.counts import count_decisions, count_transitions
from bayes_irl.data.log import Log
from bayes_irl.dp.task import Task
from bayes_irl.intervals.draws import Drawn, Job, guard_stride, run_draws, threads
from bayes_irl.intervals.entropy import entropy_bias
from bayes_irl.intervals.guard import find_witnesses, make_guard
from bayes_irl.mdp.evidence import Evidence
from bayes_irl.mdp.planner import OPTIMAL, plan, uniform_policy
from bayes_irl.posterior.likelihood import Likelihood
from bayes_irl.posterior.model import Fitted, defaults_of, dynamics_stages, fit_model
from bayes_irl.posterior.transitions import TransitionPosterior, dirichlet_dynamics
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import PerReward, Shortfalls, Span, vacuous
from bayes_irl.rewards.objectives import in_units
from bayes_irl.rewards.problem import RewardProblem, refuse_rewards
from bayes_irl.rewards.task import restricted

_MOST_LIKELIHOODS = 2_000_000  # draws x episodes; beyond it, `fit` still gives them


@dataclass(frozen=True, eq=False)
class Inputs:
    """What a screen was asked, after checking."""

    evidence: Evidence
    problem: RewardProblem
    model: Any
    settings: Settings


def check_size(evidence: Evidence, rewards: int, model: Any, settings: Settings) -> None:
    """Refuse, before any work, a screen that will not fit. docs/speed.md has measured peaks."""
    states, actions = evidence.space.shape
    horizon, rows = settings.horizon or 1, sum(map(len, evidence.logs))
    stages = dynamics_stages(model, settings.horizon) or 1
    entries = stages * (10 * states * actions + min(rows, actions * states**2))
    values = rewards * states * (actions * (10 + 2 * threads()) + 5 * horizon)
    numbers = (12 + 4 * threads()) * entries + values + 20 * rows + 6 * horizon * states * actions
    numbers += rewards * (20 * settings.draws + 6 * len(evidence.expert.episodes))
    check_memory(
        8.0 * numbers,
        f"Screening {rewards:,} rewards on {states:,} states and {actions:,} actions",
        "Screen fewer rewards at a time, merge states (bins=), or lower the horizon or the draws.",
    )


def unit_of(problem: RewardProblem, optimum: Task, kernel: Any, start: np.ndarray) -> PerReward:
    """J* - J^uniform, in the objective's terms."""
    optimal = start @ plan(optimum, kernel, OPTIMAL)[0]
    uniform = start @ plan(problem.task, kernel, uniform_policy(optimum))[0]
    return problem.shortfall(optimal, uniform)


def refuse_endless_units(problem: RewardProblem, unit: PerReward) -> None:
    fault = 'has no finite unit: random play may never end. Use scale="absolute", or a horizon.'
    refuse_rewards(problem, np.isinf(unit), fault)


class Analysis:
    """Fits the model and makes the draws. The rest is computed when it is asked for."""

    def __init__(
        self, inputs: Inputs, executor: Executor | None = None, progress: bool | None = False
    ) -> None:
        self.inputs, self.problem, self.settings = inputs, inputs.problem, inputs.settings
        evidence, settings, task = inputs.evidence, inputs.settings, inputs.problem.task
        self.stages = dynamics_stages(inputs.model, settings.horizon)
        self.empirical: Empirical = empirical(
            evidence, task, count_transitions(evidence.pooled, evidence.space, self.stages)
        )
        self.optimum = task
        if settings.uncovered == "forbid":
            played = count_decisions(evidence.expert, task.horizon, by_stage=bool(self.stages))
            self.optimum = restricted(task, ~self.empirical.uncovered | (played > 0))
        self.caty: Estimates = estimate(self.problem, self.optimum, self.empirical)
        self.fitted: Fitted = fit_model(
            inputs.model,
            evidence,
            horizon=task.horizon,
            draws=settings.draws,
            seed=settings.seed,
            progress=progress,
        )
        self.mean = self.fitted.mean
        self.unit = unit_of(self.problem, self.optimum, self.mean.kernel, self.mean.start)
        if settings.scale == "relative":
            refuse_endless_units(self.problem, self.unit)
        self.job = self._job()
        self.drawn: Drawn = run_draws(self.job, settings.draws, executor, progress)

    def _refit(self, half: Log) -> TransitionPosterior:
        concentration = defaults_of(self.inputs.model).concentration
        return dirichlet_dynamics(half, self.inputs.evidence, concentration, self.stages)

    def _job(self) -> Job:
        evidence, settings = self.inputs.evidence, self.settings
        witnesses = find_witnesses(self.optimum, self.fitted, evidence, self._refit, settings.seed)
        bound = settings.uncovered == "bound"
        stationary = defaults_of(self.inputs.model).policy_by_stage is False
        stages = None if stationary else int(evidence.expert.stage.max()) + 1
        guard = make_guard(
            self.problem, self.optimum, self.fitted, witnesses, bound=bound, stages=stages
        )
        doubted = guard.uncovered is not None and (guard.uncovered & evidence.playable).any()
        few = settings.draws * sum(len(log.episodes) for log in evidence.logs) <= _MOST_LIKELIHOODS
        return Job(
            guard,
            guard.uncovered if doubted else None,
            Likelihood(evidence, self.fitted, settings.horizon) if few else None,
            settings.seed,
            guard_stride(
                settings.draws, settings.tail, len(self.mean.probabilities) * len(self.unit)
            ),
        )

    def in_scale(self, shortfall: np.ndarray) -> np.ndarray:
        return in_units(shortfall, self.unit) if self.settings.scale == "relative" else shortfall

    @cached_property
    def trivial(self) -> Bool[np.ndarray, " reward"]:
        """Policies tie on the mean model, and not by chance: they tie in every draw too."""
        drawn = self.drawn
        tied = self.problem.shortfall(drawn["highest"], drawn["expert"]) == 0
        return (self.unit == 0) & tied.all(axis=0) & (drawn["ceiling"] == 0).all(axis=0)

    def _span(self, lowest: Any, highest: Any, most_expert: Any, least_expert: Any) -> Span:
        least = self.problem.shortfall(lowest, most_expert, unknown=0)
        most = self.problem.shortfall(highest, least_expert)
        return Span(self.in_scale(least), self.in_scale(most))

    @cached_property
    def uncertified(self) -> Shortfalls:
        """The shortfalls, with a certificate that says nothing."""
        drawn, caty, anything = self.drawn, self.caty, vacuous(len(self.unit))
        plug_in = self._span(caty.lowest, caty.highest, caty.expert, caty.expert)
        floor = drawn["floor"] - entropy_bias(self.inputs.evidence, self.problem.task, self.fitted)
        return Shortfalls(
            drawn=self.in_scale(self.problem.shortfall(drawn["optimal"], drawn["expert"])),
            cases=self._span(drawn["lowest"], drawn["highest"], drawn["expert"], drawn["expert"]),
            guard=Span(
                self.in_scale(np.maximum(self.job.guard.stretched(floor), 0)),
                self.in_scale(drawn["ceiling"]),
            ),
            caty=Span(*np.where(self.trivial, 0, plug_in)),
            certified_least=anything,
            certified_most=anything,
        )

    def certified(self, delta: float) -> Shortfalls:
        """The shortfalls, with the certificate at 1 - `delta` if one applies."""
        task = self.problem.task
        if not certificate.applies(task):
            return self.uncertified
        bounds = certificate.certify(
            self.inputs.evidence, task, self.optimum, self.empirical, delta
        )
        least, most = (
            self._span(*optimal, bounds.expert.most, bounds.expert.least)
            for optimal in (bounds.lowest, bounds.highest)
        )
        return replace(self.uncertified, certified_least=least, certified_most=most)
