"""The log-likelihood of a logit expert's decisions under each of some fixed rewards, for `rank`.

Rewards over a table of states are planned as one batch. Dividing a reward by τ and planning at
temperature 1 gives the same policy, so each can have its own τ. Rewards that read covariates are
each a model for `infer`, whose only parameter is the temperature.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Protocol

import jax
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float
from scipy import sparse

from bayes_irl._util.compiled import our_modes
from bayes_irl._util.limits import check_memory
from bayes_irl.choice.priors import normal
from bayes_irl.data.log import Log
from bayes_irl.dynamics.model import fit_model, model_of
from bayes_irl.inference.maximum import surface_of
from bayes_irl.inference.problem import (
    ChoiceProblem,
    People,
    environment_of,
    independent,
    people_of,
)
from bayes_irl.inference.specification import specify
from bayes_irl.inference.starts import sampled_reward
from bayes_irl.planning import host, planner
from bayes_irl.planning.noise import Logit
from bayes_irl.planning.task import Task
from bayes_irl.rewards.batch import check_names
from bayes_irl.rewards.families import Linear
from bayes_irl.rewards.problem import RewardProblem, refuse_rewards
from bayes_irl.rewards.task import settle
from bayes_irl.rewards.unshown import find_unshown
from bayes_irl.screening.inputs import pose_on_logs
from bayes_irl.uncertainty.draws import map_draws, seed_key
from bayes_irl.uncertainty.options import Options

PerReward = Float[np.ndarray, " reward"]

_TEMPERATURE = "_temperature"
_HOTTEST = 1e100


class Candidates(Protocol):
    """`size` bounds each reward, and `unshown` has a note on each that cannot be ranked."""

    people: People
    size: PerReward
    unshown: dict[int, str]
    at_random: float  # the log-likelihood if every legal action were equally likely
    may_end: bool
    notes: list[str]  # of the model of the dynamics, if they matter

    def scores(self, temperature: PerReward) -> Float[np.ndarray, "person reward"]:
        """At the mean dynamics."""

    def drawn(self, temperature: PerReward) -> Float[np.ndarray, "draw reward"]:
        """Their sums in each draw of the dynamics, of which there are none if those are known."""


def _in_draw(job: tuple, index: Array) -> Array:
    task, joint, seed, guess, cell, counts = job
    kernel = joint.draw(seed, index).kernel
    values = planner.plan(task, kernel, guess=guess, every_stage=True)
    logs = planner.log_policy(task, kernel, values)
    logs = logs.reshape(-1, logs.shape[-1])
    return counts @ logs[cell % len(logs)]  # one stage may stand for all


def _unshown(rewards: Mapping[str, Any], problem: RewardProblem, log: Log) -> dict[int, str]:
    """Learned dynamics hardly ever lead to a state that the logs never show, so a prize or a
    penalty there would seem to have no effect."""
    task = problem.task
    opposite = replace(problem, task=replace(task, pair=-task.pair, arrival=-task.arrival))
    found = find_unshown(rewards, opposite, log) | find_unshown(rewards, problem, log)
    return {
        reward: f"Not ranked: it depends on {own.where}, which the logs never show. Say how that "
        "is reached, with model= or behavior=."
        for reward, own in found.items()
    }


def _unshown_in_table(problem: ChoiceProblem) -> str | None:
    """The same for the terms of one formula that read no covariate."""
    spec, evidence = problem.spec, problem.environment.evidence
    if not problem.uses_dynamics or model_of(spec.model).knows_states:
        return None
    with our_modes():
        task = jax.device_get(problem.agent.task.at({}))
    posed = RewardProblem(pd.Index(["reward"]), evidence.space, task, "return")
    return _unshown({"reward": spec.reward}, posed, evidence.pooled).get(0)


class _Tables:
    def __init__(
        self,
        expert: Log,
        rewards: Mapping[str, Any],
        options: Options,
        setting: dict,
        progress: bool | None,
    ) -> None:
        evidence, self.problem, model = pose_on_logs(expert, rewards, options, **setting)
        log, horizon, task = evidence.expert, options.horizon, self.problem.task
        numbers = 6 * (horizon or 1) * evidence.legal.size + 3 * len(log.episodes) + options.draws
        check_memory(
            8.0 * len(rewards) * numbers,
            f"Ranking {len(rewards):,} rewards",
            "Rank fewer at a time.",
        )
        how: Any = {"horizon": horizon, "draws": options.draws, "seed": options.seed}
        self.fitted = fit_model(model, evidence, progress=progress, policy=False, **how)
        self.options, self.progress, self.size = options, progress, task.size

        rows = np.flatnonzero(log.stage < (horizon or np.inf))
        self.people = independent(people_of(log, rows), log.episode[rows])
        index = log.stage[rows] * (horizon is not None), log.state[rows], log.action[rows]
        flat = np.ravel_multi_index(index, (horizon or 1, *evidence.legal.shape))
        self.cell, column = np.unique(flat, return_inverse=True)
        self.counts = sparse.csr_array((np.ones(len(rows)), (self.people.of, column)))
        self.at_random = -float(np.log(evidence.legal.sum(axis=1))[log.state[rows]].sum())
        looks_ahead = horizon != 1 and options.discount > 0
        self.moves = looks_ahead or bool(np.ptp(task.arrival, axis=2).any())
        self.may_end = bool(len(evidence.space.endings))
        self.notes = self.fitted.notes if self.moves else []
        self.unshown = {}
        if not model_of(model).knows_states:
            self.unshown = _unshown(rewards, self.problem, evidence.pooled)

    def _tempered(self, temperature: PerReward) -> Task:
        task = self.problem.task
        size = task.size / temperature + np.log(len(task.group))
        return replace(
            task,
            pair=task.pair / temperature,
            arrival=task.arrival / temperature,
            size=size,
            noise=Logit(1.0),
        )

    def scores(self, temperature: PerReward) -> Float[np.ndarray, "person reward"]:
        task, kernel = self._tempered(temperature), self.fitted.mean.kernel
        logs = host.log_policy(task, kernel, host.plan(task, kernel, every_stage=True))
        logs = logs.reshape(-1, logs.shape[-1])
        return self.counts @ logs[self.cell % len(logs)]

    def drawn(self, temperature: PerReward) -> Float[np.ndarray, "draw reward"]:
        task, fitted = self._tempered(temperature), self.fitted
        guess = host.plan(task, fitted.mean.kernel, every_stage=True)[:1]
        mend = "has no finite soft value with discount=1. Give a horizon, or a discount below 1."
        refuse_rewards(self.problem, np.isinf(settle(task, fitted.start.mean @ guess[0])), mend)
        if fitted.known or not self.moves:
            return np.zeros((0, len(temperature)))
        seed, draws = seed_key(self.options.seed), range(self.options.draws)
        job = task, fitted.joint, seed, guess, self.cell, self.counts.sum(axis=0)
        return host.converged(map_draws(_in_draw, job, draws, progress=self.progress))


class _Formulas:
    def __init__(
        self, expert: Log, formulas: list[str], options: dict, progress: bool | None
    ) -> None:
        spec = specify(expert, formulas[0], [_TEMPERATURE], temperature=_TEMPERATURE, **options)
        environment, sizes = environment_of(spec, progress), []
        self.draws, self.surfaces, self.unshown = spec.draws, [], dict[int, str]()
        for at, formula in enumerate(formulas):
            problem = ChoiceProblem(replace(environment, spec=replace(spec, reward=formula)))
            model = problem.plain_model(normal(0, 1, 0.0), problem.units)
            self.surfaces.append(surface_of(problem, model))
            sizes.append(abs(sampled_reward(problem)[0](np.ones(1))).max() or 1.0)
            if note := _unshown_in_table(problem):
                self.unshown[at] = note
        self.people, self.size = problem.units, np.array(sizes)
        choices = problem.situations.legal.sum(axis=0)[problem.moment, 0]
        self.at_random = -float(problem.weight @ np.log(choices))
        moves = any(surface.kernel is not None for surface in self.surfaces)
        self.may_end = moves and bool(len(environment.evidence.space.endings))
        self.notes = environment.fitted.notes if moves else []

    def _weighted(
        self, temperature: PerReward, dynamics: np.ndarray
    ) -> Float[np.ndarray, "draw person reward"]:
        points = np.log(np.minimum(temperature, _HOTTEST))
        found = [
            surface.evaluate(np.full((len(dynamics), 1), point), dynamics).log_likelihood
            * surface.model.panel.weight
            for surface, point in zip(self.surfaces, points, strict=True)
        ]
        return host.converged(np.stack(found, axis=-1))

    def scores(self, temperature: PerReward) -> Float[np.ndarray, "person reward"]:
        return self._weighted(temperature, np.full(1, -1))[0]

    def drawn(self, temperature: PerReward) -> Float[np.ndarray, "draw reward"]:
        if all(surface.joint is None for surface in self.surfaces):
            return np.zeros((0, len(temperature)))
        return self._weighted(temperature, np.arange(self.draws)).sum(axis=1)


def _formula(reward: Any) -> str | None:
    if not isinstance(reward, Linear):
        return str(reward) if isinstance(reward, str | Real) else None
    features = list(map(_formula, reward.features.values()))
    terms = (
        f"({weight!r})*({text}\n)" for weight, text in zip(reward.weights, features, strict=True)
    )
    return None if None in features else " + ".join(terms)


def candidates_for(
    expert: Any, rewards: Mapping[str, Any], options: dict, setting: dict, progress: bool | None
) -> Candidates:
    """`options` are those of `Options`, and `setting` has `behavior`, `legal` and `model`."""
    check_names(rewards)
    formulas: list = list(map(_formula, rewards.values()))
    if isinstance(expert, Log) and None not in formulas:
        by_row = expert.covariates or expert.weight is not None or expert.offered is not None
        if by_row or len(expert.states) == 1:
            return _Formulas(expert, formulas, options | setting, progress)
    return _Tables(expert, rewards, Options(**options), setting, progress)
