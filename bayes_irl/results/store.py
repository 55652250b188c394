"""Saved results: netCDF groups for the arrays, and one JSON attribute for all the rest.

The attribute is a `SavedScreen` or a `SavedInference`. msgspec walks their fields, and those of the
dataclasses in them, and hands labels, tables and trees of arrays to `_encoded` and `_decoded`.
Loading runs no code, so functions are not stored. docs/files.md describes the format.

A new field with a default needs nothing here. Any other change to what a released file holds takes
a step in `_MIGRATIONS`, which raises the version, and a sample of the old files among the tests.
"""

import json
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.checks import Check
from bayes_irl._util.errors import InputError
from bayes_irl._util.files import FileKind, checked_path, refuse_other_kinds, replacing
from bayes_irl.data.log import Log
from bayes_irl.data.stored import plain_index, read_index, restored_log, stored_log
from bayes_irl.dynamics.model import restored_model, stored_model
from bayes_irl.results.estimation import Estimation, WhatIf
from bayes_irl.results.record import Record, Settings
from bayes_irl.results.verdicts import guarded_draws, noncompatibility_of
from bayes_irl.uncertainty.intervals import Span

SAVED = FileKind("a saved result", rb"\x89HDF.*bayes_irl")
_ATTRIBUTE = "bayes_irl"
_COMPRESS_ABOVE = 10_000

Json = dict[str, Any]
Groups = dict[str, xr.Dataset]


class _Tagged(msgspec.Struct, tag_field="kind"):
    pass


class _Plain(_Tagged, tag="plain"):
    value: Any


class _Array(_Tagged, tag="array"):
    """It lies in its part's group. A labelled one has `axes`, each with its labels or None."""

    axes: dict[str, pd.Index | None] | None = None


class _Labels(_Tagged, tag="labels"):
    value: pd.Index


class _Table(_Tagged, tag="table"):
    value: pd.DataFrame


class _Log(_Tagged, tag="log"):
    """Its arrays, like a model's, are in a group of its own name."""

    value: Json


class _Model(_Tagged, tag="model"):
    value: Json


class Unsaved(_Tagged, tag="unsaved"):
    """Stands in for an argument that a file cannot hold, and says what it was."""

    was: str


_Value = _Plain | _Array | _Labels | _Table | _Log | _Model | Unsaved


class SavedScreen(_Tagged, tag="screen"):
    record: Record


class SavedInference(_Tagged, tag="inference"):
    """`parts` holds what a new what-if needs: the fields of the "question" and of the "fit"."""

    estimation: Estimation
    what_ifs: dict[str, WhatIf]
    parts: dict[str, dict[str, _Value]]
    arrays: xr.DataTree

    def part(self, part: str) -> dict[str, Any]:
        """The values that `saved_inference` was given. A list comes back as a tuple."""
        return {name: self._restored(part, name, x) for name, x in self.parts[part].items()}

    def _restored(self, part: str, name: str, stored: _Value) -> Any:
        match stored:
            case _Array(None):
                return self.arrays[part][name].to_numpy()
            case _Array(dict(axes)):
                labels = {axis: own for axis, own in axes.items() if own is not None}
                return xr.DataArray(self.arrays[part][name].to_numpy(), labels, list(axes))
            case _Log(plain):
                return restored_log(plain, self.arrays[name].to_dataset())
            case _Model(plain):
                program = Unsaved("The model was a NumPyro program")
                return restored_model(plain, self.arrays[name], unsaved=program)
            case _Plain(list(values)):
                return tuple(values)
            case _Plain(value) | _Labels(value) | _Table(value):
                return value
        return stored


def saved_inference(
    estimation: Estimation, what_ifs: Mapping[str, WhatIf], **parts: Mapping[str, Any]
) -> SavedInference:
    """Each value of each part is stored by its type. One named "model" is a model of dynamics."""
    groups: Groups = {}
    stored = {
        part: {name: _stored(part, name, value, groups) for name, value in values.items()}
        for part, values in parts.items()
    }
    return SavedInference(estimation, dict(what_ifs), stored, xr.DataTree.from_dict(groups))


def _stored(part: str, name: str, value: Any, groups: Groups) -> _Value:
    if isinstance(value, Unsaved):
        return value
    if name == "model":
        plain, groups[name] = stored_model(value)
        return _Model(plain)
    if isinstance(value, Log):
        plain, groups[name] = stored_log(value)
        return _Log(plain)
    if isinstance(value, pd.Index):
        return _Labels(value)
    if isinstance(value, pd.DataFrame):
        return _Table(value)
    if callable(value):
        return Unsaved(f"The {name} was a Python function")
    if not getattr(value, "ndim", 0):
        return _Plain(value)
    dims = [f"{name}_{axis}" for axis in range(value.ndim)]
    groups.setdefault(part, xr.Dataset())[name] = (dims, np.asarray(value))
    if isinstance(value, xr.DataArray):
        return _Array({str(axis): value.indexes.get(axis) for axis in value.dims})
    return _Array()


def _encoded(groups: Groups, value: Any) -> Any:
    """A tree's groups go into `groups`, and a list of their contents takes its place."""
    if isinstance(value, xr.DataTree):
        groups.update((name, group.to_dataset()) for name, group in value.children.items())
        return {name: list(group.data_vars) for name, group in value.children.items()}
    if isinstance(value, pd.DataFrame):
        data = [column.tolist() for _, column in value.items()]
        return {"index": value.index, "columns": value.columns, "data": data}
    if isinstance(value, pd.Index):
        return _exact_labels(value)
    if hasattr(value, "tolist"):  # a number or an array of NumPy or JAX
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def _exact_labels(labels: pd.Index) -> Json:
    plain = plain_index(labels)
    given, back = (pd.Series(own.tolist(), dtype=object) for own in (labels, read_index(plain)))
    if not given.equals(back):
        raise TypeError(f"labels such as {given[given != back].iloc[0]!r} would come back changed")
    return plain


def _decoded(file: xr.DataTree, kind: type, plain: Any) -> Any:
    if kind is xr.DataTree:
        for name, arrays in plain.items():
            if name not in file.children or not set(arrays) <= set(file[name].data_vars):
                raise ValueError(f"the group {name!r} is missing or incomplete")
        return xr.DataTree.from_dict({name: file[name].to_dataset() for name in plain})
    if kind is pd.DataFrame:
        frame = pd.DataFrame(dict(enumerate(plain["data"])), read_index(plain["index"]))
        return frame.set_axis(read_index(plain["columns"]), axis=1)
    return read_index(plain)


def write_file(saved: SavedScreen | SavedInference, path: str | os.PathLike[str]) -> None:
    """An inference holds the logs' decisions, so a new file of one is its owner's alone."""
    refuse_other_kinds(path, SAVED)
    groups: Groups = {}
    try:
        plain = msgspec.to_builtins(saved, enc_hook=partial(_encoded, groups))
        attributes = {"format_version": FORMAT_VERSION, _ATTRIBUTE: json.dumps(plain)}
        tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **groups})
        encoding = {f"/{name}": _compression(group) for name, group in groups.items()}
        # HDF5 aborts the process when a write fails, so it only ever writes to memory.
        content = tree.to_netcdf(engine="h5netcdf", encoding=encoding)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"This result cannot be saved, and {path} is untouched: {error}. Use printable text, "
            "numbers or times for names and labels."
        ) from error
    with replacing(path, private=isinstance(saved, SavedInference)) as draft:
        draft.write_bytes(content)


def _compression(group: xr.Dataset) -> dict[Any, Json]:
    return {
        name: {"zlib": True, "complevel": 1}
        for name, array in group.data_vars.items()
        if array.size > _COMPRESS_ABOVE and array.dtype != object
    }


def read_file(path: str | os.PathLike[str]) -> SavedScreen | SavedInference:
    path = checked_path(path)
    if not os.path.isfile(path):
        raise InputError(f"{path}: there is no such file. Check the path.")
    try:
        file = xr.load_datatree(path, engine="h5netcdf")
        version = int(file.attrs["format_version"])
        if version <= FORMAT_VERSION:
            (text,) = (x for key, x in file.attrs.items() if str(key).startswith(_ATTRIBUTE))
            plain = json.loads(text)
            for step in _MIGRATIONS[version - 1 :]:
                plain = step(plain, file)
            kinds: Any = SavedScreen | SavedInference
            return msgspec.convert(plain, kinds, dec_hook=partial(_decoded, file))
    except (OSError, LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path} is not a whole result file. Give one that .save or --out wrote."
        ) from error
    raise InputError(
        f"{path} has format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade bayes_irl."
    )


def _from_version_1(plain: Json, file: xr.DataTree) -> Json:
    if "bayes_irl_inference" in file.attrs:
        return _inference_from_version_1(plain, file)
    settings = msgspec.convert(plain["settings"], Settings)
    if "estimate" not in file["table"]:
        file["table"] = _with_estimate(file, settings)
    _guard_the_draws(file, settings)
    needed = ["posterior", "guard", *(("coverage", "explanation") if plain["labels"] else ())]
    checks = [[check[name] for name in Check._fields] for check in plain["checks"]]
    tree = dict.fromkeys([*file.children, *needed], ())
    return {"kind": "screen", "record": plain | {"checks": checks, "tree": tree}}


def _with_estimate(file: xr.DataTree, settings: Settings) -> xr.Dataset:
    """An early screen's estimate lies between its floors, which err low, and its plain draws."""
    table, floor = file["table"].to_dataset(), file["guard"]["floor"].to_numpy()
    low = np.median(noncompatibility_of(floor, settings), axis=0)
    estimate = np.clip(
        (low + table["posterior"].data) / 2, table["lower"].data, table["upper"].data
    )
    return table[["verdict"]].assign(estimate=("reward", estimate)).assign(table.data_vars)


def _guard_the_draws(file: xr.DataTree, settings: Settings) -> None:
    """In version 1, `noncompatibility` held the plain draws, and `p_compatible` came from them."""
    plain, table = file.children["posterior"].dataset["noncompatibility"], file.children["table"]
    guard = Span(*(file["guard"][end].to_numpy() for end in ("floor", "ceiling")))
    drawn = guarded_draws(guard, table, settings, np.concatenate(plain.to_numpy()))
    file["posterior/plain"] = plain
    file["posterior/noncompatibility"] = plain.copy(data=drawn.reshape(plain.shape))
    share = (drawn <= settings.threshold).mean(axis=0)
    table["p_compatible"] = table.dataset["p_compatible"].copy(data=share)


def _inference_from_version_1(plain: Json, file: xr.DataTree) -> Json:
    def table(old: Json | None) -> Json | None:
        if old is None:
            return None
        columns = {"columns": [None], "labels": list(old["data"])}
        return {"index": old["index"], "columns": columns, "data": list(old["data"].values())}

    def tagged(name: str, value: Any) -> Json:
        kinds = {"expert": "log", "behavior": "log", "model": "model"}
        kinds |= dict.fromkeys(("groups", "states", "actions"), "labels")
        return {"kind": "plain" if value is None else kinds.get(name, "plain"), "value": value}

    asked, array = {"behavior": None} | plain["question"], {"kind": "array"}
    question = {name: tagged(name, value) for name, value in asked.items()}
    if asked["reward"] is None:
        question["reward"] = {"kind": "unsaved", "was": "The reward was a Python function"}
    if asked["legal"] == {}:
        question["legal"] = {"kind": "unsaved", "was": "legal was a labelled array"}
    if asked["group"] is not None:
        file["question"], question["group"] = xr.Dataset({"group": ("at", asked["group"])}), array
    fitted = ("mode", "draws", "edges", "policy")
    fit = {name: tagged(name, plain[name]) for name in ("states", "actions", "unsure")}

    own = {"expert", "model", "fit", *(["behavior"] if asked["behavior"] else [])}
    own |= {"question"} & set(file.children)
    drawn = [name for name in file.children if name not in own]
    estimation = {name: table(plain[name]) for name in ("table", "groups", "checks", "choices")}
    estimation["tree"] = dict.fromkeys(["posterior", *drawn] if asked["draws"] else [], ())
    return {
        "kind": "inference",
        "estimation": plain | estimation | {"delta": asked["delta"]},
        "what_ifs": {
            k: old | {"table": table(old["table"])} for k, old in plain["what_ifs"].items()
        },
        "parts": {"question": question, "fit": fit | dict.fromkeys(fitted, array)},
        "arrays": dict.fromkeys(own, ()) | {"fit": fitted},
    }


_MIGRATIONS = (_from_version_1,)
"""Step n takes the JSON of version n to that of version n + 1, and may edit the groups."""

FORMAT_VERSION = len(_MIGRATIONS) + 1
