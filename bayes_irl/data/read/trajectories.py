"""Lists of trajectories and Minari data sets, as tables with a final observation per episode."""

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_irl._util.arguments import flag
from bayes_irl._util.errors import InputError, require
from bayes_irl.data.read.cells import Table
from bayes_irl.data.read.tables import is_table, read_table

Key = tuple[str | int, ...]
"""Where a part lies in an observation or action: its keys and positions, from the outside in."""


class Trajectories(NamedTuple):
    """The table has `episode`, `step`, the state and action columns and, if known, `terminated`."""

    table: Table
    state: list[str]
    action: list[str]


def read_trajectories(
    source: Any, state: list[str], action: list[str], episode: str
) -> Trajectories | None:
    """None if the source is a table or several. `state` and `action` name the columns made."""
    name = "trajectories"
    if isinstance(source, str | os.PathLike):
        source = _open_minari(source)
    if is_table(source):
        return None
    if hasattr(source, "iterate_episodes"):
        name, source = str(source.id), source.iterate_episodes()
    if isinstance(source, Mapping | bytes) or not np.iterable(source):
        raise InputError(
            "A log is read from a path, a DataFrame, a Minari data set or a list of files or "
            f"trajectories, not from a {type(source).__name__}."
        )
    if not (items := list(source)):
        raise InputError("There are no trajectories or files. Give at least one.")
    if is_table(items[0]):
        return None
    ids = pd.Index([getattr(item, "id", None) for item in items])  # Minari's
    ids = ids if ids.is_unique and not ids.hasnans else pd.RangeIndex(len(items))
    return _tabulate(_episodes(items), name, ids.rename(episode), state, action)


def _open_minari(source: str | os.PathLike) -> Any:
    """The data set in this folder, or else the path as it is."""
    path = Path(os.path.expanduser(source))
    found = [d for d in (path / "data", path) if os.path.isfile(d / "metadata.json")]
    if not found:
        return source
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
    states: dict[Key, np.ndarray]
    actions: dict[Key, np.ndarray]
    length: int
    terminal: bool | None


def _episodes(items: Sequence[Any]) -> list[_Episode]:
    """A tuple of arrays holds one for each part, as in Minari, or else one for each step."""
    errors = []
    for by_part in itertools.product((True, False), repeat=2):
        try:
            return [_unpack(item, number, by_part) for number, item in enumerate(items)]
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _unpack(item: Any, number: int, by_part: Sequence[bool]) -> _Episode:
    if hasattr(item, "obs") and hasattr(item, "acts"):
        item = (item.obs, item.acts, getattr(item, "terminal", None))
    elif all(hasattr(item, name) for name in ("observations", "actions", "terminations")):
        item = (item.observations, item.actions, bool(np.any(item.terminations[-1:])))
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise InputError(
            f"Trajectory {number} must have .obs and .acts, or be a pair (observations, actions)."
        )
    terminal = item[2] if len(item) == 3 else None
    if terminal is not None:
        terminal = flag(terminal, f"Trajectory {number}: whether it is terminal")
    try:
        states, actions = _parts(item[0], by_part[0]), _parts(item[1], by_part[1])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Trajectory {number}: each observation and action must be a label, or equally many "
            "labels."
        ) from error
    seen, acted = ({len(column) for column in part.values()} or {0} for part in (states, actions))
    if len(acted) != 1 or seen != {max(acted) + 1}:
        raise InputError(
            f"Trajectory {number} has {max(seen)} observations and {max(acted)} actions. It needs "
            "one more observation than actions; end with None if the last one is unknown."
        )
    return _Episode(states, actions, max(acted), terminal)


def _parts(values: Any, by_part: bool) -> dict[Key, np.ndarray]:
    """One column for each part of a sequence of observations or actions."""
    if isinstance(values, Mapping):
        return _nested({str(key): _parts(values[key], by_part) for key in values})
    if by_part and isinstance(values, tuple) and _holds_arrays(values):
        return _nested({i: _parts(part, by_part) for i, part in enumerate(values)})
    if not isinstance(values, list | tuple) and np.asarray(values).dtype != object:
        array = np.asarray(values)
        columns = array.reshape(len(array), -1).T if len(array) else [array.ravel()]
        return _numbered({(i,): column for i, column in enumerate(columns)})
    steps = [step.tolist() if hasattr(step, "tolist") else step for step in values]
    known = [step for step in steps if step is not None]  # None stands for an unknown one
    shapes = {_keys(step) for step in known}
    if shapes <= {None}:
        return {(): np.array(steps, object)}
    if len(shapes) > 1:
        raise ValueError("the steps differ in shape")
    keys = known[0] if isinstance(known[0], Mapping) else range(len(known[0]))
    inner = {key: [None if step is None else step[key] for step in steps] for key in keys}
    if isinstance(known[0], Mapping):
        return _parts(inner, by_part=False)
    return _numbered(_nested({i: _parts(part, by_part=False) for i, part in inner.items()}))


def _keys(step: Any) -> frozenset | int | None:
    if isinstance(step, Mapping):
        return frozenset(step)
    return len(step) if isinstance(step, list | tuple) else None


def _holds_arrays(values: Any) -> bool:
    if isinstance(values, tuple | Mapping):
        parts = values.values() if isinstance(values, Mapping) else values
        return bool(values) and all(map(_holds_arrays, parts))
    return isinstance(values, np.ndarray) and values.ndim > 0


def _nested(parts: Mapping[Any, dict[Key, np.ndarray]]) -> dict[Key, np.ndarray]:
    return {(outer, *key): column for outer in parts for key, column in parts[outer].items()}


def _numbered(parts: dict[Key, np.ndarray]) -> dict[Key, np.ndarray]:
    """The cells of a vector or a matrix are counted straight through, and a lone one not at all."""
    if any(isinstance(piece, str) for key in parts for piece in key):
        return parts
    return {(i,) if len(parts) > 1 else (): column for i, column in enumerate(parts.values())}


def _names(keys: Sequence[Key], given: list[str], role: str, taken: list[str]) -> dict[Key, str]:
    """A part is named from its innermost key, or from all its keys if that name is taken."""

    def name(key: Key, inner: bool) -> str:
        words = [i for i, piece in enumerate(key) if isinstance(piece, str)]
        pieces = (
            key[words[-1] :] if words and inner else key if words[:1] == [0] else (given[0], *key)
        )
        return "_".join(map(str, pieces))

    short = [name(key, inner=True) for key in keys]
    names = {key: name(key, inner=short.count(s) == 1) for key, s in zip(keys, short, strict=True)}
    names = {key: f"{role}_{n}" if n in taken and key else n for key, n in names.items()}
    own = {name: key for key, name in names.items()}
    if given != [role] and set(given) <= set(own) and len(own) == len(names):
        return {own[name]: name for name in given}
    if len(given) == 1:
        return names
    if len(given) != len(keys) or any(isinstance(key[0], str) for key in keys):
        raise InputError(f"The trajectories have the parts {list(names.values())}, not {given}.")
    return dict(zip(keys, given, strict=True))


def _tabulate(
    parts: Sequence[_Episode], source: str, ids: pd.Index, state: list[str], action: list[str]
) -> Trajectories:
    acting = [part for part in parts if part.length]
    if not acting:
        raise InputError(f"{source}: no trajectory has an action.")
    first, names = acting[0], [ids.name, "step", "terminated"]
    states = _names(list(first.states), state, "state", names)
    actions = _names(list(first.actions), action, "action", [*names, *states.values()])
    names += [*states.values(), *actions.values()]
    if len(set(names)) < len(names):
        raise InputError(f"{source}: the columns {names} need different names.")
    for number, part in enumerate(parts):
        acts_alike = not part.length or part.actions.keys() == first.actions.keys()
        if part.states.keys() != first.states.keys() or not acts_alike:
            raise InputError(f"Trajectory {number} has other parts than {names[3:]}.")
    sizes = np.array([part.length + 1 for part in parts])
    final = np.zeros(sizes.sum(), bool)
    final[np.cumsum(sizes) - 1] = True
    columns: dict[str, Any] = {
        ids.name: np.repeat(ids.to_numpy(), sizes),
        "step": np.arange(len(final)) - np.repeat(np.cumsum(sizes) - sizes, sizes),
        **{name: _joined([part.states[key] for part in parts]) for key, name in states.items()},
    }
    for key, name in actions.items():
        played = pd.Series(_joined([part.actions[key] for part in acting]), np.flatnonzero(~final))
        columns[name] = played if played.dtype.kind == "f" else played.astype(object)
    if all(part.terminal is not None for part in parts):
        columns["terminated"] = final & np.repeat([bool(part.terminal) for part in parts], sizes)
    notes = tuple(
        f"The {role} columns are {', '.join(made.values())}: none is called {given[0]!r}."
        for role, given, made in (("state", state, states), ("action", action, actions))
        if given != [role] and not any(name.startswith(given[0]) for name in made.values())
    )
    table = read_table(pd.DataFrame(columns, index=pd.RangeIndex(len(final))))
    return Trajectories(
        replace(table, source=source, notes=notes), [*states.values()], [*actions.values()]
    )


def _joined(columns: list[np.ndarray]) -> np.ndarray:
    """NumPy would make text of numbers that meet text, and floats of large integers."""
    alike = len({column.dtype.kind for column in columns}) == 1
    return np.concatenate(columns, dtype=None if alike else object)
