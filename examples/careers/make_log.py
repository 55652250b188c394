"""Turn Keane and Wolpin's (1997) raw file into a log with one row for each person and year.

    python make_log.py career-decisions.raw careers.csv

README.md, beside this script, says where to get the file.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

COLUMNS = ["id", "age", "school", "choice", "wage"]
CHOICES = {1: "school", 2: "home", 3: "white", 4: "blue", 5: "military"}
WORK = ["white", "blue", "military"]


def make_log(raw):
    if not raw.is_file():
        raise SystemExit(f"There is no file {raw}. README.md says where to get it.")
    years = pd.DataFrame(np.genfromtxt(raw, ndmin=2), columns=COLUMNS)  # a missing wage is NaN
    years = years.astype(dict.fromkeys(COLUMNS[:-1], int)).sort_values(["id", "age"])
    years["choice"] = years["choice"].map(CHOICES)
    for work in WORK:
        worked = years["choice"] == work
        years[f"x{work}"] = worked.groupby(years["id"]).cumsum() - worked
    return years[["id", "age", "school", *(f"x{work}" for work in WORK), "choice", "wage"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("raw", type=Path, help="career-decisions.raw")
    parser.add_argument("log", type=Path, help="the CSV file to write")
    arguments = parser.parse_args()
    log = make_log(arguments.raw)
    log.to_csv(arguments.log, index=False)
    print(f"{arguments.log}: {len(log):,} years of {log['id'].nunique():,} people")
