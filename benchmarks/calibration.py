"""How often each method's bounds miss the true C, on simulated logs.

    python benchmarks/calibration.py [--logs 100] [--cells lake] [--workers 2 | --dask ADDRESS]

Each log's figures are appended to benchmarks/runs/calibration.jsonl, so a run can be resumed.
`--logs 0` prints the tables for what is there.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import battery
import numpy as np
import pandas as pd
from bayes_irl.screening.analysis import Analysis
from tqdm import tqdm

import bayes_irl as birl
from bayes_irl.mdp.planner import BEST, OPTIMAL, WORST, Strategy, plan
from bayes_irl.posterior.model import fit_model
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import epsilons, make_table
from bayes_irl.rewards.factored import Support
from bayes_irl.rewards.problem import pose
from bayes_irl.screening.inputs import check_inputs

RUNS = Path(__file__).parent / "runs" / "calibration.jsonl"
DELTA, DRAWS, TEXTBOOK_DRAWS = 0.05, 60, 19
METHODS = ("Dirichlet(1)", "posterior", "CATY", "guarded", "certified")
ROUNDING = 1e-9


def analyse(name, expert, behavior, seed):
    truth = battery.truth(name)
    settings = Settings(threshold=0, delta=DELTA, draws=DRAWS, seed=seed, **truth.length)
    return Analysis(check_inputs(expert, truth.rewards, settings, behavior=behavior))


def textbook(analysis, seed):
    """Draws of C with concentration 1 on every transition and decision."""
    task, model = analysis.problem.task, birl.DirichletModel(1, 1, policy_by_stage=False)
    fitted = fit_model(model, analysis.inputs.evidence, horizon=task.horizon, draws=1, seed=seed)
    for index in range(TEXTBOOK_DRAWS):
        world = fitted.draw(seed, index)
        optimal = plan(task, world.kernel)[0]
        yield world.start @ (optimal - plan(task, world.kernel, Strategy(policy=world.policy))[0])


def caty_error(name, analysis):
    """CATY's largest error against the true best and worst, given the log's coverage."""
    truth, evidence = battery.truth(name), analysis.inputs.evidence
    real, logged, kernel = truth.mdp._space, evidence.space, truth.mdp._kernel
    space = replace(real, goes_on=real.goes_on | logged.goes_on)
    possible = np.append(logged.goes_on, np.isin(real.endings, logged.endings))
    support = Support(possible[None], np.zeros(space.shape, int))
    task = pose(truth.rewards, space, evidence.legal, support, **truth.length).task
    policy = truth.policy if truth.policy.ndim == 3 else truth.policy[None]
    expert = truth.mdp.start @ plan(task, kernel, Strategy(policy=policy))[0]
    uncovered = analysis.empirical.uncovered
    cases = [
        np.maximum(
            truth.mdp.start @ plan(task, kernel, OPTIMAL.sending(uncovered, to))[0] - expert, 0
        )
        for to in (WORST, BEST)
    ]
    return float(abs(np.array(cases) - analysis.uncertified.caty).max())


def measure(name, seed):
    analysis = analyse(name, *battery.logs(name, seed), seed)
    found, settings = analysis.certified(DELTA), analysis.settings
    table = make_table(
        analysis.problem.names, found, settings, unit=analysis.unit, trivial=analysis.trivial
    )
    ends = DELTA, 1 - DELTA
    bounds = {
        "Dirichlet(1)": np.quantile(list(textbook(analysis, seed)), ends, axis=0, method="weibull"),
        "posterior": np.quantile(found.drawn, ends, axis=0, method="weibull"),
        "CATY": table[["caty_best", "caty_worst"]].T,
        "guarded": table[["lower", "upper"]].T,
        "certified": table[["certified_lower", "certified_upper"]].T,
    }
    return {
        "cell": name,
        "seed": seed,
        "truth": battery.truth(name).noncompatibility.tolist(),
        "epsilons": epsilons(found, settings),
        "error": caty_error(name, analysis),
    } | {method: np.array(bounds[method]).tolist() for method in METHODS}


def misses(runs, method):
    """Whether the (lower, upper) end missed, over (log, end, reward), and the relative width."""
    truth = np.array(runs["truth"].tolist())
    lower, upper = np.array(runs[method].tolist()).swapaxes(0, 1)
    missed = np.stack([lower > truth + ROUNDING, upper < truth - ROUNDING], axis=1)
    return missed, (upper - lower).mean() / truth.mean()


def markdown(rows):
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"


def report(runs):
    pooled, by_reward, pac = [], [], []
    for name, cell in battery.CELLS.items():
        if (own := runs[runs["cell"] == name]).empty:
            continue
        row = {"problem": name + " (held out)" * cell.held_out}
        pooled.append(row | {"logs": len(own)})
        for method in METHODS:
            missed, width = misses(own, method)
            pooled[-1][method] = "{:.1f} / {:.1f}".format(*100 * missed.mean(axis=(0, 2)))
            if method == "posterior":
                plain = width
            if method == "guarded":
                rates = (" ".join(f"{100 * x:.0f}" for x in end) for end in missed.mean(axis=0))
                by_reward.append(row | dict(zip(("lower", "upper"), rates, strict=True)))
                by_reward[-1]["width"] = f"{width:.2f}"
                by_reward[-1]["plain posterior's"] = f"{plain:.2f}"
        posterior, caty = np.array(own["epsilons"].tolist()).T
        pac.append(
            row
            | {
                "certificate holds": f"{1 - missed.any(axis=(1, 2)).mean():.0%}",
                "its width": f"{width:.1f}",
                "ε posterior exceeded": f"{(own['error'] > posterior + ROUNDING).mean():.0%}",
                "ε CATY exceeded": f"{(own['error'] > caty + ROUNDING).mean():.0%}",
                "ε CATY / ε posterior": f"{np.median(caty / posterior):.1f}",
            }
        )
    print(*map(markdown, (pooled, by_reward, pac)), sep="\n")
    posterior, caty = np.array(runs["epsilons"].tolist()).T
    exceeded, ratio = (runs["error"] > posterior + ROUNDING).mean(), np.median(caty / posterior)
    print(
        f"Over {len(runs)} logs: ε posterior exceeded in {exceeded:.1%}; median ratio {ratio:.1f}"
    )


def saved():
    return [json.loads(line) for line in RUNS.read_text().splitlines()] if RUNS.exists() else []


def run(executor, cells, logs):
    """Measure the logs that are not yet saved, on any `concurrent.futures` executor."""
    done = {(row["cell"], row["seed"]) for row in saved()}
    jobs = [(name, seed) for seed in range(logs) for name in cells if (name, seed) not in done]
    futures = [executor.submit(measure, *job) for job in jobs]
    RUNS.parent.mkdir(exist_ok=True)
    for future in tqdm(as_completed(futures), total=len(jobs), disable=None):
        with RUNS.open("a") as file:
            print(json.dumps(future.result()), file=file)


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
    report(pd.DataFrame(saved()))
