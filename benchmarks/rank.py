"""How often `rank` rules out the best reward, in simulated logs.

    python benchmarks/rank.py [--share 0.1]

The best reward is the one with the greatest expected log-likelihood, which is computed exactly.
For a logit expert it is the true reward.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import log_softmax

import bayes_irl as birl

STATES, ACTIONS, DISCOUNT, LENGTH = 6, 3, 0.9, 15
SPREADS = np.geomspace(0.05, 1.5, 15)  # of the rivals about the true reward


def log_policy(mdp, reward):
    """By plain soft value iteration, so that the truth owes nothing to the planner."""
    q, transitions = reward, mdp.transitions
    for _ in range(200):
        q = reward + DISCOUNT * transitions @ np.logaddexp.reduce(q, axis=1)
    return log_softmax(q, axis=1)


def visits(mdp, policy):
    chain = np.einsum("sa,sat->st", policy, mdp.transitions)
    states = sum(mdp.start @ np.linalg.matrix_power(chain, stage) for stage in range(LENGTH))
    return states[:, None] * policy


def people(mdp, policies, shares, count, each, rng):
    """A log of `count` people, each of whom keeps one policy for `each` episodes."""
    frames = []
    for kind, number in enumerate(rng.multinomial(count, shares)):
        if number:
            seed = int(rng.integers(2**31))
            log = mdp.simulate(policies[kind], episodes=number * each, horizon=LENGTH, seed=seed)
            frames.append(log.to_frame().assign(kind=kind))
    frame = pd.concat(frames, ignore_index=True)
    return birl.read_log(
        frame.assign(person=frame["episode"] // each),
        episode=["kind", "episode"],
        cluster=["kind", "person"],
        next_state="next_state",
        terminated=False,
        states=range(STATES),
        actions=range(ACTIONS),
    )


def run(seed, expert, count, each=1, known=False, temperature=1.0, spreads=SPREADS):
    rng = np.random.default_rng(seed)
    mdp = birl.envs.random_mdp(STATES, ACTIONS, successors=2, seed=seed).mdp
    true = rng.normal(size=(STATES, ACTIONS))
    rewards = [true, *(true + spread * rng.normal(size=true.shape) for spread in spreads)]
    logs = np.array([log_policy(mdp, reward) for reward in rewards])
    policies, shares = {
        "logit": (np.exp(logs[:1]), [1]),
        "a fifth at random": ([np.exp(logs[0]), np.full(true.shape, 1 / ACTIONS)], [0.8, 0.2]),
        "two kinds": (np.exp(logs[-2:]), [0.5, 0.5]),
    }[expert]
    mean = sum(share * visits(mdp, policy) for share, policy in zip(shares, policies, strict=True))
    best = (mean * logs).sum(axis=(1, 2)).argmax()
    ruled_out = birl.rank(
        people(mdp, policies, shares, count, each, rng),
        dict(enumerate(rewards)),
        discount=DISCOUNT,
        temperature=temperature,
        **({"model": mdp} if known else {"draws": 40, "seed": seed}),
    )["ruled_out"].to_numpy()
    return {
        "best ruled out": ruled_out[best],
        "others ruled out": np.delete(ruled_out, best).mean(),
    }


CELLS = {
    "logit, 1 episode, known": {"expert": "logit", "count": 1, "known": True},
    "logit, 5 episodes": {"expert": "logit", "count": 5},
    "logit, 20 episodes": {"expert": "logit", "count": 20},
    "logit, 200 episodes": {"expert": "logit", "count": 200},
    'logit, 20 episodes, "fit"': {"expert": "logit", "count": 20, "temperature": "fit"},
    "a fifth at random, 10 people x 10": {"expert": "a fifth at random", "count": 10, "each": 10},
    "a fifth at random, 60 episodes": {"expert": "a fifth at random", "count": 60},
    "two kinds, 10 people x 10": {"expert": "two kinds", "count": 10, "each": 10},
    "logit, 20 episodes, 2 rewards": {"expert": "logit", "count": 20, "spreads": [0.2]},
    "two kinds, 10 x 10, 2 rewards": {
        "expert": "two kinds",
        "count": 10,
        "each": 10,
        "spreads": [1],
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--share", type=float, default=1, help="of the 100 logs in each cell")
    logs = max(round(100 * parser.parse_args().share), 1)
    for name, cell in CELLS.items():
        found = pd.DataFrame([run(seed, **cell) for seed in range(logs)]).mean()
        print(
            f"{name:36}",
            *(f"{key} {value:.1%}" for key, value in found.items()),
            sep="   ",
            flush=True,
        )


if __name__ == "__main__":
    main()
