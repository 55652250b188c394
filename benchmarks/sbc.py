"""Simulation-based calibration of `Inference.program` under NUTS (Talts et al. 2018).

    python benchmarks/sbc.py [alike types normal] [--logs N]

The truth is drawn from the priors, a log is simulated from it in plain NumPy, and NUTS samples the
program of a fit to that log. If the program is the model, the truth's rank among the draws is
uniform. The script fails if Kolmogorov-Smirnov tests reject that, at 1% for all rows together.
"""

import argparse
import sys

import jax
import numpy as np
import pandas as pd
from numpyro.infer import MCMC, NUTS
from scipy import special, stats

import bayes_irl as birl

STATES, HORIZON, PEOPLE, EPISODES, DRAWS = 4, 4, 8, 6, 200
REWARD = "-wear*state*(action == 0) - cost*(action == 1)"
PRIORS = {"wear": "Normal(0.5, 0.3)", "cost": "LogNormal(0.7, 0.4)"}
MODELS = {"alike": {}, "types": {"types": 2, "vary": ["cost"]}, "normal": {"vary": ["cost"]}}
LEVEL = np.eye(STATES)
WEARS = 0.4 * LEVEL + 0.6 * LEVEL[np.minimum(np.arange(STATES) + 1, STATES - 1)]
TRANSITIONS = np.stack([WEARS, WEARS[[0] * STATES]], axis=1)
MACHINE = birl.MDP(TRANSITIONS, LEVEL.mean(axis=0))


def policy(wear, cost):
    reward = np.column_stack([-wear * np.arange(STATES), np.full(STATES, -cost)])
    values, stages = np.zeros(STATES), []
    for _ in range(HORIZON):
        stages.insert(0, reward + TRANSITIONS @ values)
        values = np.logaddexp(*stages[0].T)
    return special.softmax(stages, axis=2)


def from_the_prior(model, rng):
    """The quantities that are judged, and each person's cost."""
    wear, costs = rng.normal(0.5, 0.3), rng.lognormal(0.7, 0.4, 2)
    if model == "types":
        second = special.expit(rng.normal(0, 2.5))
        mean = (1 - second) * costs[0] + second * costs[1]
        return {"wear": wear, "cost": mean}, costs[1 * (rng.random(PEOPLE) < second)]
    if model == "normal":
        sd = abs(rng.normal())
        people = costs[0] * rng.lognormal(0, sd, PEOPLE)
        return {"wear": wear, "cost": costs[0], "cost_sd": sd}, people
    return {"wear": wear, "cost": costs[0]}, np.full(PEOPLE, costs[0])


def simulated(wear, costs, rng):
    rows = []
    for episode, person in enumerate(np.arange(PEOPLE).repeat(EPISODES)):
        state = rng.integers(STATES)
        for chances in policy(wear, costs[person]):
            action = rng.choice(2, p=chances[state])
            rows.append((person, episode, state, action))
            state = rng.choice(STATES, p=TRANSITIONS[state, action])
    frame = pd.DataFrame(rows, columns=["person", "episode", "state", "action"])
    return birl.read_log(
        frame, cluster="person", terminated=False, states=range(STATES), actions=[0, 1]
    )


def ranks(model, seed):
    """The share of the draws that lie below the truth, for each quantity."""
    rng = np.random.default_rng([seed, list(MODELS).index(model)])
    truth, costs = from_the_prior(model, rng)
    log = simulated(truth["wear"], costs, rng)
    options = {"parameters": PRIORS, "horizon": HORIZON, "model": MACHINE, "draws": 0}
    found = birl.infer(log, REWARD, **options, **MODELS[model])
    sampler = MCMC(NUTS(found.program), num_warmup=150, num_samples=DRAWS, progress_bar=False)

    @jax.jit
    def sample(key):
        sampler.run(key)
        return sampler.get_samples()

    draws = jax.device_get(sample(jax.random.key(seed)))
    return {x: ((draws[x] < truth[x]).sum() + rng.random()) / (DRAWS + 1) for x in truth}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--logs", type=int, default=100)
    given = parser.parse_args()
    print("| model | quantity | logs | in the 50% interval | in the 90% interval | p |")
    p_values = []
    for model in given.models:
        found = pd.DataFrame(ranks(model, seed) for seed in range(given.logs))
        for name, own in found.items():
            p_values.append(stats.kstest(own, "uniform").pvalue)
            inside = (f"{(abs(own - 0.5) < level / 2).mean():.0%}" for level in (0.5, 0.9))
            cells = [model, f"`{name}`", str(given.logs), *inside, f"{p_values[-1]:.2f}"]
            print(f"| {' | '.join(cells)} |", flush=True)
    if min(p_values) < 0.01 / len(p_values):
        sys.exit("The ranks are not uniform.")


if __name__ == "__main__":
    main()
