"""`infer` beside econirl's nested fixed point estimator, on Rust's buses, and on the ICU model.

    pip install econirl icu-sepsis
    python benchmarks/inference_speed.py [buses --bus-log FILE] [icu]

Each is run in a fresh process with no compile cache, and then again. Times are CPU seconds.
"""

import argparse
import os
import time

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax
from speed import apart, icu_model, peak_gigabytes

import bayes_irl as birl

COST = "-theta*state/1000*(decision == 0) - rc*(decision == 1)"


def rusts_transitions():
    transitions, level = np.zeros((90, 2, 90)), np.arange(90)
    for step, count in enumerate((1682, 2555, 55)):
        transitions[level, 0, np.minimum(level + step, 89)] += count / 4292
        transitions[:, 1, step] += count / 4292
    return transitions


def theirs(frame):
    from econirl.datasets import rust_bus_reward_spec
    from econirl.estimators import NFXP

    found = NFXP(n_states=90, discount=0.9999, utility=rust_bus_reward_spec(90)).fit(
        frame,
        state="state",
        action="decision",
        id="Bus_ID",
        transitions=rusts_transitions().swapaxes(0, 1),
    )
    return f"RC {found.params_['replacement_cost']:.3f}"


def ours(frame, draws, known=True):
    log = birl.read_log(frame, episode="Bus_ID", step="period", action="decision", terminated=False)
    model = birl.MDP(rusts_transitions(), np.arange(90) == 0) if known else None
    options = {"parameters": ["theta", "rc"], "discount": 0.9999, "progress": False}
    found = birl.infer(log, COST, model=model, draws=draws, **options)
    sizes = found.checks.query("check == 'effective sample size'")["value"]
    return ", ".join([f"RC {found.table.loc['rc', 'mle']:.3f}", *(f"ESS {n:.0f}" for n in sizes)])


def twice(function, *arguments):
    seconds = []
    for _ in range(2):
        start, said = time.process_time(), function(*arguments)
        seconds.append(time.process_time() - start)
    return f"{said}; {seconds[0]:.1f} s cold, {seconds[1]:.1f} s warm"


def buses(path):
    frame = pd.read_csv(path).query("group == 4")
    print("econirl's maximum:", apart(twice, theirs, frame), flush=True)
    print("our maximum:", apart(twice, ours, frame, 0), flush=True)
    print("our posterior:", apart(twice, ours, frame, 1000), flush=True)
    print("our posterior, with learned dynamics:", apart(twice, ours, frame, 1000, False))


def icu():
    """A simulated logit clinician with eight weights. The dynamics are learned from the log."""
    ward, _ = icu_model()
    columns = {"action": np.arange(25), "state": np.arange(716)[:, None]}
    features = [
        "action // 5",
        "action % 5",
        "(action // 5)**2",
        "(action % 5)**2",
        "(action // 5)*(action % 5)",
        "(action == 0)",
        "(action // 5)*state/700",
    ]
    truth, transitions = np.array([0.3, -0.4, -0.1, 0.05, 0.05, 1, -0.2, 10]), ward.transitions
    reward = sum(w * eval(f, dict(columns)) for w, f in zip(truth, features, strict=False))
    reward = reward + truth[-1] * transitions[..., 714] - 3.5
    values, stages = np.zeros(716), []
    for _ in range(20):
        stages.insert(0, reward + transitions @ values)
        values = np.pad(logsumexp(stages[0], axis=1)[:713], (0, 3))
    log = ward.simulate(softmax(np.array(stages), axis=-1), episodes=10_000, horizon=20)
    terms = [f"w{at}*({form})" for at, form in enumerate([*features, "next_state == 714"])]
    names, start = [f"w{at}" for at in range(8)], time.perf_counter()
    found = birl.infer(log, " + ".join(terms) + " - 3.5", parameters=names, horizon=20)
    print(found, found.table.iloc[:, :3].assign(truth=truth), sep="\n")
    print(f"{len(log):,} decisions: {time.perf_counter() - start:.0f} s on the clock")
    print(f"{peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["buses", "icu"])
    parser.add_argument("--bus-log", help="bus_engines.csv; see examples/buses")
    options = parser.parse_args()
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    if "buses" in options.parts:
        buses(options.bus_log)
    if "icu" in options.parts:
        apart(icu)
