"""Whether the bins check agrees with whole screens at the other bins, on simulated logs.

    python benchmarks/bins.py [--logs 10]

The logs are those of the "drift" cell of continuous.py.
"""

import argparse
from collections import Counter

import pandas as pd
from continuous import REWARDS, read, simulate

import bayes_irl as birl

WIDTHS = [1 / 2, 1 / 4, 1 / 8, 1 / 16]
THRESHOLDS = {"own": 0.65, "dear": 1.0, "middle": 0.4, "low": 2.0}  # each is near the true C


def outcomes(seed):
    """For each check that a screen can be set against: what that screen says, and the check."""
    frame = simulate(300, 6, seed, drift=True)
    rewards = {name: f"({formula})/{THRESHOLDS[name]}" for name, formula in REWARDS.items()}
    options = {"horizon": 6, "threshold": 1, "draws": 200}
    results = {w: birl.screen(read(frame, bins={"x": w}), rewards, **options) for w in WIDTHS}
    for width, result in results.items():
        for check in result.checks.itertuples():
            factor = {"finer bins": 0.5, "coarser bins": 2}.get(check.check, 0)
            if other := results.get(width * factor):
                now, then = (one.table["verdict"][check.reward] for one in (result, other))
                truth = "holds" if now == then else then if then == "undecided" else "reverses"
                yield truth, "passed" if check.passed else "failed"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=10)
    counts = Counter(row for seed in range(parser.parse_args().logs) for row in outcomes(seed))
    print(pd.Series(counts).unstack(fill_value=0).rename_axis("the verdict at the other bins"))
