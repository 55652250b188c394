"""Logs simulated from a fit. Each episode starts as a logged one does, and meets its covariates."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from bayes_irl._util.errors import InputError
from bayes_irl.choice.situations import Moments
from bayes_irl.data.log import UNKNOWN, Log, take
from bayes_irl.dynamics.predictive import cut_offs, mover
from bayes_irl.dynamics.simulation import Move
from bayes_irl.inference.analysis import Analysis, mixtures
from bayes_irl.inference.prediction import Asked, probabilities
from bayes_irl.inference.problem import ChoiceProblem
from bayes_irl.inference.summary import own_values
from bayes_irl.inference.workflow import drawn_actions, prior_points
from bayes_irl.planning.kernel import Kernel
from bayes_irl.rewards.task import Episodes
from bayes_irl.uncertainty.draws import Stream, generator

_MODELS = 200  # draws of the dynamics to choose from, where the fit made none

Policy = Callable[[np.ndarray, np.ndarray, np.ndarray], Float[np.ndarray, "action episode"]]
"""From places among the problem's decisions, stages and states to the actions' probabilities."""


class Templates(NamedTuple):
    """The logged episodes, as places among the problem's decisions."""

    first: Int[np.ndarray, " episode"]
    length: Int[np.ndarray, " episode"]
    limit: Int[np.ndarray, " episode"]  # the most decisions that a simulated one may have


def simulate(analysis: Analysis, number: int, prior: bool, seed: int) -> Log | dict[Hashable, Log]:
    """One log, or one for each group if the groups are the people."""
    problem, spec = analysis.problem, analysis.spec
    rng = generator(seed, Stream.CALIBRATION, number)
    index = int(rng.integers(spec.draws or _MODELS))
    if prior:
        point = prior_points(analysis.estimate.surface.model.priors, 1, rng)[0]
    else:
        point = analysis.draws.points[index] if spec.draws else analysis.estimate.point
    theta, node = _people(analysis, point, prior, rng)
    templates = _templates(problem, rng)
    move, kernel = _dynamics(problem, templates, index, rng)
    policy = _policy(problem, kernel, theta, node[problem.units.of])
    log = _played(problem, templates, policy, move, rng)
    if spec.group is None or spec.groups is None:
        return log
    return {label: _episodes_of(log, spec.group == at) for at, label in enumerate(spec.groups)}


def _people(
    analysis: Analysis, point: np.ndarray, prior: bool, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "node parameter"], Int[np.ndarray, " person"]]:
    """Known groups keep their own values. Other people are new, from the nodes of a prediction."""
    spec, model = analysis.spec, analysis.estimate.surface.model
    count = len(analysis.problem.units.labels)
    people = mixtures(model, point[None, : len(model.priors.low)])
    if spec.groups is not None and not prior:
        theta = np.tile(people.theta[0, 0], (count, 1))
        own = own_values(analysis, model, point[None], bool(spec.draws), rng.integers(2**31))
        theta[:, list(spec.varying)] = own.value[0]
        return theta, np.arange(count)
    odds = model.population.features @ people.odds[0]
    return people.theta[0], (odds + rng.gumbel(size=(count, odds.shape[1]))).argmax(axis=1)


def _templates(problem: ChoiceProblem, rng: np.random.Generator) -> Templates:
    """An episode that ended may run longer, unless it would run out of logged covariates."""
    log, used, horizon = problem.log, problem.decisions, problem.spec.horizon
    _, first, length = np.unique(log.episode[used], return_index=True, return_counts=True)
    limit = length
    if length.max() > 1 and not problem.seen.fresh.columns:
        ended = log.terminated[used[first + length - 1]]
        none = np.zeros((len(first), 0))
        limit = cut_offs(Episodes(none, length, ended, none), horizon, rng)
    if horizon:
        limit = np.minimum(limit, horizon - log.stage[used[first]])
    return Templates(first, length, limit)


def _dynamics(
    problem: ChoiceProblem, templates: Templates, index: int, rng: np.random.Generator
) -> tuple[Move, Kernel | None]:
    """One draw of them. They are not fitted where no decision depends on an earlier one."""
    environment, log = problem.environment, problem.log
    outcomes = len(environment.evidence.space.next_state)
    if outcomes == 1:
        return lambda stage, state, action: state, problem.kernel
    if templates.limit.max() == 1 and not problem.uses_dynamics:
        outcome = len(log.states) if log.terminated.all() else UNKNOWN
        return lambda stage, state, action: np.full_like(state, outcome), None
    draw = environment.fitted.draw(problem.spec.seed, index)
    move = mover(environment.evidence, environment.fitted.transitions.entries, draw, rng)
    return move, draw.kernel if problem.uses_dynamics else None


def _policy(
    problem: ChoiceProblem,
    kernel: Kernel | None,
    theta: Float[np.ndarray, "node parameter"],
    node: Int[np.ndarray, " decision"],
) -> Policy:
    """It is a table over states and cases: logged decisions, or else nodes, contexts and stages."""
    seen, used = problem.seen, problem.decisions
    if seen.fresh.columns:
        stages, moments = 1, Moments(used, problem.log.stage[used])
        kinds, kind = np.array([node, np.arange(len(used))]), np.arange(len(used))
    else:
        stages = problem.spec.horizon or 1
        moments = seen.grid(stages, False)
        kinds, kind = np.unique([node, seen.contexts.of[used]], axis=1, return_inverse=True)
    moment = (kinds[1][:, None] * stages + np.arange(stages)).ravel()
    asked = Asked(theta, np.eye(len(theta)), kinds[0].repeat(stages), moment)
    situations = seen.situations(moments, [problem.reward.parts], closing=True)
    table = probabilities(problem.agent, situations, kernel, asked)

    def policy(place: np.ndarray, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return table[:, kind.ravel()[place] * stages + np.minimum(stage, stages - 1), state]

    return policy


def _played(
    problem: ChoiceProblem,
    templates: Templates,
    policy: Policy,
    move: Move,
    rng: np.random.Generator,
) -> Log:
    log, used, (first, length, limit) = problem.log, problem.decisions, templates
    episode, state = np.arange(len(first)), log.state[used[first]]
    steps: list[np.ndarray] = []
    while len(episode):
        step = len(steps)
        place = first[episode] + np.minimum(step, length[episode] - 1)
        stage = log.stage[used[first[episode]]] + step
        action = drawn_actions(policy(place, stage, state), rng)
        if (action < 0).any():
            raise InputError(
                "The reward has no finite value in this draw. Give priors that keep it finite."
            )
        outcome = move(stage, state, action)
        steps.append(np.stack([episode, used[place], stage, state, action, outcome]))
        alive = (outcome < len(log.states)) & (step + 1 < limit[episode])
        episode, state = episode[alive], outcome[alive]
    table = np.concatenate(steps, axis=1)
    _, source, stage, state, action, outcome = table[:, np.argsort(table[0], kind="stable")]
    return replace(
        take(replace(log, binned={}, file=None), source),
        stage=stage,
        state=state,
        action=action,
        next_state=np.append(problem.environment.evidence.space.next_state, [UNKNOWN])[outcome],
        terminated=outcome >= len(log.states),
        row=np.arange(len(state)),
        source="a simulation",
        declared_states=True,
        declared_actions=True,
        notes=(),
    )


def _episodes_of(log: Log, kept: np.ndarray) -> Log:
    part = take(log, kept[log.episode])
    clusters = None if log.clusters is None else log.clusters[kept]
    episode = (kept.cumsum() - 1)[part.episode]
    return replace(part, episodes=log.episodes[kept], clusters=clusters, episode=episode)
