"""The three experiments of Ramponi et al. (2021), and what each stopping rule costs.

    python benchmarks/transfer.py [--share 0.1] [experiment ...]

Each finished run is kept under benchmarks/runs/transfer/, and a second call goes on from there.
Delete that folder to start again. Tables go to standard output, and plots to docs/images/.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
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


def errors(found, problem, target):
    """Both bounds, and upper bounds on Definition 5.1's errors under the true model."""
    expert, moves = expert_of(problem), target.transitions
    true = transfer.FeasibleSet(problem.mdp, expert, discount=DISCOUNT)

    def error(reward, here, there):
        moved, _ = here.carry(reward, there)
        return abs(optimal_q(moves, reward) - optimal_q(moves, moved)).max()

    distance = abs(true.transitions - found.feasible.transitions).sum(axis=2) / 2
    misjudged = (found.cloned_policy > 0) != (expert > 0)
    every = optimal_q(moves, (DISCOUNT * distance + misjudged) / (1 - DISCOUNT)).max()
    return {
        "samples": found.samples,
        "posterior": found.epsilon_posterior,
        "frequentist": found.epsilon_frequentist,
        "every reward": every,
        "returned reward": error(found.reward, found.feasible, true),
        "true reward": error(problem.reward, true, found.feasible),
    }


def problems(seed):
    """Sources and targets. The random ones are new in each run."""
    yield "chain", envs.chain(), envs.chain().mdp
    yield "gridworld", envs.gridworld(0.8), envs.gridworld(0).mdp
    yield (
        "random",
        envs.random_mdp(9, 4, seed=2 * seed),
        envs.random_mdp(9, 4, seed=2 * seed + 1).mdp,
    )


def stop(name, problem, target, seed, strategy, epsilon=1, prune=True):
    options = {"discount": DISCOUNT, "strategy": strategy, "epsilon": epsilon, "seed": seed}
    found = transfer.learn(problem.mdp, expert_of(problem), target, prune=prune, **options)
    method = f"{name}: {strategy} to {epsilon}" + ("" if prune else ", no pruning")
    return {"method": method} | errors(found, problem, target)


def coverage_simulator(seed):
    for case in problems(seed):
        yield stop(*case, seed, "posterior")


def coverage_log(seed):
    """An expert who acts at random in a fifth of its decisions, and a perfect one with help."""
    for name, problem, target in problems(seed):
        expert, simulate = expert_of(problem), problem.mdp.simulate
        uniform = np.full(expert.shape, 1 / expert.shape[1])
        noisy = 0.8 * expert + 0.2 * uniform
        for kind, policy, episodes, helped in [
            ("noisy, 20 episodes", noisy, 20, False),
            ("noisy, 10,000 episodes", noisy, 10_000, False),
            ("perfect, 200 episodes, with behavior", expert, 200, True),
        ]:
            log = simulate(policy, episodes=episodes, horizon=10, seed=2 * seed)
            behavior = None
            if helped:
                behavior = simulate(uniform, episodes=10_000, horizon=10, seed=2 * seed + 1)
            found = transfer.from_log(log, target, discount=DISCOUNT, behavior=behavior, seed=seed)
            yield {"method": f"{name}: {kind}"} | errors(found, problem, target)


def savings(seed):
    for case in problems(seed):
        yield from (stop(*case, seed, strategy) for strategy in ("uniform", "travel"))
    chain = next(problems(seed))
    for strategy, prune in ("uniform", True), ("travel", True), ("travel", False):
        yield stop(*chain, seed, strategy, 0.1, prune)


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
    """Medians, and the share of runs in which each bound covers all three errors."""
    error = runs[["every reward", "returned reward", "true reward"]].max(axis=1)
    held = runs[["posterior", "frequentist"]].ge(error - OPTIMAL, axis=0).add_suffix(" held")
    return runs.groupby("method", sort=False).median().join(held.groupby(runs["method"]).mean())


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
    parser.add_argument("experiments", nargs="*", help="by default, all")
    arguments = parser.parse_args()
    share = arguments.share
    warnings.filterwarnings("ignore", "The reward is degenerate")  # counted in the tables
    sizes = {
        gridworld: 200,
        chain: 300,
        random_mdps: 200,
        savings: 10,
        coverage_simulator: 200,
        coverage_log: 200,
    }
    for experiment, count in sizes.items():
        if arguments.experiments and experiment.__name__ not in arguments.experiments:
            continue
        runs = collect(experiment, count := max(round(count * share), 2))
        summary = summarise_curves(runs) if "loss" in runs else summarise_stops(runs)
        print(f"\n{experiment.__name__}, {count} runs\n{summary.round(4).to_string()}")
        if "loss" in runs and share >= 1:
            plot(summary, experiment.__name__, count)


if __name__ == "__main__":
    main()
