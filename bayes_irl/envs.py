"""Small known problems, for examples, benchmarks and simulated experts."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bayes_irl._util.arguments import number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.dynamics.known import (
    MDP,
    arrays_of,
    check_stages,
    expected_rewards,
    from_cells,
    known_kernel,
)
from bayes_irl.planning import host as planner
from bayes_irl.rewards.masks import support_of
from bayes_irl.rewards.problem import check_length, pose

__all__ = [
    "Problem",
    "chain",
    "double_chain",
    "from_gymnasium",
    "gridworld",
    "optimal_policy",
    "random_mdp",
    "river_swim",
]


class Problem(NamedTuple):
    """A model and its true reward."""

    mdp: MDP
    reward: Float[np.ndarray, "state action"]


def _by_state(mdp: MDP, reward: Any) -> Problem:
    return Problem(mdp, np.repeat(np.array(reward, float)[:, None], mdp.n_actions, axis=1))


def chain() -> Problem:
    """A reconstruction of Ramponi et al.'s (2021) chain: states 0-4 have reward 1, and 5 is a trap.

    Of the ten actions, action 0 is the best everywhere. It moves on with probability 0.7 and
    leaves the trap with probability 0.05, against 0.3 and 0.01 for the others.
    """
    good, transitions = np.arange(10) == 0, np.zeros((6, 10, 6))
    for state in range(5):
        transitions[state, :, min(state + 1, 4)] = np.where(good, 0.7, 0.3)
    transitions[5, :, 0] = np.where(good, 0.05, 0.01)
    transitions[..., 5] = 1 - transitions.sum(axis=2)
    return _by_state(MDP(transitions, np.full(6, 1 / 6)), np.arange(6) < 5)


def gridworld(obstacle: float = 0.8) -> Problem:
    """A reconstruction of Ramponi et al.'s (2021) 3 x 3 grid, whose cell (x, y) is state 3x + y.

    The actions are up, right, down and left, and 30% of moves go in a random direction instead.
    A chosen move right from the centre fails with probability `obstacle`. Beyond it lies the goal,
    state 7, whose reward is 1 forever.
    """
    obstacle, centre, goal, right = number(obstacle, "obstacle", most=1), 4, 7, 1
    x, y = np.divmod(np.arange(9)[:, None], 3)
    cell = np.eye(9)
    free = cell[
        3 * np.clip(x + np.array([0, 1, 0, -1]), 0, 2) + np.clip(y + np.array([1, 0, -1, 0]), 0, 2)
    ]
    chosen = free.copy()
    chosen[centre, right] = obstacle * cell[centre] + (1 - obstacle) * cell[goal]
    transitions = 0.7 * chosen + 0.3 * free.mean(axis=1, keepdims=True)
    transitions[goal] = cell[goal]
    return _by_state(MDP(transitions, (1 - cell[goal]) / 8), cell[goal])


def random_mdp(
    states: int, actions: int, *, successors: int | None = None, seed: int = 0
) -> Problem:
    """Uniform random weights on the start and on each pair's next states, and a reward per state.

    With `successors`, each pair leads to that many distinct states, and nothing dense is built.
    """
    states, actions = whole_number(states, "states"), whole_number(actions, "actions")
    rng, pairs = np.random.default_rng(whole_number(seed, "seed", least=0)), states * actions
    width = states if successors is None else whole_number(successors, "successors", most=states)
    check_memory(100.0 * pairs * width, "This MDP", "Give fewer states, or few successors=.")
    if successors is None:
        following = np.tile(np.arange(states), (pairs, 1))
    else:
        following = np.zeros((pairs, width), int)
        for slot, last in enumerate(range(states - width, states)):  # Floyd's sampling
            drawn = rng.integers(last + 1, size=pairs)
            taken = (following[:, :slot] == drawn[:, None]).any(axis=1)
            following[:, slot] = np.where(taken, last, drawn)
    weight, start = 1 - rng.random(following.shape), 1 - rng.random(states)
    probability = (weight / weight.sum(axis=1, keepdims=True)).ravel()
    row, ends = np.repeat(np.arange(pairs), following.shape[1]), np.zeros(len(probability), bool)
    mdp = from_cells(
        (1, states, actions), row, following.ravel(), ends, probability, start / start.sum()
    )
    return _by_state(mdp, rng.random(states))


def _line(states: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sure moves left, nowhere and right along a line with walls."""
    check_memory(100.0 * states**2, f"A line of {states:,} states", "Give fewer.")
    stay, state = np.eye(states), np.arange(states)
    return stay[np.maximum(state - 1, 0)], stay, stay[np.minimum(state + 1, states - 1)]


def river_swim(states: int = 6) -> Problem:
    """RiverSwim: action 0 drifts left to a reward of 0.005, and 1 struggles right to one of 1."""
    left, stay, right = _line(whole_number(states, "states", least=2))
    swim = 0.05 * left + 0.6 * stay + 0.35 * right
    swim[0], swim[-1] = 0.4 * stay[0] + 0.6 * right[0], 0.4 * left[-1] + 0.6 * stay[-1]
    reward = np.zeros((len(stay), 2))
    reward[0, 0], reward[-1, 1] = 0.005, 1
    return Problem(MDP(np.stack([left, swim], axis=1), stay[0]), reward)


def double_chain(length: int) -> Problem:
    """Kaufmann et al.'s (2021) line, started in the middle, whose right end has reward 1.

    Actions 0 and 1 go left and right, and slip the other way with probability 0.1.
    """
    left, stay, right = _line(whole_number(length, "length", least=2))
    transitions = np.stack([0.9 * left + 0.1 * right, 0.9 * right + 0.1 * left], axis=1)
    return _by_state(MDP(transitions, stay[(len(stay) - 1) // 2]), stay[-1])


def from_gymnasium(env: Any) -> Problem:
    """A Gymnasium task that lists its dynamics in `P`, with each pair's expected reward."""
    return Problem(MDP.from_gymnasium(env), expected_rewards(env))


def optimal_policy(
    mdp: MDP, reward: Any, *, horizon: int | None = None, discount: float | None = None
) -> Float[np.ndarray, "*stage state action"]:
    """A deterministic optimal policy as probabilities: (S, A), or (H, S, A) with a horizon.

    `reward` is one reward in any form that `screen` takes, such as an (S, A) array or a formula.
    """
    if not isinstance(mdp, MDP):
        raise InputError(f"mdp must be an MDP, such as a problem's .mdp, not {type(mdp).__name__}.")
    horizon, discount = check_length(horizon, discount)
    check_stages(mdp, horizon)
    space = arrays_of(mdp).space
    check_memory(24.0 * (horizon or 1) * math.prod(space.shape), "The policy", "Lower the horizon.")
    if getattr(reward, "ndim", 0) and not _is_labelled(reward):
        reward = np.asarray(reward)
        if reward.shape != space.shape:
            raise InputError(f"reward must hold numbers over (state, action) = {space.shape}.")
    legal, support = np.ones(space.shape, bool), support_of(None, space)
    task = pose({"reward": reward}, space, legal, support, horizon=horizon, discount=discount).task
    actions: Any = planner.optimal_policy(task, known_kernel(mdp)).actions
    policy = (actions == np.arange(mdp.n_actions)).astype(float)
    return policy[0] if horizon is None else policy


def _is_labelled(reward: Any) -> bool:
    """A table or DataArray that names none of a reward's columns is a bare array."""
    names = getattr(reward, "dims", getattr(reward, "columns", ()))
    return bool({"reward", "stage", "state", "action", "next_state", "terminated"} & set(names))
