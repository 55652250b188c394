"""How often `screen_linear`'s intervals miss, on simulated logs with a continuous state.

    python benchmarks/continuous.py [--logs 100] [--first 1000] [cell ...]

A level x on [0, 1] is pushed up or down. In most cells its next value comes from one of five
bumps, with probabilities that are cubic in x, so the features are exact. In the "drift" cells it
moves by a fixed step plus noise. In the "wear" cell it creeps up, or else goes back to near 0.
There the same features are only an approximation. In "gain" the size of the drift's step is a
second column, which the features leave out. In "placebo" the actions do not move the level.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import stats

import bayes_irl as birl

FEATURES = ["x", "x**2", "x**3"]
REWARDS = {
    "own": "x - 0.1*(move == 'up')",
    "dear": "x - 0.6*(move == 'up')",
    "middle": "-abs(x - 0.5)",
    "low": "-x",
}
X = (np.arange(400) + 0.5) / 400
UP = np.arange(2)[:, None]
TABLES = np.array([X - 0.1 * UP, X - 0.6 * UP, -abs(X - 0.5) + 0 * UP, -X + 0 * UP])
WHOLE, WINDOWS = {"horizon": 6}, {"discount": 0.9}
CELLS = {  # episodes, decisions in each, the simulation's options, and the screen's length
    "30 episodes": (30, 6, {}, WHOLE),
    "300 episodes": (300, 6, {}, WHOLE),
    "1,000 episodes": (1000, 6, {}, WHOLE),
    "mixed, 20 episodes": (20, 6, {"careless": 0.3}, WHOLE),
    "mixed, 200 episodes": (200, 6, {"careless": 0.3}, WHOLE),
    "mixed, 25 people": (500, 6, {"careless": 0.3, "people": 25}, WHOLE),
    "a rare action": (300, 6, {"slips": 0.02}, WHOLE),
    "discount 0.9, windows": (200, 5, {}, WINDOWS),
    "discount 0.9, endings": (300, 4, {"ends": 0.2}, WINDOWS),
    "discount 0.99, 3 episodes": (3, 500, {}, {"discount": 0.99}),
    "placebo": (300, 6, {"placebo": True}, WHOLE),
    "drift": (300, 6, {"drift": True}, WHOLE),
    "drift, discount 0.9": (200, 10, {"drift": True}, WINDOWS),
    "wear, discount 0.95": (40, 50, {"wear": True, "slips": 0.1}, {"discount": 0.95}),
    "wear, 200 episodes": (200, 50, {"wear": True, "slips": 0.1}, {"discount": 0.95}),
    "gain": (320, 6, {"drift": True, "gains": np.linspace(0, 2, 8)}, WHOLE),
}


def dynamics(drift=False, wear=False, placebo=False, ends=0.0, gain=1.0):
    """Over (action, cell of x, next cell). What a row lacks of 1 is the probability of ending."""
    if drift:
        moves = stats.norm.pdf(X, (X + gain * np.array([[-0.15], [0.15]]))[..., None], 0.1)
    elif wear:
        moves = stats.norm.pdf(X, (UP * X + 0.05)[..., None], 0.02)
    else:
        bumps = stats.binom.pmf(np.arange(4), 3, X[:, None]) @ np.eye(4, 5, k=0)
        moves = np.array([bumps, np.roll(bumps, int(not placebo), axis=1)])
        moves = moves.repeat(len(X) // 5, axis=-1)
    return moves / moves.sum(axis=-1, keepdims=True) * (1 - ends * X * UP)[..., None]


def simulate(episodes, length, seed, slips=0.15, careless=0.0, people=None, gains=None, **options):
    """The expert pushes up, but for slips. A share of the people are careless, and toss a coin."""
    if gains is not None:
        each, parts = episodes // len(gains), []
        for number, gain in enumerate(gains):
            part = simulate(each, length, [seed, number], slips, gain=gain, **options)
            part[["episode", "person"]] += number * each
            parts.append(part.assign(gain=gain))
        return pd.concat(parts, ignore_index=True)
    rng, edges = np.random.default_rng(seed), dynamics(**options).cumsum(axis=-1)
    episode = np.arange(episodes)
    person = episode % (people or episodes)
    up = np.where(rng.random(episodes) < careless, 0.5, 1 - slips)[person]
    cell, steps = rng.integers(len(X) // 2, size=episodes), []
    for step in range(length):
        action = (rng.random(len(episode)) < up[episode]).astype(int)
        following = (edges[action, cell] < rng.random((len(episode), 1)) * (1 - 1e-12)).sum(axis=1)
        done = following == len(X)
        columns = {"episode": episode, "person": person[episode], "step": step, "x": X[cell]}
        steps.append(
            pd.DataFrame(columns | {"move": np.array(["down", "up"])[action], "done": done})
        )
        episode, cell = episode[~done], following[~done]
    frame = pd.concat(steps, ignore_index=True)
    return frame.assign(x=frame["x"] + rng.uniform(-1, 1, len(frame)) * X[0])


def read(frame, **options):
    state = ["x", "gain"] if "gain" in frame else "x"
    return birl.read_log(
        frame, state=state, action="move", step="step", terminated="done", **options
    )


def true_shortfalls(
    horizon=None,
    discount=1.0,
    slips=0.15,
    careless=0.0,
    people=None,
    tables=TABLES,
    gains=None,
    **options,
):
    """By backward induction over 400 cells, for each of `REWARDS`."""
    if gains is not None:
        each = [true_shortfalls(horizon, discount, slips, gain=gain, **options) for gain in gains]
        return np.mean(each, axis=0)
    moves = dynamics(**options)

    def start_value(choose):
        values = np.zeros((len(tables), len(X)))
        for _ in range(horizon or int(12 / (1 - discount))):
            values = choose(tables + discount * (moves @ values.T).transpose(2, 0, 1))
        return values[:, : len(X) // 2].mean(axis=1)

    steady = start_value(lambda q: slips * q[:, 0] + (1 - slips) * q[:, 1])
    random = start_value(lambda q: q.mean(axis=1))
    return start_value(lambda q: q.max(axis=1)) - (1 - careless) * steady - careless * random


def run(cell, seeds):
    episodes, decisions, options, length = CELLS[cell]
    truth, rows, began = true_shortfalls(**length, **options), [], time.process_time()
    for seed in seeds:
        log = read(simulate(episodes, decisions, seed, **options), cluster="person")
        result = birl.exploration.screen_linear(
            log, REWARDS, features=FEATURES, threshold=0.5, draws=400, seed=seed, **length
        )
        table, fit = result.table, result.checks.query("check in ('features', 'linear model')")
        found = {
            "lower misses": table["lower"] > truth + 1e-9,
            "upper misses": table["upper"] < truth - 1e-9,
            "decided": table["verdict"] != "undecided",
            "width": table["upper"] - table["lower"],
            "estimate's error": abs(table["estimate"] - truth),
            "CATY's error": abs(table["caty_best"] - truth),
            "beyond": np.maximum(table["lower"] - truth, truth - table["upper"]),
            "flagged": ~fit.groupby("reward")["passed"].all(),
        }
        rows.append(pd.DataFrame(found))
    found = pd.concat(rows)
    misses = 100 * found[["lower misses", "upper misses"]].groupby(level=0).mean()
    return misses.mean().to_dict() | {
        "worst reward": misses.max().max(),
        "furthest miss": max(found["beyond"].max(), 0),
        **(100 * found[["flagged", "decided"]].mean()),
        "median width": found["width"].median(),
        **found[["estimate's error", "CATY's error"]].mean(),
        "mean C": truth.mean(),
        "seconds": (time.process_time() - began) / len(seeds),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", default=list(CELLS))
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--first", type=int, default=1000, help="the first log's seed")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.logs)
    found = {cell: run(cell, seeds) for cell in arguments.cells}
    print("Misses, flags and decided verdicts are percentages. The rest is in the rewards' units.")
    print(pd.DataFrame(found).T.round(3).to_string())
