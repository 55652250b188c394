"""Which columns of a log hold what, guessed from their headings and their cells."""

import re
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl._util.errors import InputError
from bayes_irl.data.read.cells import Table, heading_key, places
from bayes_irl.data.read.columns import Coded, combine, flag_codes, label_column
from bayes_irl.data.read.request import TIMES, listed
from bayes_irl.data.read.tables import read_table
from bayes_irl.data.read.trajectories import read_trajectories

USUAL_NAMES = {
    "episode": ("episode", "episode_id", "trajectory", "trajectory_id", "traj_id"),
    "step": ("step", "t", "timestep", "time_step", "period", "time", "date"),
    "state": ("state", "observation", "obs"),
    "action": ("action", "decision", "choice"),
    "next_state": ("next_state", "next_observation", "next_obs"),
    "terminated": ("terminated", "terminal"),  # not "done", which also marks a time limit
}
KEYS = (*USUAL_NAMES, "where", "alternative", "cluster", "covariates")
FEW_VALUES = 12
_NEEDED = ("episode", "state", "action")
_PERSISTENT = 0.5  # the correlation of a column's ranks from row to row
_CHOSEN = re.compile(r"choice|chosen|chose|select|pick")
_ALTERNATIVE = re.compile(r"(^|_)(alt|alternative|option|mode|brand|product)(_?id|s)?$")
_IDENTIFIER = re.compile(r"(^|_)(id|person|household|respondent|subject|individual|customer)$")
_WEIGHT = re.compile(r"(^|_)(weights?|wt|wgt)$")
_ROW_NUMBER = re.compile(r"unnamed|(index|row|rownames)$")


def guess_roles(
    source: Path, given: dict[str, Any]
) -> tuple[Table, dict[str, Coded], dict[str, Any], dict[str, Any]]:
    """The table, its columns' labels, the keys of [log] that seem right, and those that may be."""
    table, guessed = _open(source, given)
    columns = {name: _labelled(table, name) for name in table.frame}
    guessed = _long_table(table, columns, guessed | given) or guessed
    covariates, are_all = _covariates(columns, guessed | given)
    if "state" not in guessed | given and ("alternative" in guessed or are_all):
        guessed |= {"state": [], "terminated": False}
    offers: dict[str, Any] = {}
    if covariates:
        is_static = "alternative" in guessed or guessed.get("state") == []
        (guessed if is_static else offers)["covariates"] = covariates
    weights = [name for name in columns if _WEIGHT.search(heading_key(name))]
    if weights and weights[0] not in _named(guessed | given):
        offers["weight"] = weights[0]
    return table, columns, guessed, offers


def lacking_keys(reading: dict[str, Any]) -> list[str]:
    """Where choices need not follow one another, the episodes may go unnamed."""
    stand_alone = "alternative" in reading or reading.get("state") == []
    return [key for key in _NEEDED if key not in reading and not (key == "episode" and stand_alone)]


def _open(source: Path, reading: dict[str, Any]) -> tuple[Table, dict[str, Any]]:
    """The table, and the columns whose names suggest a role."""
    if made := read_trajectories(source, ["state"], ["action"], "episode"):  # Minari's
        roles = {role: role for role in ("episode", "state", "action", "terminated")}
        return made.table, roles
    named = [name for key in _NEEDED for name in listed(reading.get(key))]
    table, guessed = read_table(source, named), dict[str, Any]()
    headings = [str(heading) for heading in table.frame]
    for role, names in USUAL_NAMES.items():
        found = [headings[at] for name in names for at in places(headings, name)]
        if role == "episode" and not found:
            found = [name for name in headings if re.search(r"(^|[\W_])id$", name, re.I)]
            found = found if len(found) == 1 else []
        if found:
            guessed[role] = found[0]
    if "state" in reading:  # its next state is not the one that goes with "state"
        following = [places(headings, f"next_{name}") for name in listed(reading["state"])]
        guessed.pop("next_state", None)
        if all(following):
            found = [headings[at[0]] for at in following]
            guessed["next_state"] = found[0] if len(found) == 1 else found
    return table, guessed


def _labelled(table: Table, name: str) -> Coded:
    try:
        return label_column(table, name)
    except InputError:  # a number such as 1,234, which matters only if the column is used
        return label_column(table, name, as_text=True)


def _long_table(table: Table, columns: dict[str, Coded], known: dict[str, Any]) -> dict[str, Any]:
    """The roles in a table whose rows are alternatives, or nothing.

    There a flag marks one row of each decision, and another column never repeats within one.
    """
    flags = _first(_CHOSEN, [name for name, column in columns.items() if len(column.labels) == 2])
    flags = [name for name in flags if known.get("action", name) == name]
    full = [name for name, column in columns.items() if (column.codes >= 0).all()]
    people = [name for name in full if _IDENTIFIER.search(heading_key(name))]
    people = [name for name in full if name == known.get("episode")] + people
    keys = [[name] for name in full] + [[a, b] for a, b in product(people, full) if a != b]
    for flag in flags:
        try:
            marked = flag_codes(table, flag) == 1
        except InputError:
            continue
        for key in keys:
            if max(len(columns[name].labels) for name in key) > marked.sum():
                continue
            decision = combine([columns[name] for name in key]).codes
            last = ~pd.Index(decision).duplicated(keep="last")
            is_ending = marked[last].all() and not _CHOSEN.search(heading_key(flag))
            if is_ending or last.all() or (np.bincount(decision, marked) != 1).any():
                continue
            if not (options := _alternatives(columns, [n for n in full if n != flag], decision)):
                continue
            roles = {"action": flag, "alternative": options[0], "step": key[-1]}
            for name in people:
                if name != key[-1] and _is_constant(columns[name], decision):
                    is_ordered = len(key) > 1 or columns[key[-1]].labels.dtype.kind in "if"
                    roles["episode" if is_ordered else "cluster"] = name
                    break
            return {role: known[role] for role in ("state", "terminated") if role in known} | roles
    return {}


def _alternatives(columns: dict[str, Coded], names: list[str], decision: np.ndarray) -> list[str]:
    """The columns whose labels recur, though never within a decision. The likeliest is first."""
    found = [
        name
        for name in sorted(names, key=lambda name: len(columns[name].labels))
        if not TIMES.search(heading_key(name))
        and 2 * len(columns[name].labels) <= len(decision)
        and _distinct(decision, columns[name].codes) == len(decision)
    ]
    return _first(_ALTERNATIVE, found)


def _first(pattern: re.Pattern[str], names: list[str]) -> list[str]:
    """The names, with those that match in front."""
    return sorted(names, key=lambda name: not pattern.search(heading_key(name)))


def _distinct(first: np.ndarray, second: np.ndarray) -> int:
    """The number of distinct pairs of codes."""
    return len(pd.unique((first + 1) * (second.max() + 2) + second))


def _is_constant(column: Coded, unit: np.ndarray) -> bool:
    return _distinct(unit, column.codes) == len(pd.unique(unit))


def _named(reading: dict[str, Any]) -> list[Any]:
    return [name for key in KEYS for name in listed(reading.get(key))]


def _covariates(columns: dict[str, Coded], reading: dict[str, Any]) -> tuple[list[str], bool]:
    """The columns that look like covariates, and whether they leave no other for a state."""
    taken = {heading_key(name) for name in _named(reading)}
    spare = [
        name
        for name, column in columns.items()
        if heading_key(name) not in taken
        and not any(p.search(heading_key(name)) for p in (_IDENTIFIER, _WEIGHT, _ROW_NUMBER))
        and len(column.labels) > 1
    ]
    found = [name for name in spare if _is_covariate(columns, name, reading)]
    return found, bool(found) and found == spare and "action" in reading


def _is_covariate(columns: dict[str, Coded], name: str, reading: dict[str, Any]) -> bool:
    """A rule of thumb: it has one value in each episode, or many numbers that do not persist.

    In a long table any numbers will do, or any few labels.
    """
    codes, labels, _ = columns[name]
    if labels.dtype.kind not in "biuf" and len(labels) > FEW_VALUES:
        return False
    episode = [columns[key] for key in listed(reading.get("episode")) if key in columns]
    if "alternative" in reading or (
        episode and _is_constant(columns[name], combine(episode).codes)
    ):
        return True
    is_continuous = labels.dtype.kind == "f" and len(labels) > FEW_VALUES
    return is_continuous and pd.Series(codes).autocorr() < _PERSISTENT
