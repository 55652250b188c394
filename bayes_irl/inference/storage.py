"""An inference as a file. It holds the logs too, so that `what_if` works on what is loaded.

docs/files.md describes the format. Python functions are not stored, since loading runs no code.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl.data.log import Log
from bayes_irl.dynamics.known import MDP, arrays_of, from_cells
from bayes_irl.dynamics.model import DirichletModel
from bayes_irl.dynamics.rules.dynamics import Dynamics
from bayes_irl.inference.question import Fit, Question
from bayes_irl.results.estimation import Estimation, WhatIf
from bayes_irl.results.netcdf import Stored, plain_index, read_index

_DECISIONS = ("episode", "stage", "state", "action", "next_state", "terminated", "row")
_LABELS = ("states", "actions", "episodes", "clusters")
_FLAGS = ("source", "declared_states", "declared_actions", "endings_show_later")
_SETTINGS = ("horizon", "discount", "temperature", "delta", "draws", "seed")
_FRAMES = ("table", "groups", "checks", "choices")
_FIT = {
    "mode": ("group", "parameter"),
    "draws": ("draw", "group", "parameter"),
    "edges": ("edge", "group", "parameter"),
    "policy": ("group", "stage", "state", "action"),
}
_CELLS = ("row", "next_state", "terminated", "probability")
_ARVIZ = ("posterior", "sample_stats", "log_likelihood", "observed_data")


@dataclass(frozen=True)
class Unsaved:
    """Stands in for an argument that a file cannot hold, and says what it was."""

    was: str


def _plain_frame(frame: pd.DataFrame) -> dict[str, Any]:
    return {"index": plain_index(frame.index), "data": frame.to_dict("list")}


def _frame(plain: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(plain["data"], read_index(plain["index"]))


def _maybe(function: Any, value: Any) -> Any:
    return None if value is None else function(value)


def _stored_log(log: Log) -> tuple[dict[str, Any], xr.Dataset]:
    plain = {name: _maybe(plain_index, getattr(log, name)) for name in _LABELS}
    plain |= {name: getattr(log, name) for name in _FLAGS}
    plain |= {"endings": log.endings.tolist(), "orders": dict(log.orders)}
    return plain, xr.Dataset({name: ("decision", getattr(log, name)) for name in _DECISIONS})


def _log(plain: dict[str, Any], arrays: Any) -> Log:
    return Log(
        **{name: _maybe(read_index, plain[name]) for name in _LABELS},
        **{name: plain[name] for name in _FLAGS},
        **{name: arrays[name].to_numpy() for name in _DECISIONS},
        endings=np.array(plain["endings"], int),
        orders={name: tuple(order) for name, order in plain["orders"].items()},
    )


def _stored_model(model: Any) -> tuple[dict[str, Any], xr.Dataset]:
    if isinstance(model, MDP):
        space, (row, outcome, shape), probability, _ = arrays_of(model)
        cells = row, space.next_state[outcome], space.terminated[outcome], probability
        arrays = {name: ("cell", x) for name, x in zip(_CELLS, cells, strict=True)}
        plain = {"kind": "MDP", "shape": list(map(int, shape)), "terminal": model.terminal}
        return plain, xr.Dataset(arrays | {"start": ("state", model.start)})
    if isinstance(model, DirichletModel):
        return {"kind": "DirichletModel", "arguments": asdict(model)}, xr.Dataset()
    if isinstance(model, Dynamics):
        return {"kind": "Dynamics", "arguments": model.arguments}, xr.Dataset()
    return {"kind": "Program"}, xr.Dataset()


def _model(plain: dict[str, Any], arrays: Any) -> Any:
    if plain["kind"] == "MDP":
        row, following, ends, probability = (arrays[name].to_numpy() for name in _CELLS)
        shape, start = tuple(plain["shape"]), arrays["start"].to_numpy()
        return from_cells(shape, row, following, ends, probability, start, MDP, plain["terminal"])
    if plain["kind"] == "Program":
        return Unsaved("The model was a NumPyro program")
    return (Dynamics if plain["kind"] == "Dynamics" else DirichletModel)(**plain["arguments"])


def _stored_question(question: Question) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    logs = {"expert": question.expert, "behavior": question.behavior}
    parts = {name: _stored_log(log) for name, log in logs.items() if log is not None}
    parts["model"] = _stored_model(question.model)
    legal = question.legal
    if not isinstance(legal, str | None):
        legal = np.asarray(legal).tolist() if isinstance(legal, np.ndarray | list | tuple) else {}
    plain = {name: getattr(question, name) for name in (*_SETTINGS, "names", "vary")} | {
        "reward": question.reward if isinstance(question.reward, str) else None,
        "legal": legal,
        "group": _maybe(np.ndarray.tolist, question.group),
        "groups": _maybe(plain_index, question.groups),
    }
    plain |= {name: part for name, (part, _) in parts.items()}
    return plain, {name: arrays for name, (_, arrays) in parts.items()}


def _question(plain: dict[str, Any], tree: xr.DataTree) -> Question:
    return Question(
        **{name: plain[name] for name in _SETTINGS},
        expert=_log(plain["expert"], tree["expert"]),
        behavior=_log(plain["behavior"], tree["behavior"]) if "behavior" in plain else None,
        group=_maybe(np.array, plain["group"]),
        groups=_maybe(read_index, plain["groups"]),
        legal=Unsaved("legal was a labelled array") if plain["legal"] == {} else plain["legal"],
        model=_model(plain["model"], tree["model"]),
        reward=plain["reward"] or Unsaved("The reward was a Python function"),
        names=tuple(plain["names"]),
        priors=(None,) * len(plain["names"]),
        vary=tuple(plain["vary"]),
    )


def stored_inference(
    estimation: Estimation, fit: Fit, question: Question, what_ifs: Mapping[str, WhatIf]
) -> Stored:
    asked, groups = _stored_question(question)
    groups["fit"] = xr.Dataset({name: (dims, getattr(fit, name)) for name, dims in _FIT.items()})
    groups |= {name: group.to_dataset() for name, group in estimation.tree.children.items()}
    plain = {name: _maybe(_plain_frame, getattr(estimation, name)) for name in _FRAMES} | {
        "log_likelihood": estimation.log_likelihood,
        "notes": estimation.notes,
        "about": estimation.about,
        "question": asked,
        "states": plain_index(fit.states),
        "actions": plain_index(fit.actions),
        "unsure": fit.unsure,
        "doubts": fit.doubts,
        "what_ifs": {
            name: vars(found) | {"table": _plain_frame(found.table)}
            for name, found in what_ifs.items()
        },
    }
    return Stored("inference", plain, xr.DataTree.from_dict(groups))


def read_inference(stored: Stored) -> tuple[Estimation, Fit, Question, dict[str, WhatIf]]:
    _, plain, tree = stored
    question = _question(plain["question"], tree)
    draws = {name: tree[name].to_dataset() for name in _ARVIZ if name in tree.children}
    estimation = Estimation(
        **{name: _maybe(_frame, plain[name]) for name in _FRAMES},
        log_likelihood=plain["log_likelihood"],
        notes=tuple(plain["notes"]),
        about=plain["about"],
        delta=question.delta,
        tree=xr.DataTree.from_dict(draws),
    )
    fit = Fit(
        **{name: tree["fit"][name].to_numpy() for name in _FIT},
        states=read_index(plain["states"]),
        actions=read_index(plain["actions"]),
        unsure=tuple(plain["unsure"]),
        doubts=tuple(plain["doubts"]),
    )
    what_ifs = {
        name: WhatIf(**found | {"table": _frame(found["table"])})
        for name, found in plain["what_ifs"].items()
    }
    return estimation, fit, question, what_ifs
