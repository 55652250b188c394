"""How often infer's and what_if's intervals miss, on simulated logs with exact counterfactuals.

    python benchmarks/inference_coverage.py [GROUP or ROW ...] [--logs 100] [--draws 100]

The groups are family, beyond, learned and parameters. A row is a cell of tests/experts.py, such as
engine/types. The what-if halves one parameter. An entry is the percentage of logs in which the
lower / the upper end missed, for the quantity on which that end missed most.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import experts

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
        *(f"prize/logit/learned/{gap}" for gap in (1, 0.4, 0.2, 0.1)),
    ],
    "parameters": ["machine/logit/few/20", "machine/logit/few/5", "machine/logit/few/4"],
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
    cells = rates("default"), f"{wide:.0%}", f"{none:.0f}", rates("model"), f"{narrow:.0%}"
    print(f"| {label} | {' | '.join(cells)} | {parameters} |", flush=True)
    print(f"{label}: {time.process_time() - start:.0f} CPU seconds", file=sys.stderr)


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
        row(label, range(given.first, given.first + given.logs), given.draws)
