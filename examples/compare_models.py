"""Three models of a simulated bus fleet: which predicts best, and what each makes of a reward."""

import runpy
from pathlib import Path

import arviz as az
import numpy as np

import bayes_irl as birl

SHARED_STEPS = runpy.run_path(str(Path(__file__).parents[1] / "models/shared_steps.py"))["program"]
STEP_PROBABILITY = (0.4, 0.55, 0.05)


def fleet(levels):
    """Action 0 keeps the engine and action 1 replaces it. Then its wear rises by 0, 1 or 2."""
    transitions, level = np.zeros((levels, 2, levels)), np.arange(levels)
    for step, probability in enumerate(STEP_PROBABILITY):
        transitions[level, 0, np.minimum(level + step, levels - 1)] += probability
        transitions[:, 1, step] += probability
    return birl.MDP(transitions, level == 0)


def costs(levels, replacement):
    return -np.stack([np.arange(levels) / levels, np.full(levels, replacement)], axis=1)


def main(levels=20, buses=40, months=60, draws=1000):
    mdp = fleet(levels)
    rewards = {"true": costs(levels, 3), "cheap": costs(levels, 1), "dear": costs(levels, 12)}
    policy = 0.98 * birl.envs.optimal_policy(mdp, rewards["true"], discount=0.95) + 0.01
    log = mdp.simulate(policy, episodes=buses, horizon=months)

    models = {
        "plain Dirichlet": birl.DirichletModel(concentration=1),
        "learned prior": None,
        "shared steps": SHARED_STEPS,
    }
    fits = {name: birl.fit(log, model=model, draws=draws) for name, model in models.items()}
    ranking = az.compare({name: fit.loo() for name, fit in fits.items()})
    print(ranking.iloc[:, :4], "\n")
    print(az.summary(fits["shared steps"].idata, var_names="step_chance", kind="stats"), "\n")

    # The draws that NUTS has made serve again.
    models["shared steps"] = birl.Program(SHARED_STEPS, samples=fits["shared steps"].idata)
    exact, results = birl.noncompatibility(mdp, policy, rewards, horizon=months), {}
    for name, model in models.items():
        results[name] = birl.screen(
            log, rewards, horizon=months, threshold=2.5, model=model, draws=draws
        )
        table = results[name].table[["verdict", "lower", "posterior", "upper"]]
        print(name, table.assign(exact=exact).round(2), "", sep="\n")
    return ranking, results, exact


if __name__ == "__main__":
    main()
