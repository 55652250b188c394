"""Turn Rust's (1987) raw bus files into a log with one row for each bus and month.

    python make_log.py FOLDER_OF_ASC_FILES bus_engines.csv

README.md, beside this script, says where to get the files.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

# Each of Rust's groups 1 to 8 is one file: a column of numbers, so many for each bus.
NUMBERS_PER_BUS = {
    "g870": 36,
    "rt50": 60,
    "t8h203": 81,
    "a530875": 128,
    "a530874": 137,
    "a452374": 137,
    "a530872": 137,
    "a452372": 137,
}
HEADER = 11  # numbers before a bus's monthly odometer readings
REPLACEMENTS = [5, 8]  # where the header has the odometer at each new engine, or 0
MILES_PER_STATE = 5000


def bus_months(numbers):
    odometer = numbers[HEADER:]
    mileage, decision = odometer.copy(), np.zeros(len(odometer), int)
    for replaced_at in filter(None, numbers[REPLACEMENTS]):
        after = odometer >= replaced_at
        mileage[after] = odometer[after] - replaced_at
        decision[:-1] |= after[1:] & ~after[:-1]
    return pd.DataFrame(
        {
            "Bus_ID": numbers[0],
            "period": np.arange(len(odometer)),
            "mileage": mileage,
            "state": mileage // MILES_PER_STATE,
            "decision": decision,
        }
    )


def make_log(folder):
    files = {path.name.lower(): path for path in folder.glob("*")}
    buses = []
    for group, (name, size) in enumerate(NUMBERS_PER_BUS.items(), 1):
        if f"{name}.asc" not in files:
            raise SystemExit(f"{folder} has no {name}.asc. README.md says where to get it.")
        numbers = np.array(files[f"{name}.asc"].read_text().strip("\x1a \n").split(), int)
        buses += [bus_months(bus).assign(group=group) for bus in numbers.reshape(-1, size)]
    return pd.concat(buses, ignore_index=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of .asc files")
    parser.add_argument("log", type=Path, help="the CSV file to write")
    arguments = parser.parse_args()
    log = make_log(arguments.folder)
    log.to_csv(arguments.log, index=False)
    print(f"{arguments.log}: {len(log):,} months, {log.decision.sum()} engine replacements")
