"""Lists of trajectories and Minari data sets, as tables with a final observation per episode."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_irl._util.errors import InputError, require
from bayes_irl.data.tables import Table, read_table


class Trajectories(NamedTuple):
    """The table has `episode`, `step`, the state and action columns and, if known, `terminated`."""

    table: Table
    state: list[str]
    action: list[str]


def read_trajectories(
    source: Any, state: list[str], action: list[str], episode: str
) -> Trajectories | None:
    """None if the source is a table. `state` and `action` name the columns that are made."""
    if isinstance(source, pd.DataFrame):
        return None
    name = "trajectories"
    if isinstance(source, str | os.PathLike):
        source = _open_minari(Path(source).expanduser())
        if source is None:
            return None
    if hasattr(source, "iterate_episodes"):
        name = str(source.id)
        source = [
            (e.observations, e.actions, bool(np.any(e.terminations[-1:])))
            for e in source.iterate_episodes()
        ]
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise InputError(
            "A log is read from a path, a pandas DataFrame, a Minari data set or a list of "
            f"trajectories, not from a {type(source).__name__}."
        )
    parts = [_unpack(item, i, state, action) for i, item in enumerate(source)]
    if not parts:
        raise InputError("There are no trajectories. Give at least one.")
    return _tabulate(parts, name, episode)


def _open_minari(path: Path) -> Any:
    found = [d for d in (path / "data", path) if os.path.isfile(d / "metadata.json")]
    if not found:
        return None
    minari = require("minari", "minari")
    try:
        metadata = json.loads((found[0] / "metadata.json").read_bytes())
        # Without the spaces, Minari would build the stored environment, which runs its code.
        if not (metadata.get("observation_space") and metadata.get("action_space")):
            raise ValueError("metadata.json lacks observation_space or action_space")
        return minari.MinariDataset(found[0])
    except (OSError, ValueError, KeyError, AssertionError, AttributeError, ImportError) as error:
        raise InputError(
            f"{path} cannot be read as a Minari data set: {error}. Save it again with Minari 0.5."
        ) from error


class _Episode(NamedTuple):
    states: dict[str, np.ndarray]
    actions: dict[str, np.ndarray]
    length: int
    terminal: bool | None


def _unpack(item: Any, number: int, state: list[str], action: list[str]) -> _Episode:
    if hasattr(item, "obs") and hasattr(item, "acts"):
        item = (item.obs, item.acts, getattr(item, "terminal", None))
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise InputError(
            f"Trajectory {number} must have .obs and .acts, or be a pair (observations, actions)."
        )
    terminal = item[2] if len(item) == 3 else None
    if terminal is not None and (np.ndim(terminal) or terminal not in (0, 1)):
        raise InputError(f"Trajectory {number}: whether it is terminal must be True or False.")
    states, actions = _named(item[0], state, number), _named(item[1], action, number)
    seen, acted = ({len(column) for column in part.values()} for part in (states, actions))
    if len(acted) != 1 or seen != {max(acted) + 1}:
        raise InputError(
            f"Trajectory {number} has {max(seen)} observations and {max(acted)} actions. It needs "
            "one more observation than actions; end with None if the last one is unknown."
        )
    return _Episode(states, actions, max(acted), terminal)


def _named(values: Any, names: list[str], number: int) -> dict[str, np.ndarray]:
    """One column for each part of an observation or action."""
    try:
        columns = _split(values, names[0])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Trajectory {number}: each {names[0]} must be a label, or equally many labels."
        ) from error
    if len(names) == 1 or not len(next(iter(columns.values()))):
        return columns
    if set(names) <= set(columns):
        return {name: columns[name] for name in names}
    if len(names) != len(columns) or isinstance(values, Mapping):
        raise InputError(f"Trajectory {number} has the parts {list(columns)}, not {names}.")
    return dict(zip(names, columns.values(), strict=True))


def _split(values: Any, name: str) -> dict[str, np.ndarray]:
    if isinstance(values, Mapping):
        return {k: v for key in values for k, v in _split(values[key], str(key)).items()}
    if isinstance(values, tuple) and values and all(isinstance(v, np.ndarray) for v in values):
        return _split({f"{name}_{i}": part for i, part in enumerate(values)}, name)  # as in Minari
    array = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if array.ndim == 1 and array.dtype == object:
        shapes = {np.shape(value) for value in array if value is not None}
        if shapes - {()}:  # vectors, and None for an unknown one
            gap = np.full(shapes.pop(), None)
            array = np.stack([gap if v is None else np.asarray(v, object) for v in array])
    if not len(array) or array.size == len(array):
        return {name: array.reshape(len(array))}
    return {f"{name}_{i}": column for i, column in enumerate(array.reshape(len(array), -1).T)}


def _tabulate(parts: Sequence[_Episode], source: str, episode: str) -> Trajectories:
    acting = [part for part in parts if part.length]
    if not acting:
        raise InputError(f"{source}: no trajectory has an action.")
    state, action = list(acting[0].states), list(acting[0].actions)
    for number, part in enumerate(parts):
        if list(part.states) != state or (part.length and list(part.actions) != action):
            raise InputError(f"Trajectory {number} has other parts than {state} and {action}.")
    names = [episode, "step", "terminated", *state, *action]
    if len(set(names)) < len(names):
        raise InputError(f"{source}: the columns {names} need different names.")
    sizes = np.array([part.length + 1 for part in parts])
    final = np.zeros(sizes.sum(), bool)
    final[np.cumsum(sizes) - 1] = True
    columns: dict[str, Any] = {
        episode: np.repeat(np.arange(len(parts)), sizes),
        "step": np.arange(len(final)) - np.repeat(np.cumsum(sizes) - sizes, sizes),
        **{name: np.concatenate([part.states[name] for part in parts]) for name in state},
    }
    for name in action:
        played = pd.Series(np.concatenate([part.actions[name] for part in acting]))
        columns[name] = played.astype(object).set_axis(np.flatnonzero(~final))
    if all(part.terminal is not None for part in parts):
        columns["terminated"] = final & np.repeat([bool(part.terminal) for part in parts], sizes)
    table = read_table(pd.DataFrame(columns, index=pd.RangeIndex(len(final))))
    return Trajectories(replace(table, source=source), state, action)
