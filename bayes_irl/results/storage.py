"""Result files: netCDF groups for the arrays, and one JSON attribute for the rest.

docs/files.md describes the format. A change to it takes a new version, a migration from the old
one in `read_result`, and a sample file among the tests.
"""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.errors import InputError
from bayes_irl._util.files import replacing
from bayes_irl.results.checks import Check
from bayes_irl.results.record import Record
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import between
from bayes_irl.rewards.objectives import least_noncompatibility

FORMAT_VERSION = 1
_COMPRESS_ABOVE = 10_000


def _plain(label: Any) -> Any:
    """A label as JSON holds it. One of a type that is not known here is kept as its text."""
    if isinstance(label, tuple):
        return [_plain(part) for part in label]
    if isinstance(label, pd.Timestamp):
        return {"time": label.isoformat()}
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float | None) else str(label)


def _label(plain: Any) -> Any:
    if isinstance(plain, list):
        return tuple(map(_label, plain))
    return pd.Timestamp(plain["time"]) if isinstance(plain, dict) else plain


def _plain_index(index: pd.Index) -> dict[str, list]:
    return {"columns": _plain(tuple(index.names)), "labels": _plain(tuple(index.tolist()))}


def _index(plain: dict[str, list]) -> pd.Index:
    columns, labels = _label(plain["columns"]), list(_label(plain["labels"]))
    if len(columns) > 1:
        return pd.MultiIndex.from_tuples(labels, names=columns)
    return pd.Index(labels, name=columns[0], tupleize_cols=False)


def write_result(record: Record, path: str | os.PathLike[str]) -> None:
    plain = vars(record) | {
        "names": _plain_index(record.names),
        "labels": record.labels and [_plain_index(index) for index in record.labels],
        "settings": record.settings.to_dict(),
        "checks": [check._asdict() for check in record.checks],
    }
    tree = plain.pop("tree").copy()
    tree.attrs = {"format_version": FORMAT_VERSION, "bayes_irl_result": json.dumps(plain)}
    encoding = {
        group.path: {
            name: {"zlib": True, "complevel": 1}
            for name, array in group.data_vars.items()
            if array.size > _COMPRESS_ABOVE and array.dtype != object
        }
        for group in tree.children.values()
    }
    with replacing(path) as draft:
        # HDF5 aborts the process when a write fails, so it only ever writes to memory.
        draft.write_bytes(tree.to_netcdf(engine="h5netcdf", encoding=encoding))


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


def read_result(path: str | os.PathLike[str]) -> Record:
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Check the path.")
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
        version = tree.attrs["format_version"]
        plain = json.loads(tree.attrs["bayes_irl_result"]) if version <= FORMAT_VERSION else {}
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole result file. Give one that Result.save or --out wrote."
        ) from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade bayes_irl."
        )
    settings = Settings.from_dict(plain["settings"])
    if "estimate" not in tree["table"]:
        tree["table"] = _with_estimate(tree, settings)
    return Record(
        names=_index(plain["names"]),
        labels=plain["labels"] and tuple(map(_index, plain["labels"])),
        settings=settings,
        notes=plain["notes"],
        checks=[Check(**check) for check in plain["checks"]],
        epsilons=tuple(plain["epsilons"]),
        about=plain["about"],
        tree=tree,
    )
