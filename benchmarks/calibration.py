"""How often each method's bounds miss the true C, on simulated logs.

    python benchmarks/calibration.py [--logs 100] [--cells lake] [--workers 2 | --dask ADDRESS]

Each batch of logs is saved under benchmarks/runs/calibration, so a run can be resumed.
`--logs 0` prints the tables for what is there.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from urllib.parse import quote

import battery
import numpy as np
import pandas as pd
from tqdm import tqdm

import bayes_irl as birl

RUNS = Path(__file__).parent / "runs" / "calibration"
DELTA, DRAWS, BATCH, ROUNDING = 0.05, 60, 20, 1e-9
THRESHOLDS = (0.25, 0.5, 1, 2, 4)  # times the problem's mean true C


def path_of(name, batch):
    return RUNS / f"{quote(name, safe='')}.{batch}.csv"


def measure(name, batch):
    mdp, _, policy, rewards, options = battery.truth(name)
    return birl.calibrate(
        mdp,
        policy,
        rewards,
        episodes=battery.CELLS[name].expert_episodes,
        repeats=BATCH,
        logs=partial(battery.logs, name),
        delta=DELTA,
        draws=DRAWS,
        seed=batch,
        progress=False,
        **options,
    ).runs.assign(repeat=lambda runs: runs["repeat"] + batch * BATCH)


def run(executor, cells, logs):
    """Measure the batches that are not yet saved, on any `concurrent.futures` executor."""
    jobs = [(name, batch) for name in cells for batch in range(-(-logs // BATCH))]
    futures = {job: executor.submit(measure, *job) for job in jobs if not path_of(*job).exists()}
    RUNS.mkdir(parents=True, exist_ok=True)
    for job, future in tqdm(futures.items(), disable=None):
        draft = RUNS / "draft"
        future.result().to_csv(draft, index=False)
        draft.replace(path_of(*job))


def saved(name):
    """Each method's columns, as frames over (log, reward)."""
    paths = sorted(RUNS.glob(path_of(name, "*").name))
    if not paths:
        return {}
    runs = pd.concat(map(pd.read_csv, paths))
    runs["low"] = runs["lower"] > runs["truth"] + ROUNDING
    runs["high"] = runs["upper"] < runs["truth"] - ROUNDING
    return {
        method: own.drop(columns="method").pivot(index="repeat", columns="reward")
        for method, own in runs.groupby("method")
    }


def mean(frame):
    return float(np.mean(frame.to_numpy(float)))


def width(own):
    """Over the mean true C, which is 0 in a placebo."""
    return mean(own["upper"] - own["lower"]) / (mean(own["truth"]) or np.nan)


def decided(own):
    """The share of right verdicts where the true C is under half or over twice the threshold."""
    truth, lower, upper = (own[key].to_numpy()[..., None] for key in ("truth", "lower", "upper"))
    threshold = np.array(THRESHOLDS) * (truth.mean() or np.nan)
    low, high = truth < threshold / 2, truth > 2 * threshold
    right = low & (upper <= threshold) | high & (lower > threshold)
    return right.sum() / ((low | high).sum() or np.nan)


def figures(found):
    guarded, caty, certified = found["guarded"], found["caty"], found["certified"]
    beyond = np.maximum(caty["lower"] - caty["truth"], caty["truth"] - caty["upper"])
    row = {("misses", "logs"): len(guarded)}
    for method in ("flat", "posterior", "guarded"):
        row["misses", f"{method} lower"] = 100 * mean(found[method]["low"])
        row["misses", f"{method} upper"] = 100 * mean(found[method]["high"])
    row["misses", "worst reward"] = 100 * guarded[["low", "high"]].mean().max()
    row["misses", "mixing check"] = 100 * guarded["mixed"].any(axis=1).mean()
    for method in ("posterior", "guarded"):
        own = found[method]  # p_compatible errs most at a threshold beside the true C
        row["sure and wrong", f"{method} p_compatible"] = 100 * max(
            mean(own[side] < DELTA) for side in ("below", "above")
        )
        row["sure and wrong", f"{method} compare"] = 100 * mean(own["misranked"])
    row["sharpness", "width"] = width(guarded)
    row["sharpness", "decided"] = 100 * decided(guarded)
    for name, own in {"estimate": guarded, "posterior": found["posterior"], "CATY": caty}.items():
        row["sharpness", f"{name}'s error"] = mean(abs(own["estimate"] - own["truth"]))
    row["sharpness", "estimate / CATY"] = (
        row["sharpness", "estimate's error"] / row["sharpness", "CATY's error"]
    )
    row["proofs", "certificate fails"] = 100 * certified[["low", "high"]].any(axis=1).mean()
    row["proofs", "its width"] = width(certified)
    for name, own in {"posterior": guarded, "CATY": certified}.items():
        exceeded = (beyond > own["epsilon"] + ROUNDING).any(axis=1)
        row["proofs", f"ε {name} exceeded"] = 100 * exceeded.mean()
    row["proofs", "ε CATY / ε posterior"] = np.median(certified["epsilon"] / guarded["epsilon"])
    return row


def report():
    rows = {name: figures(found) for name in battery.CELLS if (found := saved(name))}
    table = pd.DataFrame.from_dict(rows, orient="index")
    for part in table.columns.unique(0):
        print(table[part].to_string(float_format="{:.3g}".format), end="\n\n")
    for title, cells in {"all": battery.CELLS, "steady": battery.STEADY}.items():
        medians = table[table.index.isin(cells)].median().drop("misses")
        print(f"Medians over {title} problems:", medians.to_string(), sep="\n", end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--cells", default="", help="only the cells whose name has this text")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--dask", help="a scheduler whose workers can import battery.py")
    options = parser.parse_args()
    if options.dask:
        from distributed import Client

        pool = Client(options.dask).get_executor()
    else:
        pool = ProcessPoolExecutor(options.workers, get_context("spawn"))
    with pool:
        run(pool, [name for name in battery.CELLS if options.cells in name], options.logs)
    report()
