"""What a screen was asked, after checking."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_limit, check_memory
from bayes_irl._util.threads import threads
from bayes_irl.caty.estimates import check_start
from bayes_irl.data.counts import first_rows
from bayes_irl.data.log import Log, concatenate, take
from bayes_irl.dynamics.evidence import Evidence, within_logs
from bayes_irl.dynamics.model import check_model, evidence_for, model_of
from bayes_irl.dynamics.rules.dynamics import Dynamics
from bayes_irl.results.record import Settings
from bayes_irl.rewards.covariates import holding, states_for
from bayes_irl.rewards.problem import Objective, RewardProblem, pose
from bayes_irl.rewards.task import Rewards, make_task
from bayes_irl.rewards.unshown import find_unshown
from bayes_irl.uncertainty.options import Options

_DRAWS_IN_TAIL = 5
_LATE = (
    "{:,} of the expert's {:,} episodes begin after stage 0. They are not judged, and count as a "
    'behavior log. If each episode keeps its own clock, read the log with origin="first".'
)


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
    stages = model_of(model).stages(options.horizon) or 1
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


def _formulas_of(model: Any) -> list[Any]:
    """The model's formulas, which may name covariates."""
    own = model_of(model)
    if not isinstance(rules := own.dynamics, Dynamics):
        return [own.settings.support]
    parents = [f"`{name}`" for names in rules.given.values() for name in names]
    return [*rules.next.values(), rules.terminated, *parents]


def _holding(model: Any, columns: list[str]) -> Any:
    """The model, told that these columns never change within an episode."""
    own = model_of(model)
    if own.exact:
        raise InputError(
            f"A screen takes the covariate {columns[0]} as a state, which a known MDP lacks. "
            "Screen each of its values apart with read_logs, or give a Dynamics."
        )
    if own.default_rows:
        return replace(model, support=holding(columns, model.support))
    if not isinstance(rules := own.dynamics, Dynamics):
        return model
    kept = {name: f"`{name}`" for name in columns}
    return replace(own.settings, dynamics=replace(rules, next=rules.next | kept))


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
    expert, behavior, held = states_for(
        rewards, [legal, *_formulas_of(model)], expert, behavior, options.horizon
    )
    model = _holding(model, held) if held else model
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
    if not model_of(model).knows_states:
        problem = replace(problem, unshown=find_unshown(rewards, problem, evidence.pooled))
    elif evidence.branches is not None:
        logged, own = _within_logs(evidence, problem)
        problem = replace(problem, unlogged=find_unshown(rewards, own, logged.pooled))
    return evidence, problem.centred(), model


def check_inputs(
    expert: Log, rewards: Mapping[str, Any], settings: Settings, **given: Any
) -> Inputs:
    """`given` holds any of `behavior`, `legal` and `model`."""
    evidence, problem, model = pose_on_logs(
        expert, rewards, settings, objective=settings.objective, **given
    )
    check_start(evidence.expert, settings.horizon)
    return Inputs(_from_the_start(evidence), problem, model, settings)


def _from_the_start(evidence: Evidence) -> Evidence:
    """The expert's episodes that begin after stage 0 move to the behavior log.

    C is an average over episodes from their start, which these do not show.
    """
    log = evidence.expert
    first = first_rows(log)
    late = np.isin(np.arange(len(log.episodes)), log.episode[first[log.stage[first] > 0]])
    if not late.any():
        return evidence
    expert = replace(
        _episodes_of(log, ~late), notes=(*log.notes, _LATE.format(late.sum(), len(late)))
    )
    behavior = replace(_episodes_of(log, late), notes=())
    if evidence.behavior is not None:
        behavior = concatenate(evidence.behavior, behavior)
    return replace(evidence, expert=expert, behavior=behavior)


def _episodes_of(log: Log, keep: Bool[np.ndarray, " episode"]) -> Log:
    part = take(log, keep[log.episode])
    return replace(
        part,
        episodes=log.episodes[keep],
        episode=(np.cumsum(keep) - 1)[part.episode],
        clusters=None if log.clusters is None else log.clusters[keep],
    )


def without_rules(inputs: Inputs) -> Inputs:
    """The inputs as they would be with no `Dynamics`, for CATY and the certificate."""
    wide, problem, model, settings = inputs
    if wide.branches is None:
        return inputs
    return Inputs(*_within_logs(wide, problem), model_of(model).without_dynamics, settings)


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
