"""The hard instance of Lazzati et al. (2025), Theorem 3.1, on simulated logs.

There is one decision, and one feature: 1 for action 0, and 0 for action 1. A reward is θ times it.
An expert who always plays 0 is optimal for every θ ≥ 0. One who plays 1 in just one state is
optimal for θ = 0 alone. To tell the two feasible sets apart, a log must show that state, which
could be any. But their noncompatibilities differ by |θ| / S, so a short log estimates both well.
"""

import numpy as np
import pandas as pd

import bayes_irl as birl

THETAS = {"θ = 1": 1.0, "θ = 0.5": 0.5, "θ = -0.5": -0.5}


def features(states, actions):
    return (actions == 0)[:, None]


def main(states=100_000, episodes=300, draws=1000):
    rng = np.random.default_rng(0)
    odd = rng.integers(states)  # the one state in which the expert plays action 1
    expert = [([state], [int(state == odd)]) for state in rng.integers(states, size=episodes)]
    behavior = [([state], [state % 2]) for state in rng.integers(states, size=episodes)]

    seen = len({visited[0] for visited, _ in expert})
    guess = "θ = 0" if any(played == [1] for _, played in expert) else "0 ≤ θ ≤ 1"
    print(f"The log shows {seen:,} of {states:,} states.")
    print(f"Its feasible set is {guess}, and the true one is θ = 0.")
    print(f"Showing the odd state with probability 95% takes about {3 * states:,} episodes.\n")

    result = birl.exploration.screen_linear(
        expert,
        {name: [theta] for name, theta in THETAS.items()},
        features=features,
        behavior=behavior,
        actions=2,
        horizon=1,
        threshold=0.05,
        draws=draws,
    )
    theta = pd.Series(THETAS)
    table = result.table[["verdict", "lower", "caty_best", "upper"]].assign(
        true=theta.clip(lower=0) - theta * (1 - 1 / states)
    )
    print(table.to_string(float_format="{:.5f}".format))
    return guess, table


if __name__ == "__main__":
    main()
