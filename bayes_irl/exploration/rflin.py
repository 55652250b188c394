"""Reward-free exploration of a linear MDP, in the style of RFLin (Wagenmaker et al. 2022).

It plans optimistically, with the bonus β |φ| in the norm of Λ⁻¹, for the reward min(1, φᵀ Λ⁻¹ φ).
This variant covers all stages at once, and carries no PAC claim.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from bayes_irl._util.arguments import number
from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import Space
from bayes_irl.data.labels import positions
from bayes_irl.data.log import Log
from bayes_irl.exploration.collection import Collection, NextPolicy
from bayes_irl.exploration.optimism import reward_range
from bayes_irl.linear_mdp.features import PairFunction, States, call, read_features
from bayes_irl.linear_mdp.planner import (
    Features,
    LinearModel,
    StepReward,
    bonus_width,
    greedy,
    nodes_of,
    with_constant,
)
from bayes_irl.linear_mdp.rollouts import Rollouts, join, label_values, labelled_log
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.uncertainty.intervals import PerReward
from bayes_irl.uncertainty.options import Options


@dataclass(frozen=True, eq=False)
class RFLin:
    """`episodes` is the budget, and `scale` multiplies β."""

    features: PairFunction
    actions: int
    horizon: int
    episodes: int
    delta: float
    scale: float
    parts: list[Rollouts] = field(default_factory=list)
    growth = 0.05

    def table(self, states: States) -> Features:
        pairs = np.repeat(states, self.actions, 0), np.tile(np.arange(self.actions), len(states))
        return call(self.features, *pairs, "features", 2).reshape(len(states), self.actions, -1)

    def model(self, log: Log, states: States) -> tuple[LinearModel, Float[np.ndarray, " feature"]]:
        """The log's model, and the divisors that put its features in the unit ball."""
        nodes = nodes_of(log, self.horizon)
        features = self.table(states[nodes.state])
        unit = abs(features).max(axis=(0, 1))
        unit[unit == 0] = 1
        unit *= math.sqrt(max(((features / unit) ** 2).sum(axis=-1).max(), 1))
        legal, weight = np.ones(features.shape[:2], bool), np.ones(len(log))
        scaled = with_constant(features / unit)
        return LinearModel(log, nodes, scaled, legal, weight, self.horizon, 1, 1), unit

    def bonus(self, leverage: np.ndarray, size: int) -> np.ndarray:
        width = bonus_width(size, self.horizon, self.episodes, self.delta / 2)
        return self.scale * width * np.sqrt(leverage)

    def observe(self, played: Rollouts) -> None:
        self.parts[:] = [join([*self.parts, played])]

    def advise(self, target: float) -> NextPolicy:
        def anything(index: int, states: States) -> Bool[np.ndarray, "state action"]:
            return np.ones((len(states), self.actions), bool)

        if not self.parts:
            return NextPolicy(anything)
        log, shape = labelled_log(self.parts[0]), self.parts[0].states.shape[2:]
        log = replace(log, action=log.actions.to_numpy()[log.action])
        model, unit = self.model(log, label_values(log.states).reshape(-1, *shape))

        def novelty(leverage: np.ndarray) -> np.ndarray:
            return np.minimum(leverage, 1) + self.bonus(leverage, len(unit))

        limits = np.outer([0, 1], np.arange(self.horizon, 0, -1))
        found = model.solve(StepReward(novelty(model.leverage), np.zeros(len(log)), limits))

        def rule(index: int, states: States) -> Bool[np.ndarray, "state action"]:
            if index >= len(model.stages):
                return anything(index, states)
            features = with_constant(self.table(states) / unit)
            later = features @ found.weights[index]
            return greedy(novelty(model.stages[index].leverage(features)) + later, True) > 0

        return NextPolicy(rule)


def linear_values(
    features: PairFunction, own: Space, delta: float, scale: float, log: Log, problem: RewardProblem
) -> PerReward:
    """RFLin's J* of each reward, with its bonus (Lazzati et al. 2025, Eq. 14).

    `own` is the numbering that `features` takes. The expert's log may have changed the order.
    """
    task, space = problem.task, problem.space
    rflin = RFLin(features, len(own.actions), task.horizon or 1, len(log.episodes), delta, scale)
    renumbered = replace(log, action=positions(space.actions, own.actions)[log.action])
    model, unit = rflin.model(renumbered, positions(space.states, own.states))
    nodes, action = model.nodes, positions(own.actions, space.actions)
    model = replace(model, legal=task.allowed[0][action, nodes.state[:, None]])
    pairs = task.pair[nodes.stage[:, None] % len(task.pair), action, nodes.state[:, None]]
    outcome = task.group[log.action, log.state], space.outcome(log.next_state, log.terminated)
    arrivals, found = task.arrival[log.stage % len(task.arrival), *outcome], []
    for reward, ends in enumerate(reward_range(task).T):
        pair = pairs[..., reward] + np.ptp(ends) * rflin.bonus(model.leverage, len(unit))
        limits = np.outer(ends, np.arange(rflin.horizon, 0, -1))
        values = model.solve(StepReward(pair, arrivals[:, reward], limits)).values
        found.append(values[nodes.here[log.stage == 0]].mean())
    return np.array(found)


def feature_function(features: Any, actions: int) -> PairFunction:
    found = read_features(features, actions)
    if not callable(found):
        raise InputError("To explore, give features as a function or an array, not as formulas.")
    return found


def explore_linear(
    env: Any,
    *,
    features: Any,
    horizon: int,
    episodes: int,
    bonus_scale: float = 1.0,
    delta: float = 0.05,
    seed: int = 0,
    progress: bool | None = None,
) -> Rollouts:
    """Explore a linear MDP for `screen_linear`, with no table over its states.

    Args:
        env: An `MDP`, or a Gymnasium environment with discrete actions and any array of numbers
            as its observation.
        features: A function of an array of states and one of actions, numbered from 0, that gives
            a row for each pair; or an (S, A, d) array.
        horizon: The decisions in an episode.
        episodes: How many to play. An interrupt returns those that were finished.
        bonus_scale: Multiplies the bonus.
        delta: The probability of error in the bonus's formula.
        seed: Seeds the play and the environment.
        progress: Whether to show a progress bar. By default, on long runs in a terminal.
    """
    options = Options(horizon=horizon, discount=1, delta=delta, seed=seed)
    scale = number(bonus_scale, "bonus_scale")
    collection = Collection(env, options, episodes, progress, numbered=False)
    collection.check_budget()
    count, sizes = collection.simulator.action_count, (collection.horizon, collection.budget)
    explorer = RFLin(feature_function(features, count), count, *sizes, options.delta, scale)
    with collection.bar:
        stop = collection.run(explorer, collection.budget)
    return replace(join(collection.parts), action_count=count, stopped=stop.cause)
