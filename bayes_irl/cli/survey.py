"""`bayes-irl inspect`: what a log holds, and a study file to start from."""

import json
import os
import re
from functools import reduce
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np

from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import figure
from bayes_irl.cli.schema import FORMAT_VERSION
from bayes_irl.cli.study_file import StudyFile
from bayes_irl.data.counts import count_transitions, space_of
from bayes_irl.data.labels import unite
from bayes_irl.data.log import Log, concatenate, last_rows
from bayes_irl.data.read.cells import Table, places
from bayes_irl.data.read.columns import label_column
from bayes_irl.data.read.logs import read_log
from bayes_irl.data.read.tables import read_table
from bayes_irl.data.read.trajectories import read_trajectories
from bayes_irl.dynamics.rules.drafting import draft_rules
from bayes_irl.results.text import WIDTH

_USUAL_NAMES = {
    "episode": ("episode", "episode_id", "trajectory", "trajectory_id", "traj_id"),
    "step": ("step", "t", "timestep", "time_step", "period", "time", "date"),
    "state": ("state", "observation", "obs"),
    "action": ("action", "decision", "choice"),
    "next_state": ("next_state", "next_observation", "next_obs"),
    "terminated": ("terminated", "terminal"),  # not "done", which also marks a time limit
}
OPTIONS = (*_USUAL_NAMES, "where")
_NEEDED = ("episode", "state", "action")
_FEW_VISITS, _FEW_EPISODES, _FEW_LABELS = 5, 10, 6
_DRAFT = """\
format_version = {version}

[log]
{reading}

[screen]
# discount = 0.99   # or horizon = 20, a number of decisions, or both
# threshold = 1     # the largest shortfall that counts as compatible
{rules}
[rewards]
# first = {formula}

# [infer]           # to find a reward's parameters, with bayes-irl infer
# reward = {family}
# parameters = ["{parameter}"]
"""
_RULES = """
# These rules fit every transition of this log. Keep only those that you know to be true.
# [screen.model]
"""
_ENDINGS = """\
# Choose how episodes end. A column or a formula may also mark the rows that end one.
# terminated = false   # each log just stops, and the process goes on
# terminated = true    # each episode's last row ends the process"""


def survey(source: Path, given: dict[str, Any], folder: Path) -> tuple[str, str]:
    """What was found, and the draft of a study file that would be kept in `folder`."""
    reading = {key: _plain(key, value) for key, value in given.items()}
    table, guessed = _open(source, reading)
    reading = {key: value for key in OPTIONS if (value := (guessed | reading).get(key)) is not None}
    blocks, log, rules = [_columns(table)], None, dict[str, Any]()
    if guesses := [f"{key} = {_toml(guessed[key])}" for key in guessed if key not in given]:
        blocks.append(fill(f"Guessed from the names, so check: {', '.join(guesses)}.", WIDTH))
    if lacking := [f"--{key}" for key in _NEEDED if key not in reading]:
        blocks.append(f"To see episodes and coverage, name columns with {' and '.join(lacking)}.")
    else:
        try:
            options: dict[str, Any] = {"terminated": False} | reading
            log = read_log(source, **options)
            findings, rules = draft_rules(log)
            blocks.append(describe_log(log, endings_known="terminated" in reading))
            blocks += [f"How the state changes:\n{_bullets(findings)}"] * bool(findings)
        except InputError as error:  # a finding like any other: the columns help to mend it
            blocks.append(fill(f"Read in this way, the log is refused. {error}", WIDTH))
    path = source if source.is_absolute() else Path(os.path.relpath(source, folder))
    return "\n\n".join(blocks), _draft({"path": path.as_posix()} | reading, log, rules)


def describe_study(path: Path) -> str:
    """The logs of a study that may be unfinished, and rules that fit them. No program is run."""
    file = StudyFile(path)
    experts, behavior = file.logs()
    logs = [(log, "expert") for log in experts.values()]
    logs += [] if behavior is None else [(behavior, "behavior")]
    blocks = [f"{log.source}, the {role} log\n{describe_log(log)}" for log, role in logs]
    findings, rules = draft_rules(reduce(concatenate, unite(*(log for log, _ in logs))))
    if findings:
        blocks += [f"How the state changes:\n{_bullets(findings)}", _rules(rules).strip()]
    return "\n\n".join([*file.notes, *blocks])


def _plain(key: str, value: Any) -> Any:
    """An option as a study file holds it."""
    if key == "terminated":
        return {"true": True, "false": False}.get(value.lower(), value)
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _open(source: Path, reading: dict[str, Any]) -> tuple[Table, dict[str, Any]]:
    """The table, and the columns whose names suggest a role."""
    if made := read_trajectories(source, ["state"], ["action"], "episode"):  # Minari's
        roles = {role: role for role in ("episode", "state", "action", "terminated")}
        return made.table, roles
    named = [name for key in _NEEDED for name in np.atleast_1d(reading.get(key, [])).tolist()]
    table, guessed = read_table(source, named), {}
    headings = [str(heading) for heading in table.frame]
    for role, names in _USUAL_NAMES.items():
        found = [headings[at] for name in names for at in places(headings, name)]
        if role == "episode" and not found:
            found = [name for name in headings if re.search(r"(^|[\W_])id$", name, re.I)]
            found = found if len(found) == 1 else []
        if found:
            guessed[role] = found[0]
    if "state" in reading:  # its next state is not the one that goes with "state"
        following = [places(headings, f"next_{name}") for name in np.atleast_1d(reading["state"])]
        guessed.pop("next_state", None)
        if all(following):
            guessed["next_state"] = _plain("", [headings[at[0]] for at in following])
    return table, guessed


def _columns(table: Table) -> str:
    width = min(max(len("column"), *(len(str(name)) for name in table.frame)), 30)
    lines = [
        f"{table.source}: {len(table):,} rows",
        "",
        f"{'column':<{width}}  distinct  missing  values",
    ]
    for name in table.frame:
        try:
            codes, labels, _ = label_column(table, name)
        except InputError:  # a number such as 1,234, which matters only if the column is used
            codes, labels, _ = label_column(table, name, as_text=True)
        start = f"{name!s:<{width}}  {len(labels):>8,}  {np.sum(codes < 0):>7,}  "
        if labels.dtype.kind in "if" and len(labels) > _FEW_LABELS:
            values = f"{labels.min():.7g} to {labels.max():.7g}"
        else:
            values = " ".join(", ".join(map(str, labels[:WIDTH])).split())
        room = max(WIDTH - len(start), 20)
        lines.append(start + (values if len(values) <= room else f"{values[: room - 3]}..."))
    return "\n".join(lines)


def describe_log(log: Log, *, endings_known: bool = True) -> str:
    space = space_of(log)
    visits = count_transitions(log, space).visits[0][space.goes_on]
    lengths = np.diff(last_rows(log), prepend=-1)
    sizes = (
        f"{lengths.min():,} to {lengths.max():,} decisions (median {figure(np.median(lengths))})"
    )
    sizes = sizes if np.ptp(lengths) else f"{lengths[0]:,} decisions each"
    ended = log.terminated.sum()
    endings = f"{ended:,} end the process, {len(lengths) - ended:,} are cut off"
    facts = {
        "Decisions": f"{len(log):,}, over {len(log.states):,} states and "
        f"{len(log.actions):,} actions",
        "Episodes": f"{len(lengths):,}, of {sizes}",
        "Endings": endings if endings_known else "not given, so all count as cut off here",
        "Coverage": f"{np.count_nonzero(visits):,} of {visits.size:,} state-action pairs have an "
        f"outcome, {np.sum(visits >= _FEW_VISITS):,} of them {_FEW_VISITS} or more",
    }
    warnings = [*log.notes, *_warnings(log, visits, lengths)]
    lines = [f"{name:<11}{fact}" for name, fact in facts.items()]
    return "\n".join([*lines, _bullets(warnings)]).rstrip()


def _bullets(texts: list[str]) -> str:
    return "\n".join(fill(x, WIDTH, initial_indent="- ", subsequent_indent="  ") for x in texts)


def _warnings(log: Log, visits: np.ndarray, lengths: np.ndarray) -> list[str]:
    """Rules of thumb."""
    doubts = {
        "Only one action is logged, so every reward is trivial. List the others in actions.": (
            len(log.actions) == 1
        ),
        "Most episodes have one row. Check the episode column.": np.median(lengths) == 1,
        "There are few episodes, so expect wide intervals.": len(lengths) < _FEW_EPISODES,
        f"Most states have fewer than {_FEW_VISITS} outcomes. Merge them with bins, or say "
        "how the columns change under [screen.model].": np.median(visits.sum(axis=1)) < _FEW_VISITS,
        "Pairs with no outcome can leave a verdict undecided. If some cannot be played, say so "
        "with legal.": not visits.all(),
    }
    return [text for text, applies in doubts.items() if applies]


def _toml(value: Any) -> str:
    """JSON's texts, booleans and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False)


def _rules(arguments: dict[str, Any]) -> str:
    """The arguments of a `Dynamics` as a section in comments, with one line for each rule."""

    def key(name: str) -> str:
        return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _toml(name)

    tables = {name: table for name, table in arguments.items() if isinstance(table, dict)}
    pairs = [(f"{name}.{key(k)}", v) for name, table in tables.items() for k, v in table.items()]
    pairs += [(name, value) for name, value in arguments.items() if name not in tables]
    return _RULES * bool(pairs) + "".join(f"# {name} = {_toml(value)}\n" for name, value in pairs)


def _draft(reading: dict[str, Any], log: Log | None, rules: dict[str, Any]) -> str:
    lines = [f"{key} = {_toml(value)}" for key, value in reading.items()]
    lines += [f'# {key} = "a column"' for key in _NEEDED if key not in reading]
    lines += [] if "terminated" in reading else [_ENDINGS]
    term, taken = "", []
    if log is not None:
        name, label = str(log.actions.names[0]), log.actions.get_level_values(0).tolist()[-1]
        term = f"*({name if name.isidentifier() else f'`{name}`'} == {label!r})"
        taken = [*log.states.names, *log.actions.names]
    parameter = "theta" if "cost" in taken else "cost"
    return _DRAFT.format(
        version=FORMAT_VERSION,
        reading="\n".join(lines),
        rules=_rules(rules),
        formula=_toml(f"-1{term}"),
        family=_toml(f"-{parameter}{term}"),
        parameter=parameter,
    )
