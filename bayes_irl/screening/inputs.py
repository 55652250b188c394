"""What a screen was asked, after checking."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayes_irl._util.limits import check_limit, check_memory
from bayes_irl._util.threads import threads
from bayes_irl.data.log import Log
from bayes_irl.dynamics.evidence import Evidence, within_logs
from bayes_irl.dynamics.model import (
    check_model,
    defaults_of,
    dynamics_of,
    dynamics_stages,
    evidence_for,
)
from bayes_irl.dynamics.program.program import Program
from bayes_irl.results.settings import Settings
from bayes_irl.rewards.batch import check_names
from bayes_irl.rewards.factored import Rewards
from bayes_irl.rewards.objectives import Objective
from bayes_irl.rewards.problem import RewardProblem, pose
from bayes_irl.rewards.task import make_task
from bayes_irl.rewards.unshown import find_unshown
from bayes_irl.uncertainty.options import Options

_DRAWS_IN_TAIL = 5


class Inputs(NamedTuple):
    evidence: Evidence
    problem: RewardProblem
    model: Any
    settings: Settings

    def with_logs(self, logs: Sequence[Log], **settings: Any) -> "Inputs":
        """The same question of other logs over the same states, with some settings changed."""
        behavior = logs[1] if len(logs) > 1 else None
        evidence = replace(self.evidence, expert=logs[0], behavior=behavior)
        return self._replace(evidence=evidence, settings=replace(self.settings, **settings))


def few_draws(settings: Settings) -> int:
    """Enough draws for one screen among many."""
    return min(settings.draws, math.ceil(_DRAWS_IN_TAIL / settings.tail))


def _check_size(evidence: Evidence, rewards: int, model: Any, options: Options) -> None:
    """Refuse, before any work, a screen that will not fit. docs/speed.md has measured peaks."""
    check_limit(rewards, "rewards", "rewards")
    states, actions = evidence.space.shape
    horizon, rows = options.horizon or 1, sum(map(len, evidence.logs))
    stages = dynamics_stages(model, options.horizon) or 1
    entries = stages * (10 * states * actions + min(rows, actions * states**2))
    if evidence.branches is not None:
        entries = len(evidence.branches.entries.row)
    values = rewards * states * (actions * (10 + 2 * threads()) + 5 * horizon)
    policies = 1 if evidence.layered else horizon
    numbers = (12 + 4 * threads()) * entries + values + 20 * rows + 6 * policies * states * actions
    numbers += rewards * (20 * options.draws + 6 * len(evidence.expert.episodes))
    check_memory(
        8.0 * numbers,
        f"Screening {rewards:,} rewards on {states:,} states and {actions:,} actions",
        "Screen fewer rewards at a time, merge states (bins=), or lower the horizon or the draws.",
    )


def pose_on_logs(
    expert: Log,
    rewards: Mapping[str, Any],
    options: Options,
    *,
    behavior: Log | None = None,
    legal: Any = None,
    model: Any = None,
    objective: Objective = "return",
) -> tuple[Evidence, RewardProblem, Any]:
    """The logs over the model's states, the rewards over those, and the checked model."""
    model = check_model(model)
    check_names(rewards)
    evidence = evidence_for(model, expert, behavior, legal, options.horizon)
    _check_size(evidence, len(rewards), model, options)
    problem = pose(
        rewards,
        evidence.space,
        evidence.legal,
        evidence.support,
        horizon=options.horizon,
        discount=options.discount,
        objective=objective,
    )
    if isinstance(dynamics_of(model), Program | None):  # other models know their states
        problem = replace(problem, unshown=find_unshown(rewards, problem, evidence.pooled))
    elif evidence.branches is not None:
        logged, own = _within_logs(evidence, problem)
        problem = replace(problem, unlogged=find_unshown(rewards, own, logged.pooled))
    return evidence, problem.centred(), model


def check_inputs(
    expert: Log, rewards: Mapping[str, Any], settings: Settings, **given: Any
) -> Inputs:
    """`given` holds any of `behavior`, `legal` and `model`."""
    posed = pose_on_logs(expert, rewards, settings, objective=settings.objective, **given)
    return Inputs(*posed, settings)


def without_rules(inputs: Inputs) -> Inputs:
    """The inputs as they would be with no `Dynamics`, for CATY and the certificate."""
    wide, problem, model, settings = inputs
    if wide.branches is None:
        return inputs
    return Inputs(
        *_within_logs(wide, problem), replace(defaults_of(model), dynamics=None), settings
    )


def _within_logs(wide: Evidence, problem: RewardProblem) -> tuple[Evidence, RewardProblem]:
    evidence, states, outcomes = within_logs(wide)
    task, space = problem.task, evidence.space
    groups, group = np.unique(task.group[:, states].T, return_inverse=True)
    pair = task.pair[:, :, states].swapaxes(1, 2) + problem.offset
    rewards = Rewards(pair, task.arrival[:, groups][:, :, outcomes], group.reshape(space.shape))
    task = make_task(
        rewards,
        evidence.support,
        evidence.legal,
        horizon=task.horizon,
        discount=1.0 if task.undiscounted else task.discount,
        temperature=task.noise.temperature or None,
    )
    problem = replace(problem, space=space, task=task, offset=0.0, unshown=problem.unlogged)
    return evidence, problem.centred()
