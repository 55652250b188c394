"""The three experiments of Ramponi et al. (2021), and what each stopping rule costs.

    python benchmarks/transfer.py [--share 0.1]

Each finished run is kept under benchmarks/runs/transfer/, and a second call goes on from there.
Delete that folder to start again. Tables go to standard output, and plots to docs/images/.
"""

import argparse
import json
import warnings
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from tqdm import tqdm

from bayes_irl import envs, transfer

ROOT = Path(__file__).parents[1]
DISCOUNT = 0.9
OPTIMAL = 1e-9  # a smaller loss is rounding
Z_98 = 2.326


def expert_of(problem):
    return envs.optimal_policy(*problem, discount=DISCOUNT)


def curve(problem, target, checkpoints, seed, **options):
    """The loss in the target at each of these sample sizes, along one run."""
    rows = []

    def record(now):
        if now.samples in checkpoints:
            loss = transfer.value_loss(target, now.policy, problem.reward, discount=DISCOUNT)
            assert now.reward in now.feasible
            rows.append({"samples": now.samples, "loss": loss, "degenerate": now.degenerate})

    options |= {"discount": DISCOUNT, "budget": max(checkpoints), "seed": seed}
    transfer.learn(problem.mdp, expert_of(problem), target, callback=record, **options)
    return rows


def gridworld(seed):
    source, sizes = envs.gridworld(0.8), [36 * 4**k for k in range(1, 7)]
    for obstacle in 0, 0.2, 0.5, 0.8:
        target = envs.gridworld(obstacle).mdp
        cloned = transfer.value_loss(target, expert_of(source), source.reward, discount=DISCOUNT)
        for row in curve(source, target, sizes, seed):
            yield row | {"method": f"obstacle {obstacle}", "cloning": cloned}


def chain(seed):
    problem, sizes = envs.chain(), [300, 600, 1200, 1800, 2400, 3000, 4200, 6000]
    for strategy in "uniform", "travel":
        for row in curve(problem, problem.mdp, sizes, seed, strategy=strategy, batch=60):
            yield row | {"method": strategy}


def random_mdps(seed):
    problem, target = envs.random_mdp(9, 4, seed=2 * seed), envs.random_mdp(9, 4, seed=2 * seed + 1)
    for irl in "max-gap", "max-ent", "linear", "random":
        for row in curve(problem, target.mdp, [36 * 8**k for k in range(1, 5)], seed, irl=irl):
            yield row | {"method": irl}


def optimal_q(moves, reward):
    """By plain value iteration, so that the truth owes nothing to the planner."""
    q = reward
    for _ in range(250):
        q = reward + DISCOUNT * moves @ q.max(axis=1)
    return q


def stop(problem, target, seed, strategy, epsilon, prune=True):
    """Samples at the stop, and upper bounds on Definition 5.1's errors under the true model."""
    expert, moves = expert_of(problem), target.transitions
    options = {"discount": DISCOUNT, "strategy": strategy, "epsilon": epsilon, "seed": seed}
    found = transfer.learn(problem.mdp, expert, target, prune=prune, **options)
    true = transfer.FeasibleSet(problem.mdp, expert, discount=DISCOUNT)

    def error(reward, here, there):
        moved, _ = here.carry(reward, there)
        return abs(optimal_q(moves, reward) - optimal_q(moves, moved)).max()

    distance = abs(true.transitions - found.feasible.transitions).sum(axis=2) / 2
    return {
        "method": f"{strategy}, epsilon {epsilon}" + ("" if prune else ", no pruning"),
        "epsilon": epsilon,
        "samples": found.samples,
        "returned reward": error(found.reward, found.feasible, true),
        "true reward": error(problem.reward, true, found.feasible),
        "every reward": optimal_q(moves, DISCOUNT / (1 - DISCOUNT) * distance).max(),
    }


def chain_stops(seed):
    problem = envs.chain()
    for strategy in "uniform", "travel":
        yield from (stop(problem, problem.mdp, seed, strategy, epsilon) for epsilon in (10, 1))


def chain_pruning(seed):
    problem = envs.chain()
    for strategy, prune in ("uniform", True), ("travel", True), ("travel", False):
        yield stop(problem, problem.mdp, seed, strategy, 0.1, prune)


def chain_posterior(seed):
    problem = envs.chain()
    yield stop(problem, problem.mdp, seed, "posterior", 1)


def random_stops(seed):
    problem, target = envs.random_mdp(9, 4, seed=2 * seed), envs.random_mdp(9, 4, seed=2 * seed + 1)
    yield from (stop(problem, target.mdp, seed, name, 1) for name in ("travel", "posterior"))


def collect(experiment, runs):
    folder = ROOT / "benchmarks" / "runs" / "transfer" / experiment.__name__
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for seed in tqdm(range(runs), experiment.__name__, disable=None):
        if not (path := folder / f"{seed}.json").exists():
            (part := path.with_suffix(".part")).write_text(json.dumps(list(experiment(seed))))
            part.replace(path)
        rows += json.loads(path.read_text())
    return pd.DataFrame(rows)


def summarise_curves(runs):
    groups = runs.assign(optimal=runs["loss"] < OPTIMAL).groupby(["method", "samples"], sort=False)
    return groups.mean().assign(margin=Z_98 * groups["loss"].sem())


def summarise_stops(runs):
    errors = runs[["returned reward", "true reward", "every reward"]]
    samples = runs.groupby("method", sort=False)["samples"].agg(["min", "mean", "max"])
    within = errors.le(runs["epsilon"], axis=0).groupby(runs["method"]).mean()
    largest = errors.groupby(runs["method"]).max()
    return samples.round().join(within.add_suffix(" within")).join(largest.add_suffix(" max"))


def plot(summary, name, runs):
    figure = Figure(figsize=(7.2, 3.6), layout="constrained")
    axes = figure.subplots()
    for method, rows in summary.reset_index().groupby("method", sort=False):
        (line,) = axes.plot(rows["samples"], rows["loss"], marker="o", markersize=3, label=method)
        band = (rows["loss"] - rows["margin"]).clip(0), rows["loss"] + rows["margin"]
        axes.fill_between(rows["samples"], *band, color=line.get_color(), alpha=0.2, linewidth=0)
        if "cloning" in rows:
            axes.axhline(rows["cloning"].iloc[0], color=line.get_color(), ls="--", linewidth=1)
    if "cloning" in summary:
        axes.plot([], [], color="grey", ls="--", linewidth=1, label="cloning")
    sizes = summary.index.unique("samples")
    axes.set(xscale="log", xlabel="samples", ylabel="loss in the target")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize=8)
    axes.minorticks_off()
    axes.set_title(
        f"{name.replace('_mdps', ' MDPs')}: mean of {runs} runs, 98% interval", loc="left"
    )
    figure.legend(loc="outside right upper", frameon=False)
    (folder := ROOT / "docs" / "images").mkdir(exist_ok=True)
    figure.savefig(folder / f"transfer_{name}.png", dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--share", type=float, default=1, help="of the runs; below 1, no plots")
    share = parser.parse_args().share
    warnings.filterwarnings("ignore", "Assumption 4.1 fails.*No policy was pruned")
    warnings.filterwarnings("ignore", "The reward is degenerate")  # counted in the tables
    sizes = {
        gridworld: 200,
        chain: 300,
        random_mdps: 200,
        chain_stops: 300,
        chain_pruning: 20,
        chain_posterior: 200,
        random_stops: 30,
    }
    for experiment, count in sizes.items():
        runs = collect(experiment, count := max(round(count * share), 2))
        summary = summarise_curves(runs) if "loss" in runs else summarise_stops(runs)
        print(f"\n{experiment.__name__}, {count} runs\n{summary.round(4).to_string()}")
        if "loss" in runs and share >= 1:
            plot(summary, experiment.__name__, count)


if __name__ == "__main__":
    main()
