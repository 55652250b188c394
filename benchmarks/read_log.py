"""Time `read_log` on a simulated CSV: python benchmarks/read_log.py [ROWS]"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_irl as birl


def write(path, rows, chunk=250_000):
    random = np.random.default_rng(0)
    for start in range(0, rows, chunk):
        row = np.arange(start, min(start + chunk, rows))
        columns = {
            "episode": row // 50,
            "step": row % 50,
            "state": random.integers(1000, size=len(row)),
            "action": random.choice(["keep", "repair", "replace"], len(row)),
            "odometer": random.integers(10**6, size=len(row)),
        }
        pd.DataFrame(columns).to_csv(path, mode="a", header=not start, index=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "simulated.csv"
        write(path, int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000)
        wall, cpu = time.perf_counter(), time.process_time()
        log = birl.read_log(path, step="step", terminated=False)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # kB on Linux
        print(log)
        print(
            f"{path.stat().st_size / 1e6:.0f} MB: {wall:.1f} s, {cpu:.1f} s of CPU, {peak:.0f} MB"
        )
