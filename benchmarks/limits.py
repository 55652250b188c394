"""Ask for problems that are too large, each in a process of at most 2 GB and 10 s of CPU time.

python benchmarks/limits.py [WORD] runs those whose name has the word. It needs Linux, and fails
unless each ends in an InputError about size. The times include the imports.
"""

import gzip
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEMORY, SECONDS = 2 * 10**9, 10
PREAMBLE = """
import numpy as np, pandas as pd, bayes_irl as birl
def log(states=10, actions=2, rows=100):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({
        "episode": np.arange(rows) // 10,
        "state": random.integers(states, size=rows) if states else random.random(rows),
        "action": random.integers(actions, size=rows) if actions else random.random(rows),
    })
    return birl.read_log(frame, terminated=False)
def screen(log, rewards={"a": "state"}, **options):
    birl.screen(log, rewards, threshold=1, **{"discount": 0.9} | options)
def infer(log, **options):
    birl.infer(log, "a*action", parameters=["a"], **{"discount": 0.9} | options)
try:
    CALL
except birl.InputError as error:
    print(error)
"""
COUNTER = "birl.read_log(pd.DataFrame(dict(episode=0, state=[0, 1], action=0)), terminated=False)"
CALLS = {
    "horizon, screen": "screen(log(), horizon=10**7)",
    "horizon, infer": "infer(log(), horizon=10**7)",
    "horizon, rank": "birl.rank(log(), {'a': 'state', 'b': 'action'}, horizon=10**7)",
    "horizon times states": "screen(log(5000, 10, 50_000), horizon=100_000)",
    "draws, screen": "screen(log(), draws=10**8)",
    "draws, infer": "infer(log(), draws=10**8)",
    "draws times rewards": "screen(log(), birl.reward_grid('a*state', a=range(5000)), draws=10**6)",
    "grid of rewards": "birl.reward_grid('a*state + b', a=range(10_000), b=range(1000))",
    "declared states": "birl.read_log(log().to_frame(), terminated=False, states=range(10**9))",
    "continuous columns, screen": "screen(log(None, None, 100_000))",
    "continuous columns, infer": "infer(log(None, None, 100_000))",
    "continuous columns, fewer rows": "screen(log(None, None, 20_000))",
    "rules without bound": f"screen({COUNTER}, model=birl.Dynamics({{'state': 'state + 1'}}))",
    "simulation": "birl.envs.chain().mdp.simulate(np.eye(6, 10), episodes=10**9, horizon=9)",
    "random MDP": "birl.envs.random_mdp(10**6, 10)",
    "file, 3 GB in a .gz": "birl.read_log('log.csv.gz', terminated=False)",
    "file, Parquet of 100 million rows": "birl.read_log('log.parquet', terminated=False)",
    "file, Feather of 100 million rows": "birl.read_log('log.feather', terminated=False)",
}


def write_files(folder):
    """Small files that unpack to very much."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    block = gzip.compress(b"1,1,1\n" * 5_000_000)
    (folder / "log.csv.gz").write_bytes(gzip.compress(b"episode,state,action\n") + block * 100)
    part = pa.table(dict.fromkeys(["episode", "state", "action"], pa.array([1] * 10**6, "int8")))
    packed = pa.ipc.IpcWriteOptions(compression="zstd")
    with (
        pq.ParquetWriter(folder / "log.parquet", part.schema) as parquet,
        pa.ipc.new_file(folder / "log.feather", part.schema, options=packed) as feather,
    ):
        for _ in range(100):
            parquet.write_table(part)
            feather.write_table(part)


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


if __name__ == "__main__":
    chosen = {name: call for name, call in CALLS.items() if "".join(sys.argv[1:]) in name}
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        if any(name.startswith("file") for name in chosen):
            write_files(Path(folder))
        for name, call in chosen.items():
            command, start = [sys.executable, "-c", PREAMBLE.replace("CALL", call)], time.time()
            done = subprocess.run(
                command, cwd=folder, preexec_fn=capped, capture_output=True, text=True
            )
            answer = done.stdout.strip() or f"Status {done.returncode}: {done.stderr[-200:]}"
            missed += [name] * (not re.search("limit|memory|no bound", done.stdout))
            print(f"{name:<34}{time.time() - start:5.1f} s  {answer}", flush=True)
    sys.exit(f"Not refused: {missed}" if missed else 0)
