"""A reward that passes in one simulated environment, and fails when a second is added.

A courier at the depot takes the highway or the lane, and is paid for a parcel that arrives. In
dry weather the highway is the safer road, so "likes the highway" explains the log as well as
"delivers" does. On ice the lane is safer, the courier takes it, and the two rewards come apart.
"""

import numpy as np

import bayes_irl as birl

DEPOT, CUSTOMER, DITCH = range(3)
HIGHWAY, LANE = range(2)
HORIZON = 4
REWARDS = {
    "delivers": f"state == {CUSTOMER}",
    "likes the highway": f"state == {DEPOT} and action == {HIGHWAY}",
    "likes the lane": f"state == {DEPOT} and action == {LANE}",
}


def roads(highway, lane):
    """Each road arrives with the given probability. From anywhere else, the courier returns."""
    transitions = np.zeros((3, 2, 3))
    transitions[DEPOT] = [[0, highway, 1 - highway], [0, lane, 1 - lane]]
    transitions[[CUSTOMER, DITCH], :, DEPOT] = 1
    return birl.MDP(transitions, [1, 0, 0])


def main(episodes=300, draws=1000):
    seasons, results = {"dry": roads(0.95, 0.7), "icy": roads(0.3, 0.65)}, {}
    reward = np.outer(np.arange(3) == CUSTOMER, np.ones(2))
    for seed, (name, mdp) in enumerate(seasons.items()):
        courier = birl.envs.optimal_policy(mdp, reward, discount=0.9)
        expert = mdp.simulate(courier, episodes=episodes, horizon=HORIZON, seed=seed)
        anyone = mdp.simulate(
            np.full((3, 2), 0.5), episodes=episodes, horizon=HORIZON, seed=9 + seed
        )
        results[name] = birl.screen(
            expert, REWARDS, behavior=anyone, horizon=HORIZON, threshold=0.3, draws=draws
        )
    both = birl.combine(results)
    print(f"Dry roads alone\n{results['dry']}\n\nDry and icy roads\n{both}\n")
    for name, mdp in seasons.items():
        apart = birl.distance(mdp, REWARDS, horizon=HORIZON).loc["likes the highway", "delivers"]
        print(f"On {name} roads, always taking the highway loses {apart['loss']:.2f} deliveries.")
    return results, both


if __name__ == "__main__":
    main()
