"""The error of C against episodes for every strategy, the stopping rules, and the linear path.

    python benchmarks/exploration.py [speed curves close stopping start published linear]
                                     [--seeds 20]

Each finished run is kept under benchmarks/runs/exploration/, and a second call goes on from there.
Delete that folder to start again. Tables go to standard output, and the plot to docs/images/.
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from tqdm import tqdm

import bayes_irl as birl
from bayes_irl import envs

ROOT = Path(__file__).parents[1]
BUDGET = 1024
CHECKPOINTS = np.unique(np.round(2 ** np.arange(3, 14.1, 0.5)).astype(int))
PROBLEMS = {
    "RiverSwim": (lambda seed: envs.river_swim(6), 12),
    "double chain": (lambda seed: envs.double_chain(31), 20),
    "FrozenLake": (lambda seed: envs.from_gymnasium(gym.make("FrozenLake-v1")), 30),
    "random": (lambda seed: envs.random_mdp(30, 4, successors=4, seed=seed), 10),
}
METHODS = {
    "posterior": {"strategy": "posterior"},
    "posterior, no rewards": {"strategy": "posterior", "rewards": None},
    "uniform": {"strategy": "uniform", "episodes": CHECKPOINTS[-1]},
    **{
        f"rf-express {x:g}": {"strategy": "rf-express", "bonus_scale": x}
        for x in (1, 1e-4, 1e-5, 1e-6, 1e-8)
    },
    "bpi-ucbvi 1e-06": {"strategy": "bpi-ucbvi", "bonus_scale": 1e-6},
    "rflin 0.001": {"strategy": "rflin", "bonus_scale": 1e-3},
}


def optimal_returns(moves, start, rewards, horizon):
    """By plain backward induction, so that the measure owes nothing to the library."""
    table, values = np.stack(list(rewards.values()), axis=-1), np.zeros((len(start), len(rewards)))
    for _ in range(horizon):
        values = (table + moves @ values).max(axis=1)
    return start @ values


def setting(name, seed):
    """The task's reward, and seven copies with noise of 0.5 to 4 times its mean size."""
    (mdp, reward), horizon = PROBLEMS[name][0](seed), PROBLEMS[name][1]
    noise = np.random.default_rng(seed).uniform(-1, 1, (8, *reward.shape)) * abs(reward).mean()
    sizes = (0, 0.5, 1, 1, 2, 2, 4, 4)
    rewards = {f"r{i}": reward + size * noise[i] for i, size in enumerate(sizes)}
    moves = mdp.transitions
    moves[..., list(mdp.terminal)] = 0
    return mdp, rewards, horizon, optimal_returns(moves, mdp.start, rewards, horizon)


def plug_in(log, keep, rewards):
    """One estimator for every strategy's log: frequencies pooled over stages."""
    states, actions = len(log.states), len(log.actions)
    outcome = np.where(log.terminated, states, log.next_state)
    cell = ((log.state * actions + log.action) * (states + 1) + outcome)[keep]
    counts = np.bincount(cell, minlength=states * actions * (states + 1)) + 1e-9
    moves = counts.reshape(states, actions, -1)
    moves /= moves.sum(axis=-1, keepdims=True)
    starts = np.bincount(log.state[keep & (log.stage == 0)], minlength=states)
    return optimal_returns(moves[..., :-1], starts / starts.sum(), rewards, log.horizon)


def curves(seed, problem, method):
    mdp, rewards, horizon, truth = setting(problem, seed)
    options = {"episodes": BUDGET, "rewards": rewards} | METHODS[method]
    log = birl.explore(mdp, horizon=horizon, seed=seed, progress=False, **options)
    order = log.episode
    if log.strategy == "bpi-ucbvi":  # a smaller budget shortens each of its runs
        run, within = np.divmod(order, BUDGET // len(rewards))
        order = within * len(rewards) + run
    for episodes in CHECKPOINTS[options["episodes"] >= CHECKPOINTS]:
        error = abs(plug_in(log, order < episodes, rewards) - truth).max() / truth[0]
        yield {"episodes": int(episodes), "error": error}


def stopping(seed, problem):
    mdp, rewards, horizon, truth = setting(problem, seed)
    epsilon = 0.4 * truth[0]
    log = birl.explore(
        mdp, horizon=horizon, episodes=50_000, rewards=rewards, epsilon=epsilon, seed=seed
    )
    error = abs(log.estimates - truth).max() / epsilon
    yield {"episodes": len(log.episodes), "by rule": log.stopped == "rule", "error": error}


def random_start(seed):
    """Nothing moves, and only a fifth of the starts earn anything. So J* is 0.4."""
    mdp = birl.MDP(np.eye(2)[:, None].repeat(2, axis=1), [0.8, 0.2])
    options = {"rewards": {"r": "state"}, "epsilon": 0.4, "seed": seed}
    log = birl.explore(mdp, horizon=2, episodes=50_000, **options)
    error = abs(log.estimates["r"] - 0.4) / 0.4
    yield {"episodes": len(log.episodes), "by rule": log.stopped == "rule", "error": error}


def published(seed, strategy):
    mdp, reward = envs.random_mdp(2, 2, seed=seed)
    mdp, rewards = birl.MDP(mdp.transitions, [1, 0]), {"r": reward / reward.max()}
    options = {"strategy": strategy, "rewards": rewards, "epsilon": 2, "seed": seed}
    log = birl.explore(mdp, horizon=2, episodes=10**7, **options)
    error = abs(log.estimates - optimal_returns(mdp.transitions, mdp.start, rewards, 2)).max() / 2
    yield {"episodes": len(log.episodes), "by rule": log.stopped == "rule", "error": error}


class Mixture(gym.Env):
    """A linear MDP. A pair's features weigh 8 blocks of states, and the next state is in one."""

    def __init__(self, states, seed):
        rng = np.random.default_rng(seed)
        self.observation_space, self.action_space = (
            gym.spaces.Discrete(states),
            gym.spaces.Discrete(3),
        )
        self.edges = np.linspace(0, states, 9).astype(int)
        self.by_block, self.wave = 2 * rng.normal(size=(8, 3, 8)), rng.uniform(0, 50, (3, 8))

    def features(self, states, actions):
        block = np.searchsorted(self.edges, states, "right") - 1
        place = states[:, None] / self.edges[-1]
        weights = np.exp(self.by_block[block, actions] + np.sin(place * self.wave[actions]))
        return weights / weights.sum(axis=1, keepdims=True)

    def move(self, states, actions, rng):
        running = self.features(states, actions).cumsum(axis=1)[:, :-1]
        block = (running < rng.random((len(states), 1))).sum(axis=1)
        return rng.integers(self.edges[block], self.edges[block + 1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(self.edges[-1], size=1)
        return self.state[0], {}

    def step(self, action):
        self.state = self.move(self.state, np.array([action]), self.np_random)
        return self.state[0], 0.0, False, False, {}

    def solve(self, weights, horizon):
        """C of each reward, for the expert of the first; and that expert's weights by stage.

        Each block's mean is exact up to 2,000 states, and else is over as many, evenly spaced.
        """
        spans = zip(self.edges, self.edges[1:] - 1, strict=False)
        blocks = [np.linspace(a, b, min(b - a + 1, 2000)).round().astype(int) for a, b in spans]
        tables = [self.table(block) for block in blocks]
        best, followed, plans = np.zeros_like(weights), np.zeros_like(weights), []
        for _ in range(horizon):
            plans.insert(0, (weights + best)[:, 0])
            played = [t[np.arange(len(t)), (t @ plans[0]).argmax(axis=1)] for t in tables]
            followed = np.array([(phi @ (weights + followed)).mean(axis=0) for phi in played])
            best = np.array([(t @ (weights + best)).max(axis=1).mean(axis=0) for t in tables])
        return np.diff(self.edges) @ (best - followed) / self.edges[-1], plans

    def table(self, states):
        return np.stack([self.features(states, np.full(len(states), a)) for a in range(3)], axis=1)


def linear(seed, states):
    env, rng, horizon = Mixture(states, seed), np.random.default_rng(seed), 4
    weights = rng.random((8, 1)) + rng.uniform(-1, 1, (8, 4)) * [0, 0.25, 0.5, 1]
    truth, plans = env.solve(weights, horizon)
    visited, played = [rng.integers(states, size=500)], []
    for plan in plans:
        played.append((env.table(visited[-1]) @ plan).argmax(axis=1))
        visited.append(env.move(visited[-1], played[-1], rng))
    expert = list(zip(np.transpose(visited), np.transpose(played), strict=True))
    rewards = {f"r{i}": column for i, column in enumerate(weights.T)}
    shared, began = (
        {"features": env.features, "horizon": horizon, "seed": seed},
        time.process_time(),
    )
    behavior = birl.exploration.explore_linear(env, episodes=500, progress=False, **shared)
    table = birl.exploration.screen_linear(
        expert, rewards, behavior=behavior, threshold=0.1, draws=200, **shared
    ).table
    yield {
        "seconds": time.process_time() - began,
        "error": abs(table["caty_best"] - truth).max(),
        "estimate's error": abs(table["estimate"] - truth).max(),
        "width": (table["upper"] - table["lower"]).mean(),
        "lower missed": (table["lower"] > truth + 1e-9).tolist(),
        "upper missed": (table["upper"] < truth - 1e-9).tolist(),
    }


def runs(experiment, seeds, cases):
    """Every row of the experiment, from the disk where it has been run before."""
    rows = []
    for seed, case in tqdm([(s, c) for s in range(seeds) for c in cases], disable=None):
        name = " ".join(map(str, [experiment.__name__, *case.values(), seed]))
        path = ROOT / "benchmarks" / "runs" / "exploration" / f"{name}.json"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(list(experiment(seed, **case))))
        rows += [row | case for row in json.loads(path.read_text())]
    return pd.DataFrame(rows)


def margin(values):
    """Half of the mean's 95% interval."""
    return stats.t.ppf(0.975, len(values) - 1) * values.sem()


def episodes_needed(mean, target):
    """Where the mean error last falls below the target, interpolated on logarithmic axes."""
    above = np.flatnonzero(mean > target)
    if not len(above):
        return f"< {mean.index[0]}"
    if above[-1] == len(mean) - 1:
        return f"> {mean.index[-1]:,}"
    pair = mean.iloc[above[-1] : above[-1] + 2][::-1]
    return f"{np.exp(np.interp(np.log(target), np.log(pair), np.log(pair.index))):,.0f}"


def summarise(seeds, problems, methods):
    found = runs(curves, seeds, [{"problem": p, "method": m} for p in problems for m in methods])
    grouped = found.groupby(["problem", "method", "episodes"], sort=False)["error"]
    summary = grouped.agg(mean="mean", margin=margin)
    by_curve = summary["mean"].groupby(["problem", "method"], sort=False)
    for target in 0.2, 0.1, 0.05:
        needed = by_curve.agg(lambda c, x=target: episodes_needed(c.droplevel([0, 1]), x))
        print(f"\nEpisodes until the mean error stays below {target:.0%} of J*")
        print(needed.unstack("problem", sort=False).to_string())
    print(f"\nError after {BUDGET} episodes\n{summary.xs(BUDGET, level='episodes').round(3)}")
    return summary


def report_close(seeds):
    """The closest race, with four times the seeds."""
    rivals = [f"rf-express {scale:g}" for scale in (1e-5, 1e-6, 1e-8)]
    summarise(4 * seeds, ["double chain"], ["posterior", *rivals])


def plot(summary):
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    for axes, problem in zip(figure.subplots(2, 2, sharex=True).flat, PROBLEMS, strict=True):
        scaled = [method for method in METHODS if method.startswith("rf-express")][1:]
        errors = {m: np.log(summary.loc[(problem, m), "mean"]).mean() for m in scaled}
        best = min(errors, key=errors.get)
        for method in (m for m in METHODS if m == best or m not in scaled):
            curve = summary.xs((problem, method))
            label = "rf-express, best scale" if method == best else method
            (line,) = axes.loglog(curve["mean"], label=label)
            ends = curve["mean"] - curve["margin"], curve["mean"] + curve["margin"]
            axes.fill_between(curve.index, *ends, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set_title(problem)
    figure.supxlabel("episodes")
    figure.supylabel("largest error of C over 8 rewards, as a share of J*")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(ROOT / "docs" / "images" / "exploration.png", dpi=90)


def report_stops(found, by):
    found = found.assign(within=found["error"] <= 1, within_half=found["error"] <= 0.5)
    columns = {"by rule": "sum", "within": "sum", "within_half": "sum", "error": "max"}
    print(found.groupby(by, sort=False).agg({"episodes": "median"} | columns).round(3).to_string())


def report_linear(seeds):
    birl.exploration.screen_linear  # noqa: B018 - imports are not timed
    found = runs(linear, seeds, [{"states": n} for n in (100, 10_000, 1_000_000)])
    columns = {"error": ["mean", margin], "estimate's error": "mean", "width": "mean"}
    print(found.groupby("states").agg(columns | {"seconds": "median"}).round(4).to_string())
    for end in "lower missed", "upper missed":
        print(f"{end}, for each reward, of {len(found)}:", np.sum(found[end].tolist(), axis=0))


def report_speed(_):
    mdp = envs.random_mdp(10, 2).mdp
    for label, episodes, batch in [
        ("with compiling", 100_000, None),
        ("default batches", 100_000, None),
        ("default batches", 5_000, None),
        ("batch=1", 5_000, 1),
    ]:
        began = time.process_time()
        birl.explore(mdp, horizon=10, episodes=episodes, strategy="rf-express", batch=batch)
        rate = episodes / (time.process_time() - began)
        print(f"{episodes:,} episodes, {label}: {rate:,.0f} a second of CPU time")


REPORTS = {
    "speed": report_speed,
    "curves": lambda n: plot(summarise(n, PROBLEMS, METHODS)),
    "close": report_close,
    "stopping": lambda n: report_stops(
        runs(stopping, n, [{"problem": p} for p in PROBLEMS]), "problem"
    ),
    "start": lambda n: report_stops(runs(random_start, 5 * n, [{}]).assign(problem=""), "problem"),
    "published": lambda n: report_stops(
        runs(published, n // 4, [{"strategy": s} for s in ("rf-express", "bpi-ucbvi")]), "strategy"
    ),
    "linear": report_linear,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(REPORTS), help=", ".join(REPORTS))
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    for part in arguments.parts:
        print(f"\n# {part}")
        REPORTS[part](arguments.seeds)
