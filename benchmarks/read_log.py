"""Time `read_log` on simulated files: python benchmarks/read_log.py [csv|parquet|long] [ROWS ...]

`long` is a CSV file with four alternatives in each decision, and two covariates.
Each file is read in a process of its own, whose peak memory is reported. It needs Linux.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import bayes_irl as birl

ACTIONS = pa.array(["keep", "repair", "replace"])
LONG = {
    "step": "decision", "cluster": "person", "state": [], "alternative": "alt", "action": "chosen",
    "covariates": ["price", "minutes"],
}  # fmt: skip


def parts(rows, chunk=1_000_000):
    random = np.random.default_rng(0)
    for start in range(0, rows, chunk):
        row = np.arange(start, min(start + chunk, rows))
        yield pa.table({
            "episode": row // 50,
            "step": row % 50,
            "state": random.integers(1000, size=len(row)),
            "action": ACTIONS.take(random.integers(3, size=len(row))),
            "odometer": random.integers(10**6, size=len(row)),
        })  # fmt: skip


def long_parts(rows, chunk=1_000_000):
    random = np.random.default_rng(0)
    for start in range(0, rows, chunk):
        decision, alternative = np.divmod(np.arange(start, min(start + chunk, rows)), 4)
        yield pa.table({
            "person": decision // 10,
            "decision": decision,
            "alt": alternative,
            "chosen": (alternative == decision * 7 % 4).astype(int),
            "price": random.normal(size=len(decision)).round(6),
            "minutes": random.random(len(decision)).round(6),
        })  # fmt: skip


def write(path, rows, parts):
    writer = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with writer(path, next(parts(1)).schema) as file:
        for part in parts(rows):
            file.write_table(part)


def read(path, options):
    """Decisions, seconds, seconds of CPU time, and the peak in GB. Imports are not timed."""
    read_log = birl.read_log
    wall, cpu = time.perf_counter(), time.process_time()
    log = read_log(path, terminated=False, **options)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return len(log), wall, cpu, int(peak) * 1024 / 1e9


if __name__ == "__main__":
    kind, *sizes = sys.argv[1:] or ["parquet"]
    suffix, made, options = kind, parts, {"step": "step"}
    if kind == "long":
        suffix, made, options = "csv", long_parts, LONG
    for rows in map(int, sizes or [5_000_000, 50_000_000]):
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            write(path := Path(folder) / f"simulated.{suffix}", rows, made)
            decisions, wall, cpu, peak = process.submit(read, path, options).result()
            print(
                f"{decisions:,} decisions, {path.stat().st_size / 1e6:,.0f} MB: {wall:.1f} s, "
                f"{cpu:.1f} s of CPU time, {peak:.2f} GB"
            )
