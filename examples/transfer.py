"""Learn a reward in a grid with an obstacle, and use it in a grid without one."""

import bayes_irl as birl

source, true_reward = birl.envs.gridworld(obstacle=0.8)
target = birl.envs.gridworld(obstacle=0.0).mdp
expert = birl.envs.optimal_policy(source, true_reward, discount=0.9)

learned = birl.transfer.learn(source, expert, target, discount=0.9, strategy="posterior", epsilon=1)
print(learned)
for name, policy in [("learned reward", learned.policy), ("cloning", learned.cloned_policy)]:
    loss = birl.transfer.value_loss(target, policy, true_reward, discount=0.9)
    print(f"{name}: loses {loss:.2f} in the target")
