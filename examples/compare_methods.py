"""Five methods against the size of a simulated log: their errors, misses and widths."""

import numpy as np

import bayes_irl as birl

mdp = birl.envs.random_mdp(20, 3, successors=4, seed=0).mdp
prizes = np.random.default_rng(0).random((4, 20, 1)) * np.ones(3)
rewards = {f"reward {i}": prize for i, prize in enumerate(prizes)}
best = birl.envs.optimal_policy(mdp, rewards["reward 0"], discount=0.9)
expert = 0.8 * best + 0.2 / 3  # one decision in five is random

found = birl.calibrate(
    mdp, expert, rewards, episodes=[30, 100, 300, 1000], repeats=30, horizon=10, threshold=0.5
)
print(found)
found.plot().savefig("compare_methods.png", dpi=130)
