"""A machine that wears out, and a logit owner who replaces it, in plain NumPy."""

import numpy as np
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


def long_run(played, mdp=MDP):
    """The stationary probability of each state and action."""
    chain = np.einsum("sa,sat->st", played, mdp.transitions)
    return np.linalg.matrix_power(chain, 4096)[0][:, None] * played


def inferred(log=None, reward=COST, **options):
    defaults = {"parameters": ["wear", "cost"], "discount": DISCOUNT, "model": MDP, "draws": 0}
    return birl.infer(simulated() if log is None else log, reward, **defaults | options)
