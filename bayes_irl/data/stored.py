"""A log and its labels as a file holds them: plain values for JSON, and arrays of numbers.

docs/files.md describes the format. A key that a file lacks has the default of a `Log`.
"""

import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl.data.log import CODES, Binned, Log, index_of

_LABELS = ("states", "actions", "episodes", "clusters")
_FLAGS = ("source", "declared_states", "declared_actions", "endings_show_later")
_AXES: dict[str, tuple[str, ...]] = dict.fromkeys((*CODES, "weight"), ("decision",))
_AXES |= dict.fromkeys(("offered", "action_row"), ("decision", "alternative"))

# The labels that JSON lacks, under their tags: the type, its plain form, and the way back.
_TAGGED: dict[str, tuple[Any, Any, Any]] = {
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "clock": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda x: str(pd.Timedelta(x)), pd.Timedelta),
    "period": (pd.Period, lambda x: (str(x), x.freqstr), lambda x: pd.Period(*x)),
    "interval": (pd.Interval, lambda x: (x.left, x.right, x.closed), lambda x: pd.Interval(*x)),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}


def _plain(label: Any) -> Any:
    """A label as JSON holds it. One of a type that is not known here is kept as its text."""
    if isinstance(label, tuple):
        return [_plain(part) for part in label]
    if isinstance(label, datetime.datetime | np.datetime64):
        time = pd.Timestamp(label)
        zone = getattr(time.tz, "key", None) or getattr(time.tz, "zone", None)  # zoneinfo, pytz
        return {"time": time.isoformat()} | ({"zone": zone} if zone else {})
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, str | int | float | None):
        return label
    for tag, (kind, write, _) in _TAGGED.items():
        if isinstance(label, kind):
            return {tag: _plain(write(label))}
    return str(label)


def _label(plain: Any) -> Any:
    if isinstance(plain, list):
        return tuple(map(_label, plain))
    if not isinstance(plain, dict):
        return plain
    if "time" in plain:
        time = pd.Timestamp(plain["time"])
        return time.tz_convert(plain["zone"]) if "zone" in plain else time
    ((tag, value),) = plain.items()
    return _TAGGED[tag][2](_label(value))


def plain_index(index: pd.Index) -> dict[str, list]:
    return {"columns": _plain(tuple(index.names)), "labels": _plain(tuple(index.tolist()))}


def read_index(plain: dict[str, list]) -> pd.Index:
    return index_of(list(_label(plain["labels"])), _label(plain["columns"]))


def stored_log(log: Log) -> tuple[dict[str, Any], xr.Dataset]:
    """All of a log. Columns go by number, since a user's name may not suit netCDF."""
    plain: dict[str, Any] = {name: getattr(log, name) for name in _FLAGS}
    for name in _LABELS:
        labels = getattr(log, name)
        plain[name] = None if labels is None else plain_index(labels)
    plain |= {
        "endings": log.endings.tolist(),
        "orders": dict(log.orders),
        "notes": list(log.notes),
        "first_steps": log.first_steps,
        "files": None if log.file is None else log.file.categories.tolist(),
        "bins": [[name, column.bins.tolist()] for name, column in log.binned.items()],
        "covariates": [],
    }
    held = [name for name in _AXES if getattr(log, name) is not None]
    arrays = {name: (_AXES[name], getattr(log, name)) for name in held}
    if log.file is not None:
        arrays["file"] = (("decision",), log.file.codes)
    for number, column in enumerate(log.binned.values()):
        arrays[f"binned_{number}"] = (("end", "decision"), np.stack(column[1:]))
    for number, (name, values) in enumerate(log.covariates.items()):
        texts = None
        if values.dtype.kind != "f":
            codes, texts = pd.factorize(values.ravel())
            values, texts = codes.reshape(values.shape), _plain(tuple(texts))
        plain["covariates"].append([name, texts])
        axes = ("decision", "alternative" if values.shape[1] > 1 else "any_alternative")
        arrays[f"covariate_{number}"] = (axes, values)
    return plain, xr.Dataset(arrays)


def restored_log(plain: dict[str, Any], arrays: xr.Dataset | xr.DataTree) -> Log:
    """The log that `stored_log` stored."""
    held = {str(name): array.to_numpy() for name, array in arrays.data_vars.items()}
    fields: dict[str, Any] = {name: plain[name] for name in _FLAGS}
    fields |= {name: held.get(name) for name in _AXES}
    fields |= {name: plain[name] and read_index(plain[name]) for name in _LABELS}
    covariates = {}
    for number, (name, texts) in enumerate(plain.get("covariates", ())):
        values = held[f"covariate_{number}"]
        covariates[name] = values if texts is None else np.array([*texts, None], object)[values]
    files, steps = plain.get("files"), plain.get("first_steps")
    return Log(
        **fields,
        endings=np.array(plain["endings"], int),
        orders={name: tuple(order) for name, order in plain["orders"].items()},
        binned={
            name: Binned(np.array(bins), *held[f"binned_{number}"])
            for number, (name, bins) in enumerate(plain.get("bins", ()))
        },
        file=None if files is None else pd.Categorical.from_codes(held["file"], files),
        covariates=covariates,
        first_steps=None if steps is None else tuple(steps),
        notes=tuple(plain.get("notes", ())),
    )
