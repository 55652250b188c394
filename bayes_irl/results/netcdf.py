"""What all saved files share: netCDF groups for the arrays, and one JSON attribute for the rest."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.errors import InputError
from bayes_irl._util.files import replacing

FORMAT_VERSION = 1
_KINDS = {"bayes_irl_result": "result", "bayes_irl_inference": "inference"}
_COMPRESS_ABOVE = 10_000


class Stored(NamedTuple):
    """A file's contents. `kind` is "result" or "inference"."""

    kind: str
    plain: dict[str, Any]
    tree: xr.DataTree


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


def plain_index(index: pd.Index) -> dict[str, list]:
    return {"columns": _plain(tuple(index.names)), "labels": _plain(tuple(index.tolist()))}


def read_index(plain: dict[str, list]) -> pd.Index:
    columns, labels = _label(plain["columns"]), list(_label(plain["labels"]))
    if len(columns) > 1:
        return pd.MultiIndex.from_tuples(labels, names=columns)
    return pd.Index(labels, name=columns[0], tupleize_cols=False)


def write_file(stored: Stored, path: str | os.PathLike[str]) -> None:
    tree = stored.tree.copy()
    tree.attrs = {
        "format_version": FORMAT_VERSION,
        f"bayes_irl_{stored.kind}": json.dumps(stored.plain),
    }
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


def read_file(path: str | os.PathLike[str]) -> Stored:
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Check the path.")
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
        version = tree.attrs["format_version"]
        if version <= FORMAT_VERSION:
            (key,) = _KINDS.keys() & tree.attrs.keys()
            return Stored(_KINDS[key], json.loads(tree.attrs[key]), tree)
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole result file. Give one that .save or --out wrote."
        ) from error
    raise InputError(
        f"{path} has format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade bayes_irl."
    )
