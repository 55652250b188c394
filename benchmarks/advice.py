"""Does following `more_episodes` reach the promised ε? All logs are simulated.

python benchmarks/advice.py [RUNS]
"""

import sys

import battery
import numpy as np

import bayes_irl as birl
from bayes_irl.data.log import concatenate

CELLS = ("random, 100/100", "river, 500/500")


def follow(name, seed):
    """Ask how to halve ε, add that many episodes from the true model, and screen again."""
    truth, horizon = battery.truth(name), battery.CELLS[name].horizon

    def screen(expert, behavior):
        options = {"threshold": 1, "draws": 100, "seed": seed} | truth.options
        return birl.screen(expert, truth.rewards, behavior=behavior, **options)

    logs = battery.logs(name, battery.CELLS[name].expert_episodes, seed)
    result = screen(*logs)
    goal = result.pac.epsilon_posterior / 2
    advice = result.more_episodes(epsilon=goal)
    counts = advice.expert_episodes, advice.behavior_episodes
    more = [
        truth.mdp.simulate(policy, episodes=count, horizon=horizon, seed=10**6 + 2 * seed + i)
        for i, (policy, count) in enumerate(
            zip((truth.policy, battery.noisy(truth.policy, 0.5)), counts, strict=True)
        )
    ]
    reached = screen(*map(concatenate, logs, more)).pac.epsilon_posterior
    return reached / goal, advice.behavior_episodes, advice.theorem.behavior_episodes


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 10
    for name in CELLS:
        ratio, advised, theorem = np.array([follow(name, seed) for seed in range(runs)], float).T
        print(
            f"{name}: reached in {(ratio <= 1).sum()} of {runs}; median ε / goal "
            f"{np.median(ratio):.2f}; median behavior episodes advised {np.median(advised):,.0f}, "
            f"by the theorem {np.median(theorem):.1e}",
            flush=True,
        )
