"""Time and peak memory of whole screens, beside baselines. Every log but the buses' is simulated.

    python benchmarks/speed.py [release] [icu] [baselines] [scaling] [shapes] [large] [buses]
                               [--bus-log FILE] [--draws N] [--states N] [--shapes N]

Each measurement runs in a process of its own, with no compile cache. `release` and `large` also run
an earlier commit, which `git archive` unpacks, so they need a clone of the repository, and
`pip install simpleeval` for that commit.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import psutil

import bayes_irl as birl

ROOT, RELEASE = Path(__file__).parents[1], "99a7594"
HORIZON, REWARDS = 20, 16
TURNS = 3  # that the two commits take in `release`, whose figures are the medians
BUS_COSTS = [(0.002293, 10.075), (0.002293, 2), (0.0715, 7.636), (-0.002293, 10.075), (0, 0)]


def peak_gigabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def timed(function, *arguments, **options):
    """Seconds on the clock, and of CPU time."""
    start = np.array([time.perf_counter(), time.process_time()])
    function(*arguments, **options)
    return [time.perf_counter(), time.process_time()] - start


def seconds(times):
    return "{:.2f} s (CPU {:.2f} s)".format(*times)


def apart(function, *arguments, package=ROOT):
    """`function` in a new process, which imports bayes_irl from the folder `package`."""
    call = json.dumps([function.__name__, *arguments])
    environment = os.environ | {"PYTHONPATH": str(package)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, function.__code__.co_filename, "--call", call]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def serve(functions):
    """Answer `apart`, if that started this process."""
    if sys.argv[1:2] != ["--call"]:
        return False
    name, *arguments = json.loads(sys.argv[2])
    print(json.dumps(functions[name](*arguments), default=np.ndarray.tolist))
    return True


def unpack_release(folder):
    command = ["git", "-C", ROOT, "archive", RELEASE, "bayes_irl"]
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder


def compare(name, then, now):
    wall, cpu = np.divide(then, now)
    print(f"{name}: {seconds(then)} then, {seconds(now)} now: {wall:.2f} x (CPU {cpu:.2f} x)")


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


def icu(draws):
    """A first screen, with its compiling, and the peak."""
    log, rewards = icu_workload()
    times = timed(birl.screen, log, rewards, horizon=HORIZON, threshold=1, draws=draws)
    return times, peak_gigabytes()


def baseline(name):
    """Seconds a draw after a first one, that first one's excess, and the peak."""
    import baselines

    prepare, repeats = baselines.ALL[name]
    draw = prepare(baselines.Workload(*icu_workload(), HORIZON))
    first = timed(draw, 0)
    each = np.mean([timed(draw, index + 1) for index in range(repeats)], axis=0)
    return each, max(first[0] - each[0], 0), peak_gigabytes()


def report_icu(draws, every_baseline):
    import baselines

    whole, peak = apart(icu, draws)
    print(f"ICU, {draws:,} draws: {seconds(whole)}, {peak:.2f} GB")
    for name in baselines.ALL if every_baseline else ["(b) dense NumPy"]:
        each, extra, peak = apart(baseline, name)
        wall, cpu = draws * np.divide(each, whole)
        print(
            f"  {name}: {1000 * each[0]:,.1f} ms a draw, {wall:.2f} x the whole screen "
            f"(CPU {cpu:.2f} x); compiling {extra:.1f} s; {peak:.2f} GB"
        )


def random_log(states, actions, rows):
    mdp = birl.envs.random_mdp(states, actions, successors=min(states, 4)).mdp
    policy = np.random.default_rng(0).dirichlet(np.ones(actions), states)
    return mdp.simulate(policy, episodes=rows // HORIZON, horizon=HORIZON)


def first_and_warm(log, rewards, **options):
    """A process's first screen, the quickest of three more, and the peak."""
    screen = birl.screen  # which imports the library
    first, *later = (timed(screen, log, rewards, **options) for _ in range(4))
    return first, np.min(later, axis=0), peak_gigabytes()


def eight_states(draws, length):
    log, rewards = random_log(8, 3, 2000), random_rewards((8, 3), 4)
    return first_and_warm(log, rewards, threshold=1, draws=draws, **length)


def bus_workload(path, costs):
    columns = {"episode": "Bus_ID", "step": "period", "action": "decision"}
    log = birl.read_log(path, **columns, terminated=False, where="group == 4")
    features = {"wear": "-state*(decision == 0)", "replacement": "-(decision == 1)"}
    return log, birl.linear_rewards(features, np.array(costs))


def buses(draws, path):
    workload = bus_workload(path, BUS_COSTS)
    return first_and_warm(*workload, discount=0.9999, threshold=1500, draws=draws)


def report_release(draws, bus_log):
    cases = {
        "8 states, horizon 20": (eight_states, draws, {"horizon": HORIZON}),
        "8 states, discount 0.9": (eight_states, draws, {"discount": 0.9}),
    }
    if bus_log:
        cases["buses"] = buses, draws, bus_log
    with tempfile.TemporaryDirectory() as folder:
        release = unpack_release(folder)
        for name, call in cases.items():
            runs = [[apart(*call, package=own) for own in (release, ROOT)] for _ in range(TURNS)]
            first, warm, peak = (
                np.median([[own[part] for own in run] for run in runs], axis=0) for part in range(3)
            )
            compare(f"{name}, first", *first)
            compare(f"{name}, warm", *warm)
            print(f"{name}, peak: {peak[0]:.2f} GB then, {peak[1]:.2f} GB now")


def scaled(sizes):
    log = random_log(sizes["states"], 4, sizes["rows"])
    rewards = random_rewards((sizes["states"], 4), sizes["rewards"])
    options = {"horizon": HORIZON, "threshold": 1, "draws": sizes["draws"]}
    birl.screen(log, rewards, **options)
    return timed(birl.screen, log, rewards, **options), peak_gigabytes()


def report_scaling():
    base = {"rows": 100_000, "states": 500, "rewards": 8, "draws": 500}
    times, peak = apart(scaled, base)
    print(f"{base}: {seconds(times)} after compiling, {peak:.2f} GB")
    for name, size in base.items():
        more, peak = apart(scaled, base | {name: 10 * size})
        print(f"  10 x {name}: {more[0] / times[0]:.1f} x the time, {peak:.2f} GB")


def write_large(path, states):
    random_log(states, 8, 100 * states).to_frame().to_csv(path, index=False)


def large(path, states, draws):
    def read_and_screen():
        labels = {"states": range(states), "actions": range(8)}
        log = birl.read_log(path, step="step", next_state="next_state", terminated=False, **labels)
        birl.screen(log, random_rewards((states, 8)), threshold=1, draws=draws, discount=0.99)

    return timed(read_and_screen), peak_gigabytes()


def report_large(states, draws):
    with tempfile.TemporaryDirectory() as folder:
        apart(write_large, path := str(Path(folder) / "log.csv"), states)
        then = apart(large, path, states, draws, package=unpack_release(folder))
        now = apart(large, path, states, draws)
    compare(f"{states:,} states at discount 0.99, {draws} draws", then[0], now[0])
    print(f"  peak: {then[1]:.2f} GB then, {now[1]:.2f} GB now")


def shapes(count):
    """The memory in use after each of these screens, no two of the same shape."""
    used = []
    for number in range(count):
        states = 3 + number
        length = {"discount": 0.9} if number % 2 else {"horizon": HORIZON}
        rewards = random_rewards((states, 2), 2)
        birl.screen(random_log(states, 2, 2000), rewards, threshold=1, draws=20, **length)
        used.append(psutil.Process().memory_info().rss / 1e9)
    return used


def report_shapes(count):
    used, step = apart(shapes, count), max(count // 10, 1)
    for done in range(step, count + 1, step):
        print(f"after {done} shapes: {used[done - 1]:.2f} GB")


def many_rewards(draws, path):
    costs = np.random.default_rng(0).uniform(0, [0.01, 20], (1000, 2))
    options = {"discount": 0.9999, "threshold": 1500, "draws": draws}
    return timed(birl.screen, *bus_workload(path, costs), **options), peak_gigabytes()


def report_buses(draws, path):
    times, peak = apart(many_rewards, draws, path)
    print(f"buses, 1,000 rewards: {seconds(times)}, {peak:.2f} GB")
    command = [Path(sys.executable).with_name("bayes-irl"), "--help"]
    wall, _ = timed(subprocess.run, command, capture_output=True, check=True)
    print(f"bayes-irl --help: {wall:.2f} s")


def main(parts, bus_log, draws, states, count):
    if "release" in parts:
        report_release(draws or 1000, bus_log)
    if "icu" in parts or "baselines" in parts:
        report_icu(draws or 1000, "baselines" in parts)
    if "scaling" in parts:
        report_scaling()
    if "shapes" in parts:
        report_shapes(count)
    if "large" in parts:
        report_large(states, draws or 200)
    if "buses" in parts and bus_log:
        report_buses(draws or 1000, bus_log)


if __name__ == "__main__" and not serve(globals()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["release", "baselines", "large", "buses"])
    parser.add_argument("--bus-log", help="bus_engines.csv; see examples/buses")
    parser.add_argument("--draws", type=int, help="by default 1,000, and 200 for large")
    parser.add_argument("--states", type=int, default=50_000, help="for large")
    parser.add_argument("--shapes", type=int, default=100, help="how many, for shapes")
    options = parser.parse_args()
    main(options.parts, options.bus_log, options.draws, options.states, options.shapes)
