"""Simulated problems whose true noncompatibility is known, for measuring calibration.

Unless a cell says otherwise, the expert is stationary and optimal for the task's reward at
discount 0.99, and the behavior policy plays the expert's action half of the time and a uniform one
otherwise. There are eight rewards: the task's, and that plus uniform noise of several sizes.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import gymnasium
import numpy as np
import xarray as xr

import bayes_irl as birl
from bayes_irl import envs

NOISE = (0, 0.5, 1, 1, 2, 2, 4, 4)  # times the task reward's mean size


class Cell(NamedTuple):
    build: Callable
    horizon: int | None
    expert_episodes: int
    behavior_episodes: int
    expert_noise: float = 0.0
    expert: str = "stationary"  # or "by stage", or "first action"
    discount: float | None = None
    length: int | None = None  # of the logged episodes, where there is no horizon
    goal: int | None = None  # arriving here pays 1; without it, each pair pays its expected reward
    held_out: bool = False  # took no part in choosing the method's constants


def gym(name, **options):
    return lambda: envs.from_gymnasium(gymnasium.make(name, **options))


def ring():
    """Action 0 pays 0.1 and walks round a ring of 5. Action 1 may reach a state that pays 50."""
    transitions, reward = np.zeros((6, 2, 6)), np.zeros((6, 2))
    for state in range(5):
        transitions[state, :, (state + 1) % 5] = 1, 0.99
    transitions[:5, 1, 5], transitions[5, :, 0] = 0.01, 1
    reward[:5, 0], reward[5] = 0.1, 50
    return envs.Problem(birl.MDP(transitions, np.eye(6)[0]), reward)


def bandit():
    """In each of 20 states, each of 10 actions has its own chance to end in state 20, a win."""
    transitions, chance = np.zeros((22, 10, 22)), np.random.default_rng(0).random((22, 10))
    transitions[..., 20], transitions[..., 21] = chance, 1 - chance
    return envs.Problem(birl.MDP(transitions, (np.arange(22) < 20) / 20, terminal=[20, 21]), chance)


def random(states, actions, successors, seed):
    mdp = envs.random_mdp(states, actions, successors=successors, seed=seed).mdp
    return envs.Problem(mdp, np.random.default_rng(seed).random((states, actions)))


LAKE, BIG_LAKE = gym("FrozenLake-v1"), gym("FrozenLake8x8-v1")
RANDOM = partial(random, 30, 4, 4, 0)
CELLS = {
    "lake 4x4, 50/200": Cell(LAKE, 30, 50, 200, goal=15),
    "lake 4x4, 500/2000": Cell(LAKE, 30, 500, 2000, goal=15),
    "lake 8x8, 50/200": Cell(BIG_LAKE, 60, 50, 200, goal=63),
    "lake 8x8, 500/3000": Cell(BIG_LAKE, 60, 500, 3000, goal=63),
    "random, 20/30": Cell(RANDOM, 10, 20, 30),
    "random, 100/100": Cell(RANDOM, 10, 100, 100, 0.2),
    "random, 1000/1000": Cell(RANDOM, 10, 1000, 1000, 0.2),
    "cliff, 100/300": Cell(gym("CliffWalkingSlippery-v1"), 60, 100, 300),
    "taxi, 300/2000": Cell(gym("Taxi-v4"), 20, 300, 2000),
    "ring, 200/200": Cell(ring, 10, 200, 200, expert="first action"),
    "river, 500/500": Cell(envs.river_swim, 12, 500, 500, expert="by stage"),
    "random, 100/0": Cell(RANDOM, 10, 100, 0, 0.2),
    "lake 4x4 paid by pair, 50/200": Cell(LAKE, 30, 50, 200),
    "bandit, 200/2000": Cell(bandit, 1, 200, 2000, expert="first action", goal=20),
    "grid, 30/60": Cell(envs.gridworld, None, 30, 60, 0.1, discount=0.9, length=15, held_out=True),
    "chain, 100/200": Cell(envs.chain, 15, 100, 200, 0.1, held_out=True),
    "double chain, 60/200": Cell(partial(envs.double_chain, 15), 20, 60, 200, held_out=True),
    "dense, 100/300": Cell(partial(random, 12, 3, None, 7), 8, 100, 300, 0.3, held_out=True),
}


class Truth(NamedTuple):
    mdp: birl.MDP
    policy: np.ndarray
    rewards: dict
    length: dict  # screen's horizon and discount
    noncompatibility: np.ndarray


@cache
def truth(name):
    cell = CELLS[name]
    mdp, reward = cell.build()
    if cell.expert == "first action":
        policy = np.eye(mdp.n_actions)[np.zeros(mdp.n_states, int)]
    elif cell.expert == "by stage":
        policy = envs.optimal_policy(mdp, reward, horizon=cell.horizon)
    else:
        policy = envs.optimal_policy(mdp, reward, discount=cell.discount or 0.99)
    policy = mixed(policy, cell.expert_noise)
    rng = np.random.default_rng(0)
    paid = xr.DataArray(reward, dims=("state", "action"))
    if cell.goal is not None:
        paid = xr.DataArray(np.eye(mdp.n_states)[cell.goal], dims="next_state")
    noise = xr.DataArray(
        rng.uniform(-1, 1, (len(NOISE), *reward.shape)), dims=("i", "state", "action")
    )
    rewards = {
        f"reward {i}": paid + size * float(abs(paid).mean()) * noise[i]
        for i, size in enumerate(NOISE)
    }
    length = {"horizon": cell.horizon, "discount": cell.discount}
    exact = birl.noncompatibility(mdp, policy, rewards, **length).to_numpy()
    return Truth(mdp, policy, rewards, length, exact)


def mixed(policy, uniform):
    return (1 - uniform) * policy + uniform / policy.shape[-1]


def logs(name, seed):
    """A simulated expert log, and a behavior log or None."""
    cell, (mdp, policy, *_) = CELLS[name], truth(name)
    length = cell.horizon or cell.length
    episodes = cell.expert_episodes
    expert = mdp.simulate(policy, episodes=episodes, horizon=length, seed=2 * seed)
    if not cell.behavior_episodes:
        return expert, None
    episodes = cell.behavior_episodes
    return expert, mdp.simulate(
        mixed(policy, 0.5), episodes=episodes, horizon=length, seed=2 * seed + 1
    )
