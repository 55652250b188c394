"""How often infer's and what_if's intervals miss, on simulated logs with exact counterfactuals.

    python benchmarks/inference_coverage.py [GROUP or ROW ...] [--logs 100] [--draws 100]

The groups are family, beyond, learned, parameters and covariates. A row is a cell of
tests/experts.py, such as engine/types. The what-if halves one parameter. An entry is the percentage
of logs in which the lower / the upper end missed, for the quantity on which that end missed most.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path += [str(Path(__file__).parents[1] / "tests" / folder) for folder in ("", "choice")]
import experts
import test_dynamic as priced

import bayes_irl as birl

WITHIN = ("logit", "types", "continuous", "slips", "probit", "all")
OUTSIDE = ("student", "hard-slips", "shape", "serial", "myopic")
FIRST = ("engine", "machine", "search")
GROUPS = {
    "family": [
        *(f"{world}/{kind}" for world in FIRST for kind in WITHIN),
        *("machine/three", "repairs/logit", "repairs/types", "curved/logit", "curved/types"),
        "fleet/types",
    ],
    "beyond": [f"{world}/{kind}" for world in FIRST for kind in OUTSIDE],
    "learned": [
        *("machine/logit/learned", "engine/types/learned"),
        *(f"prize/logit/learned/{gap}" for gap in (1, 0.4)),
    ],
    "parameters": ["machine/logit/few/20", "machine/logit/few/5", "machine/logit/few/4"],
    "covariates": ["price/steady", "price/fresh"],
}


def misses(lower, upper, truth):
    return np.array([lower > truth, upper < truth])


def one_log(cell, seed, name, change, options, episodes):
    """The misses of the parameters and of both what-ifs, the widths, and whether it answered."""
    found, truth = cell.inferred(cell.log(seed, episodes), seed=seed, **options), cell.world.truth
    figures = {"parameters": misses(*found.table[["lower", "upper"]].T.values, [*truth.values()])}
    for label, assume in (("default", None), ("model", "model")):
        lower, upper = cell.halved(found, name, assume=assume)[
            ["change_lower", "change_upper"]
        ].T.values
        figures[label] = misses(lower, upper, change)
        figures[f"{label} width"] = (upper - lower) / abs(change)
    return figures


def row(label, seeds, draws):
    world, kind, *how = label.split("/")
    cell, name, options, episodes = experts.cell(f"{world}/{kind}"), "rc", {"draws": draws}, None
    if how[:1] == ["learned"]:
        options["model"] = None
    if world == "prize":
        cell, name = replace(cell, world=experts.prize(float(how[1]))), "theta"
    if how[:1] == ["few"]:
        episodes = int(how[1])
    change = cell.change(**{name: 0.5})
    start, logs, refused = time.process_time(), [], 0
    for seed in seeds:
        try:
            logs.append(one_log(cell, seed, name, change, options, episodes))
        except birl.InputError:
            refused += 1
    found = {key: np.array([log[key] for log in logs]) for key in logs[0]}

    def rates(key):
        return "{:.0f} / {:.0f}".format(*100 * found[key].mean(axis=0).max(axis=1))

    wide, narrow = (np.median(found[f"{key} width"][:, 0]) for key in ("default", "model"))
    none = 100 * (np.isinf(found["default width"][:, 0]).sum() + refused) / len(seeds)
    parameters = rates("parameters") if kind == "logit" else ""
    cells = rates("default"), f"{wide:.1%}", f"{none:.0f}", rates("model"), f"{narrow:.1%}"
    print(f"| {label} | {' | '.join(cells)} | {parameters} |", flush=True)
    print(f"{label}: {time.process_time() - start:.0f} CPU seconds", file=sys.stderr)


def row_with_a_price(label, seeds, draws):
    """The owner of a machine sees its price, and the what-if raises that by 0.4."""
    fresh, found = label.endswith("fresh"), []
    weights = np.full(3, 1 / 3) if fresh else None
    before, after = (priced.policies(0.5, 3, priced.PRICES + rise, weights) for rise in (0, 0.4))

    def levels(rng, episodes):
        drawn = rng.integers(3, size=(episodes, priced.STEPS if fresh else 1))
        return np.broadcast_to(drawn, (episodes, priced.STEPS))

    many = levels(np.random.default_rng(0), 100_000)
    old, new = (priced.followed(many, x, np.zeros(len(many), int)).mean() for x in (before, after))
    for seed in seeds:
        frame = priced.simulated(levels(np.random.default_rng([seed, 1]), 60), before, seed)
        fit = priced.inferred(priced.as_log(frame), priced.REWARD, draws=draws, seed=seed)
        answer = fit.what_if(
            priced.NEW, columns={"price": "price + 0.4"}, over="log", assume="model"
        )
        ends = np.vstack(
            [fit.table[["lower", "upper"]], answer.table[["change_lower", "change_upper"]]]
        )
        found.append(misses(*ends.T, [0.5, 3, new - old]))
    rates = 100 * np.mean(found, axis=0)
    change, parameters = ("{:.0f} / {:.0f}".format(*x) for x in (rates[:, 2], rates[:, :2].max(1)))
    print(f"| {label} | | | | {change} | | {parameters} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", default=list(GROUPS))
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first log's seed")
    given = parser.parse_args()
    print("| cell | default | its width | no interval | as written | its width | parameters |")
    print("|---|---|---|---|---|---|---|")
    for label in (own for name in given.rows for own in GROUPS.get(name, [name])):
        report = row_with_a_price if label.startswith("price") else row
        report(label, range(given.first, given.first + given.logs), given.draws)
