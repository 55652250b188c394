"""Log an agent on Gymnasium's slippery FrozenLake, and ask what it was after.

The logs are simulated. This needs the gymnasium extra: pip install ".[gymnasium]".

    python examples/gymnasium_task.py [--episodes 1000] [--draws 1000] [--report lake.html]
"""

import argparse

import gymnasium
import numpy as np
import pandas as pd

import bayes_irl as birl

GOAL, HORIZON = 15, 30

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--episodes", type=int, default=1000)
parser.add_argument("--draws", type=int, default=1000)
parser.add_argument("--report", help="write the report to this file")
arguments = parser.parse_args()
env = gymnasium.make("FrozenLake-v1", max_episode_steps=HORIZON)


def record(policy, seed):
    """A log of a (stage, state, action) policy. Reaching the time limit is not an ending."""
    rng, rows = np.random.default_rng(seed), []
    env.reset(seed=seed + 1)
    for episode in range(arguments.episodes):
        state, _ = env.reset()
        for stage in range(HORIZON):
            action = rng.choice(env.action_space.n, p=policy[stage, state])
            following, _, terminated, truncated, _ = env.step(action)
            rows.append((episode, state, action, following, terminated))
            if terminated or truncated:
                break
            state = following
    frame = pd.DataFrame(rows, columns=["episode", "state", "action", "next_state", "terminated"])
    return birl.read_log(frame, next_state="next_state", terminated="terminated")


# The task's own model makes the agent and the true C. The screen sees only the logs.
lake, task_reward = birl.envs.from_gymnasium(env)
agent = birl.envs.optimal_policy(lake, task_reward, horizon=HORIZON)
expert, behavior = record(agent, seed=0), record(0.7 * agent + 0.3 / 4, seed=2)

rewards = {
    "reach the goal": f"next_state == {GOAL}",
    "avoid the holes": f"-1*(terminated and next_state != {GOAL})",
    "finish quickly": "-0.1",
}
result = birl.screen(
    expert, rewards, behavior=behavior, horizon=HORIZON, threshold=0.2, draws=arguments.draws
)

print(f"Two simulated logs of {arguments.episodes:,} episodes.\n\n{result}\n")
truth = birl.noncompatibility(lake, agent, rewards, horizon=HORIZON)
print(result.table[["lower", "upper"]].assign(true=truth).round(3))
if arguments.report:
    result.report(arguments.report)
