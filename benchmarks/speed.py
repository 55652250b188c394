"""Time and peak memory of whole screens, beside baselines. Every log but the buses' is simulated.

    python benchmarks/speed.py [icu] [baselines] [scaling] [shapes] [large] [buses --bus-log FILE]

Each measurement runs in a process of its own, with no compile cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distribution
from multiprocessing import get_context
from pathlib import Path

import baselines
import numpy as np
import psutil

import bayes_irl as birl
from bayes_irl.results.result import source_of
from bayes_irl.screening.draws import run_batch

HORIZON, REWARDS = 20, 16
BUS_COSTS = [(0.002293, 10.075), (0.002293, 2), (0.0715, 7.636), (-0.002293, 10.075), (0, 0)]


def peak_gigabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def random_rewards(shape, count=REWARDS):
    return {
        f"r{i}": table for i, table in enumerate(np.random.default_rng(0).random((count, *shape)))
    }


def icu_model():
    path = distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
    with np.load(path) as data:
        ward = birl.MDP(data["tx_mat"], data["d_0"], terminal=[713, 714, 715])
        return ward, data["expert_policy"]


def icu_workload():
    ward, clinicians = icu_model()
    return ward.simulate(clinicians, episodes=10_000, horizon=HORIZON), random_rewards((716, 25))


def icu():
    """Seconds for a first screen, with its compiling; the peak; and seconds a draw for C alone."""
    log, rewards = icu_workload()
    options = {"horizon": HORIZON, "threshold": 1}
    start = time.perf_counter()
    job = source_of(birl.screen(log, rewards, **options)).found.job
    whole, peak = time.perf_counter() - start, peak_gigabytes()
    return whole, peak, timed(run_batch, job, None, 0, 1000, range(1, 41)) / 40


def baseline(name):
    """Seconds a draw after a first one, that first one's excess, and the peak."""
    prepare, repeats = baselines.ALL[name]
    draw = prepare(baselines.Workload(*icu_workload(), HORIZON))
    first = timed(draw, 0)
    each = np.mean([timed(draw, index + 1) for index in range(repeats)])
    return each, max(first - each, 0), peak_gigabytes()


def report_icu(with_baselines):
    whole, peak, alone = apart(icu)
    ours = whole / 1000
    print(f"ICU: {whole:.1f} s, {peak:.2f} GB")
    print(f"  C, best and worst alone, one draw after another: {1000 * alone:.1f} ms a draw")
    for name in baselines.ALL if with_baselines else ():
        each, extra, peak = apart(baseline, name)
        print(
            f"  {name}: {1000 * each:,.1f} ms a draw, {each / ours:.2f} x the whole screen, "
            f"{each / alone:.2f} x C alone; compiling {extra:.1f} s; {peak:.2f} GB"
        )


def random_log(states, actions, rows):
    mdp = birl.envs.random_mdp(states, actions, successors=min(states, 4)).mdp
    policy = np.random.default_rng(0).dirichlet(np.ones(actions), states)
    return mdp.simulate(policy, episodes=rows // HORIZON, horizon=HORIZON)


def scaled(sizes):
    log = random_log(sizes["states"], 4, sizes["rows"])
    rewards = random_rewards((sizes["states"], 4), sizes["rewards"])
    birl.screen(log, rewards, horizon=HORIZON, threshold=1, draws=4)
    seconds = timed(birl.screen, log, rewards, horizon=HORIZON, threshold=1, draws=sizes["draws"])
    return seconds, peak_gigabytes()


def report_scaling():
    base = {"rows": 100_000, "states": 500, "rewards": 8, "draws": 500}
    seconds, peak = apart(scaled, base)
    print(f"{base}: {seconds:.1f} s after compiling, {peak:.2f} GB")
    for name, size in base.items():
        more, peak = apart(scaled, base | {name: 10 * size})
        print(f"  10 x {name}: {more / seconds:.1f} x the time, {peak:.2f} GB")


def write_large(path):
    random_log(50_000, 8, 5_000_000).to_frame().to_csv(path, index=False)


def large(path, length):
    start = time.perf_counter()
    labels = {"states": range(50_000), "actions": range(8)}
    log = birl.read_log(path, step="step", next_state="next_state", terminated=False, **labels)
    birl.screen(log, random_rewards((50_000, 8)), threshold=1, draws=200, **length)
    return time.perf_counter() - start, peak_gigabytes()


def report_large():
    with tempfile.TemporaryDirectory() as folder:
        apart(write_large, path := Path(folder) / "log.csv")
        seconds, peak = apart(large, path, {"discount": 0.99})
        print(f"50,000 states at discount 0.99: {seconds:.0f} s, {peak:.2f} GB")


def shapes():
    """The memory in use after each tenth of 100 screens, no two of the same shape."""
    for number in range(100):
        states = 3 + number
        length = {"discount": 0.9} if number % 2 else {"horizon": HORIZON}
        rewards = random_rewards((states, 2), 2)
        birl.screen(random_log(states, 2, 2000), rewards, threshold=1, draws=4, **length)
        if number % 10 == 9:
            print(f"after {number + 1} shapes: {psutil.Process().memory_info().rss / 1e9:.2f} GB")


def buses(path, count, repeats):
    columns = {"episode": "Bus_ID", "step": "period", "action": "decision"}
    log = birl.read_log(path, **columns, terminated=False, where="group == 4")
    drawn = np.random.default_rng(0).uniform(0, [0.01, 20], (count, 2))
    features = {"wear": "-state*(decision == 0)", "replacement": "-(decision == 1)"}
    rewards = birl.linear_rewards(features, np.array(BUS_COSTS) if count == 5 else drawn)
    seconds = [
        timed(birl.screen, log, rewards, discount=0.9999, threshold=1500) for _ in range(repeats)
    ]
    return " then ".join(f"{each:.1f} s" for each in seconds), peak_gigabytes()


def report_buses(path):
    for count, repeats in ((5, 3), (1000, 1)):
        print("buses, {} rewards: {}; {:.2f} GB".format(count, *apart(buses, path, count, repeats)))
    command = [Path(sys.executable).with_name("bayes-irl"), "--help"]
    print(
        f"bayes-irl --help: {timed(subprocess.run, command, capture_output=True, check=True):.2f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["baselines", "scaling", "large", "buses"])
    parser.add_argument("--bus-log", help="bus_engines.csv; see examples/buses")
    options = parser.parse_args()
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    if {"icu", "baselines"} & set(options.parts):
        report_icu("baselines" in options.parts)
    if "scaling" in options.parts:
        report_scaling()
    if "shapes" in options.parts:
        apart(shapes)
    if "large" in options.parts:
        report_large()
    if "buses" in options.parts and options.bus_log:
        report_buses(options.bus_log)
