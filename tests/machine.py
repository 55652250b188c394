"""A machine that wears out, and a logit owner who replaces it, in plain NumPy."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.special import softmax

import bayes_irl as birl

COST = "-wear*state*(action == 0) - cost*(action == 1)"
WEAR = np.arange(6)
DISCOUNT = 0.9


def dynamics(steps=(0.35, 0.5, 0.15)):
    transitions = np.zeros((6, 2, 6))
    for step, probability in enumerate(steps):
        transitions[WEAR, 0, np.minimum(WEAR + step, 5)] += probability
        transitions[:, 1, step] += probability
    return birl.MDP(transitions, WEAR == 0)


MDP = dynamics()


def policy(wear=0.5, cost=3.0, *, mdp=MDP, discount=DISCOUNT, horizon=None, legal=True):
    """Over (state, action), or with a horizon over (stage, state, action)."""
    reward = np.where(legal, np.column_stack([-wear * WEAR, np.full(6, -cost)]), -np.inf)
    value, stages, transitions = np.zeros(6), [], mdp.transitions
    for _ in range(horizon or 60):  # the differences between values settle long before the values
        stages.append(reward + discount * transitions @ value)
        value = np.logaddexp(*stages[-1].T)
    return softmax(np.array(stages[::-1] if horizon else stages[-1]), axis=-1)


def simulated(episodes=60, seed=0, **owner):
    return MDP.simulate(policy(**owner), episodes=episodes, horizon=20, seed=seed)


def log_likelihood(log, *parameters, **owner):
    by_stage = np.broadcast_to(policy(*parameters, **owner), (20, 6, 2))
    return np.log(by_stage[log.stage, log.state, log.action]).sum()


def maximum(function, start):
    """The point and the value."""
    options = {"xatol": 1e-5, "fatol": 1e-8}
    found = optimize.minimize(lambda x: -function(*x), start, method="Nelder-Mead", options=options)
    return found.x, -found.fun


def long_run(played, mdp=MDP):
    """The stationary probability of each state and action."""
    chain = np.einsum("sa,sat->st", played, mdp.transitions)
    return np.linalg.matrix_power(chain, 4096)[0][:, None] * played


def inferred(log=None, reward=COST, **options):
    defaults = {"parameters": ["wear", "cost"], "discount": DISCOUNT, "model": MDP, "draws": 0}
    return birl.infer(simulated() if log is None else log, reward, **defaults | options)


class Sized(NamedTuple):
    """A machine of any size, which wears by one state in 60% of the steps."""

    states: int = 10
    wear: float = 0.4
    cost: float = 3.0
    discount: float = 0.9

    @property
    def mdp(self):
        level, transitions = np.arange(self.states), np.zeros((self.states, 2, self.states))
        for step, probability in enumerate((0.4, 0.6)):
            transitions[level, 0, np.minimum(level + step, level[-1])] += probability
            transitions[:, 1, step] += probability
        return birl.MDP(transitions, level == 0)

    def policy(self, bonus=0.0):
        """By policy iteration. `bonus` is added to the reward for keeping."""
        level, transitions = np.arange(self.states), self.mdp.transitions
        reward = np.column_stack([bonus - self.wear * level, np.full(self.states, -self.cost)])
        played = np.full(reward.shape, 0.5)
        for _ in range(12):
            chain = np.einsum("sa,sat->st", played, transitions)
            gain = (played * (reward - np.log(played.clip(1e-300)))).sum(axis=1)
            value = np.linalg.solve(np.eye(self.states) - self.discount * chain, gain)
            played = softmax(reward + self.discount * transitions @ value, axis=1)
        return played

    def frame(self, episodes=40, steps=30, seed=0, bonus=0.0):
        log = self.mdp.simulate(self.policy(bonus), episodes=episodes, horizon=steps, seed=seed)
        return log.to_frame()[["episode", "state", "action"]]

    def replacements(self):
        """Per decision, in the long run."""
        return long_run(self.policy(), self.mdp)[:, 1].sum()


def read(frame, **options):
    """As a user would: the states are those that the log shows."""
    return birl.read_log(pd.DataFrame(frame), terminated=False, **options)


def passed(found):
    return found.checks.set_index("check")["passed"]
