"""Screen rewards in a simulated problem with continuous states, and no table over them.

A boat lies somewhere on [0, 1] and is steered left or right. Its next position is drawn from a
mixture of five bumps, whose weights are the features. So this is exactly a linear MDP.
"""

import gymnasium as gym
import numpy as np

import bayes_irl as birl

HORIZON = 5
CENTRES = np.linspace(0.1, 0.9, 5)


def features(positions, actions):
    aim = positions + np.where(actions == 1, 0.25, -0.25)
    weights = np.exp(-(((aim[:, None] - CENTRES) / 0.15) ** 2))
    return weights / weights.sum(axis=1, keepdims=True)


class Boat(gym.Env):
    observation_space = gym.spaces.Box(0, 1, shape=(), dtype=float)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0.3, 0.7)
        return self.position, {}

    def step(self, action):
        weights = features(np.array([self.position]), np.array([action]))[0]
        self.position = self.np_random.choice(CENTRES, p=weights) + self.np_random.uniform(
            -0.1, 0.1
        )
        return self.position, 0.0, False, False, {}


def steer_right(env, seed):
    """One episode of the expert, as (states, actions)."""
    states = [env.reset(seed=seed)[0]] + [env.step(1)[0] for _ in range(HORIZON)]
    return states, [1] * HORIZON


def main(episodes=1000, expert_episodes=300, draws=1000):
    env = Boat()
    expert = [steer_right(env, seed) for seed in range(expert_episodes)]
    behavior = birl.exploration.explore_linear(
        env, features=features, horizon=HORIZON, episodes=episodes
    )
    rewards = {
        "right bank": CENTRES,  # a weight for each feature
        "left bank": 1 - CENTRES,
        "midstream": lambda positions, actions: -abs(positions - 0.5),
    }
    result = birl.exploration.screen_linear(
        expert,
        rewards,
        features=features,
        behavior=behavior,
        horizon=HORIZON,
        threshold=0.2,
        draws=draws,
    )
    print(result)
    return result


if __name__ == "__main__":
    main()
