"""A screen's result as a file.

docs/files.md describes the format. A change to it takes a new version, a migration from the old
one in `read_result`, and a sample file among the tests.
"""

import os

import numpy as np
import xarray as xr

from bayes_irl._util.checks import Check
from bayes_irl.results.netcdf import Stored, plain_index, read_index, write_file
from bayes_irl.results.record import Record
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import between
from bayes_irl.rewards.objectives import least_noncompatibility


def write_result(record: Record, path: str | os.PathLike[str]) -> None:
    plain = vars(record) | {
        "names": plain_index(record.names),
        "labels": record.labels and [plain_index(index) for index in record.labels],
        "settings": record.settings.to_dict(),
        "checks": [check._asdict() for check in record.checks],
    }
    del plain["tree"]
    write_file(Stored("result", plain, record.tree), path)


def _with_estimate(tree: xr.DataTree, settings: Settings) -> xr.Dataset:
    """The table of an early file, with an estimate made from the draws that it holds."""
    table, floor = tree["table"].to_dataset(), tree["guard"]["floor"].to_numpy()
    floor = least_noncompatibility(floor, floor, settings.suboptimality)
    estimate = np.clip(
        between(floor, table["posterior"].to_numpy()[None]),
        table["lower"].data,
        table["upper"].data,
    )
    return table[["verdict"]].assign(estimate=("reward", estimate)).assign(table.data_vars)


def read_result(stored: Stored) -> Record:
    _, plain, tree = stored
    settings = Settings.from_dict(plain["settings"])
    if "estimate" not in tree["table"]:
        tree["table"] = _with_estimate(tree, settings)
    return Record(
        names=read_index(plain["names"]),
        labels=plain["labels"] and tuple(map(read_index, plain["labels"])),
        settings=settings,
        notes=plain["notes"],
        checks=[Check(**check) for check in plain["checks"]],
        epsilons=tuple(plain["epsilons"]),
        about=plain["about"],
        tree=tree,
    )
