"""Simulated problems whose true noncompatibility is known, for measuring calibration.

Unless a cell says otherwise, the expert is stationary and optimal for the task's reward at
discount 0.99, and the behavior policy plays the expert's action half of the time and a uniform one
otherwise. There are eight rewards: the task's, and that plus uniform noise of several sizes.

A population is a list of noise levels. Its C is the mean of its members', which is also the C of
the one Markov policy that has the population's occupancy.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from typing import NamedTuple

import gymnasium
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp, softmax

import bayes_irl as birl
from bayes_irl import envs
from bayes_irl.data.log import concatenate, take

NOISE = (0, 0.5, 1, 1, 2, 2, 4, 4)  # times the task reward's mean size


class Cell(NamedTuple):
    build: Callable
    horizon: int | None
    expert_episodes: int
    behavior_episodes: int
    expert_noise: float = 0.0
    expert: str = "stationary"  # or "by stage", "first action" or "soft"
    discount: float | None = None
    length: int | None = None  # of the logged episodes, where there is no horizon
    goal: int | None = None  # arriving here earns 1; without it, a pair earns its expected reward
    held_out: bool = False  # took no part in choosing the method's constants
    population: tuple = ()  # each person's noise is one of these, in place of `expert_noise`
    people: str = "drawn"  # or "in turn", for one learner whose noise runs through the list
    each: int = 1  # episodes for each person
    named: bool = True  # whether the log says whose each episode is
    lost: float | None = None  # the share of rows missing from a log with no next-state column
    behavior_start: int | None = None
    objective: object = "return"
    temperature: float = 1.0  # of a soft expert
    noise_on: tuple = ("state", "action")  # what the rewards' noise depends on


def gym(name, **options):
    return lambda: envs.from_gymnasium(gymnasium.make(name, **options))


def ring():
    """Action 0 earns 0.1 and walks round a ring of 5. Action 1 may reach a state that earns 50."""
    transitions, reward = np.zeros((6, 2, 6)), np.zeros((6, 2))
    for state in range(5):
        transitions[state, :, (state + 1) % 5] = 1, 0.99
    transitions[:5, 1, 5], transitions[5, :, 0] = 0.01, 1
    reward[:5, 0], reward[5] = 0.1, 50
    return envs.Problem(birl.MDP(transitions, np.eye(6)[0]), reward)


def bandit():
    """In each of 20 states, each of 10 actions ends in state 20, a win, at its own rate."""
    transitions, wins = np.zeros((22, 10, 22)), np.random.default_rng(0).random((22, 10))
    transitions[..., 20], transitions[..., 21] = wins, 1 - wins
    return envs.Problem(birl.MDP(transitions, (np.arange(22) < 20) / 20, terminal=[20, 21]), wins)


def random(states, actions, successors, seed):
    mdp = envs.random_mdp(states, actions, successors=successors, seed=seed).mdp
    return envs.Problem(mdp, np.random.default_rng(seed).random((states, actions)))


def mortal():
    """A random MDP in which each pair ends the process with a probability of up to 0.3."""
    mdp, reward = random(11, 3, 4, 2)
    ends = 0.3 * np.random.default_rng(3).random((11, 3, 1))
    transitions = np.concatenate([mdp.transitions * (1 - ends), ends], axis=2)
    row = (0, 1), (0, 0)
    model = birl.MDP(np.pad(transitions, (*row, (0, 0))), np.append(mdp.start, 0), terminal=[11])
    return envs.Problem(model, np.pad(reward, row))


def machine():
    """Each day costs the wear, 0 to 5, which grows half of the time. Replacing costs 12."""
    level = np.eye(6)
    running = (level + level[np.minimum(np.arange(6) + 1, 5)]) / 2
    mdp = birl.MDP(np.stack([running, level[[0] * 6]], axis=1), np.ones(6) / 6)
    return envs.Problem(mdp, -np.arange(6.0)[:, None] - [0, 12])


def placebo(seed):
    """Neither the transitions nor the reward depend on the action, so every C is 0."""
    mdp, reward = random(30, 4, 4, seed)
    same = [0] * 4
    return envs.Problem(birl.MDP(mdp.transitions[:, same], mdp.start), reward[:, same])


LAKE, BIG_LAKE = gym("FrozenLake-v1"), gym("FrozenLake8x8-v1")
RANDOM = partial(random, 30, 4, 4, 0)
SMALL = partial(random, 12, 3, 4, 1)
MOSTLY_OPTIMAL = (0, 0, 0, 0, 1)
PEOPLE = (0, 0.1, 0.2, 0.4, 0.8)
STEADY = {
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
    "lake 4x4 by pair, 50/200": Cell(LAKE, 30, 50, 200),
    "bandit, 200/2000": Cell(bandit, 1, 200, 2000, expert="first action", goal=20),
    "grid, 30/60": Cell(envs.gridworld, None, 30, 60, 0.1, discount=0.9, length=15, held_out=True),
    "chain, 100/200": Cell(envs.chain, 15, 100, 200, 0.1, held_out=True),
    "double chain, 60/200": Cell(partial(envs.double_chain, 15), 20, 60, 200, held_out=True),
    "dense, 100/300": Cell(partial(random, 12, 3, None, 7), 8, 100, 300, 0.3, held_out=True),
}
SHAPES = {
    "mixed, 20/200": Cell(SMALL, 30, 20, 200, population=MOSTLY_OPTIMAL),
    "mixed, 200/200": Cell(SMALL, 30, 200, 200, population=MOSTLY_OPTIMAL),
    "mixed at discount 0.9, 100/200": Cell(
        SMALL, None, 100, 200, discount=0.9, length=60, population=MOSTLY_OPTIMAL, held_out=True
    ),
    "15 people, 300/300": Cell(RANDOM, 10, 300, 300, population=PEOPLE, each=20, held_out=True),
    "15 unnamed people, 300/300": Cell(
        RANDOM, 10, 300, 300, population=PEOPLE, each=20, named=False, held_out=True
    ),
    "learner, 100/200": Cell(
        SMALL,
        30,
        100,
        200,
        population=tuple(np.linspace(1, 0, 10)),
        people="in turn",
        held_out=True,
    ),
    "windows, 1000/1000": Cell(mortal, None, 1000, 1000, 0.3, discount=0.9, length=3, lost=0),
    "gaps, 300/300": Cell(mortal, 15, 300, 300, 0.3, lost=0.25, held_out=True),
    "other start, 100/200": Cell(RANDOM, 10, 100, 200, 0.2, behavior_start=7, held_out=True),
    "discount 0.99, 3/3": Cell(SMALL, None, 3, 3, 0.2, discount=0.99, length=300, held_out=True),
    "soft by stage, 1000/200": Cell(machine, 20, 1000, 200, expert="soft"),
    "soft by stage, 50/200": Cell(machine, 20, 50, 200, expert="soft", held_out=True),
    "entropy, 200/200": Cell(
        RANDOM, 10, 200, 200, expert="soft", objective=birl.Entropy(0.2), temperature=0.2
    ),
    "ratio, 100/100": Cell(RANDOM, 10, 100, 100, 0.2, objective="ratio", held_out=True),
    "placebo, 100/0": Cell(partial(placebo, 0), 10, 100, 0, 0.8, noise_on=("state",)),
    "placebo, 1000/0": Cell(
        partial(placebo, 1), 10, 1000, 0, 0.8, noise_on=("state",), held_out=True
    ),
}
CELLS = STEADY | SHAPES


class Truth(NamedTuple):
    mdp: birl.MDP
    ideal: np.ndarray  # the policy that noise is added to
    policy: np.ndarray  # the expert's, or the one that stands for its population
    rewards: dict
    options: dict  # screen's horizon, discount and objective


def noisy(policy, uniform):
    return (1 - uniform) * policy + uniform / policy.shape[-1]


def ideal_policy(cell, mdp, reward):
    if cell.expert == "first action":
        return np.eye(mdp.n_actions)[np.zeros(mdp.n_states, int)]
    if cell.expert == "by stage":
        return envs.optimal_policy(mdp, reward, horizon=cell.horizon)
    if cell.expert == "soft":
        values, stages = np.zeros(mdp.n_states), []
        for _ in range(cell.horizon):
            logits = (reward + mdp.transitions @ values) / cell.temperature
            values = cell.temperature * logsumexp(logits, axis=1)
            stages.insert(0, softmax(logits, axis=1))
        return np.array(stages)
    return envs.optimal_policy(mdp, reward, discount=cell.discount or 0.99)


def occupancy(cell, mdp, policy):
    """Over (stage, state, action), or with no horizon, discounted over (state, action)."""
    moves = np.einsum("sa,sat->st", policy, mdp.transitions)
    if cell.horizon is None:
        mass = np.linalg.solve(np.eye(mdp.n_states) - cell.discount * moves.T, mdp.start)
    else:
        mass = np.array([mdp.start @ np.linalg.matrix_power(moves, h) for h in range(cell.horizon)])
    return mass[..., None] * policy


def make_rewards(cell, reward):
    task = xr.DataArray(reward, dims=("state", "action"))
    if cell.goal is not None:
        task = xr.DataArray(np.eye(len(reward))[cell.goal], dims="next_state")
    shape = len(NOISE), *reward.shape[: len(cell.noise_on)]
    noise = xr.DataArray(np.random.default_rng(0).uniform(-1, 1, shape), dims=("i", *cell.noise_on))
    forms = [task + size * float(abs(task).mean()) * noise[i] for i, size in enumerate(NOISE)]
    return {f"reward {i}": abs(f) if cell.objective == "ratio" else f for i, f in enumerate(forms)}


@cache
def truth(name):
    cell = CELLS[name]
    mdp, reward = cell.build()
    ideal = ideal_policy(cell, mdp, reward)
    policy = noisy(ideal, cell.expert_noise)
    if cell.population:
        total = sum(occupancy(cell, mdp, noisy(ideal, noise)) for noise in cell.population) + 1e-300
        policy = total / total.sum(axis=-1, keepdims=True)
    options = {"horizon": cell.horizon, "discount": cell.discount, "objective": cell.objective}
    return Truth(mdp, ideal, policy, make_rewards(cell, reward), options)


def as_recorded(log, lost, rng):
    """The log as a table with a `terminated` column and no next state, less some of its rows."""
    table = log.to_frame().drop(columns="next_state")
    table = table[(table["step"] == 0) | (rng.random(len(table)) >= lost)]
    labels = {"states": log.states, "actions": log.actions, "endings": log.states[-1:]}
    return birl.read_log(table, step="step", terminated="terminated", **labels)


def shuffled(log, each, rng):
    """Unrelated people come in no order, with their episodes in a row."""
    person, own = np.divmod(log.episode, each)
    episode = rng.permutation(len(log.episodes) // each)[person] * each + own
    moved = take(replace(log, episode=episode), np.argsort(episode, kind="stable"))
    return replace(moved, row=np.arange(len(log)))


def logs(name, episodes, seed):
    """A simulated expert log of so many episodes, and a behavior log or None."""
    cell, (mdp, ideal, policy, *_), rng = CELLS[name], truth(name), np.random.default_rng(seed)

    def simulate(model, played, count):
        length = cell.horizon or cell.length
        log = model.simulate(played, episodes=count, horizon=length, seed=rng.integers(2**62))
        return log if cell.lost is None else as_recorded(log, cell.lost, rng)

    if cell.population:
        kinds, people = len(cell.population), episodes // cell.each
        drawn = cell.people == "drawn"
        counts = (
            rng.multinomial(people, [1 / kinds] * kinds) if drawn else [people // kinds] * kinds
        )
        members = zip(cell.population, counts, strict=True)
        parts = [simulate(mdp, noisy(ideal, noise), n * cell.each) for noise, n in members if n]
        expert = reduce(concatenate, parts)
        if drawn:
            expert = shuffled(expert, cell.each, rng)
    else:
        expert = simulate(mdp, policy, episodes)
    if cell.each > 1 and cell.named:
        expert = replace(expert, clusters=pd.Index(np.arange(episodes) // cell.each))
    if not cell.behavior_episodes:
        return expert, None
    if cell.behavior_start is not None:
        mdp = birl.MDP(mdp.transitions, np.eye(mdp.n_states)[cell.behavior_start])
    logger = noisy(noisy(ideal, cell.expert_noise), 0.5)
    return expert, simulate(mdp, logger, cell.behavior_episodes)
