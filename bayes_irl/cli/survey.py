"""`bayes-irl inspect`: what a log holds, and a study file to start from."""

import json
import keyword
import os
import re
from itertools import product
from pathlib import Path
from textwrap import fill, shorten
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import WIDTH, figure
from bayes_irl.cli.schema import FORMAT_VERSION
from bayes_irl.cli.study_file import StudyFile
from bayes_irl.data.counts import count_transitions, space_of
from bayes_irl.data.labels import unite
from bayes_irl.data.log import NO_COLUMN, Log, concatenate, last_rows
from bayes_irl.data.read.cells import Table, heading_key, places
from bayes_irl.data.read.columns import Coded, combine, flag_codes, label_column
from bayes_irl.data.read.logs import read_log
from bayes_irl.data.read.request import TIMES, listed
from bayes_irl.data.read.tables import read_table
from bayes_irl.data.read.trajectories import read_trajectories
from bayes_irl.dynamics.rules.drafting import draft_rules

_USUAL_NAMES = {
    "episode": ("episode", "episode_id", "trajectory", "trajectory_id", "traj_id"),
    "step": ("step", "t", "timestep", "time_step", "period", "time", "date"),
    "state": ("state", "observation", "obs"),
    "action": ("action", "decision", "choice"),
    "next_state": ("next_state", "next_observation", "next_obs"),
    "terminated": ("terminated", "terminal"),  # not "done", which also marks a time limit
}
OPTIONS = (*_USUAL_NAMES, "where")
_KEYS = (*OPTIONS, "alternative", "cluster", "covariates")
_NEEDED = ("episode", "state", "action")
_FEW_VISITS, _FEW_EPISODES, _FEW_LABELS, _FEW_VALUES = 5, 10, 6, 12
_PERSISTENT = 0.5  # the correlation of a column's ranks from row to row
_CHOSEN = re.compile(r"choice|chosen|chose|select|pick")
_ALTERNATIVE = re.compile(r"(^|_)(alt|alternative|option|mode|brand|product)(_?id|s)?$")
_IDENTIFIER = re.compile(r"(^|_)(id|person|household|respondent|subject|individual|customer)$")
_WEIGHT = re.compile(r"(^|_)(weights?|wt|wgt)$")
_ROW_NUMBER = re.compile(r"unnamed|(index|row|rownames)$")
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
_STATIC_DRAFT = """\
format_version = {version}

[log]
{reading}

[infer]
discount = 0   # each choice is made for its own sake
{reward}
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
    columns = {name: _labelled(table, name) for name in table.frame}
    guessed = _long_table(table, columns, guessed | reading) or guessed
    covariates, are_all = _covariates(columns, guessed | reading)
    if "state" not in guessed | reading and ("alternative" in guessed or are_all):
        guessed |= {"state": [], "terminated": False}
    offers: dict[str, Any] = {}
    if covariates:
        is_static = "alternative" in guessed or guessed.get("state") == []
        (guessed if is_static else offers)["covariates"] = covariates
    reading = {key: value for key in _KEYS if (value := (guessed | reading).get(key)) is not None}
    weights = [name for name in columns if _WEIGHT.search(heading_key(name))]
    if weights and weights[0] not in _named(reading):
        offers["weight"] = weights[0]

    blocks, log, rules = [_columns(table, columns)], None, dict[str, Any]()
    if "alternative" in reading:
        blocks.append("This is a long table: it has a row for each alternative of a decision.")
    if guesses := [f"{k} = {_toml(guessed[k])}" for k in _KEYS if k in guessed and k not in given]:
        blocks.append(fill(f"Guessed, so check: {', '.join(guesses)}.", WIDTH))
    if "covariates" in offers:
        text = (
            "These columns look like covariates, which a reward may use without their being states"
        )
        blocks.append(fill(f"{text}: {', '.join(covariates)}.", WIDTH))
    if lacking := [f"--{key}" for key in _lacking(reading)]:
        blocks.append(f"To see episodes and coverage, name columns with {' and '.join(lacking)}.")
    else:
        try:
            options: dict[str, Any] = {"terminated": False} | reading
            log = read_log(source, **options)
            findings, rules = _drafted_rules(log)
            blocks += [describe_log(log, endings_known="terminated" in reading), *findings]
        except InputError as error:  # a finding like any other: the columns help to mend it
            blocks.append(fill(f"Read in this way, the log is refused. {error}", WIDTH))
    path = source if source.is_absolute() else Path(os.path.relpath(source, folder))
    return "\n\n".join(blocks), _draft({"path": path.as_posix()} | reading, offers, log, rules)


def describe_study(path: Path) -> str:
    """The logs of a study that may be unfinished, and rules that fit them. No program is run."""
    file = StudyFile(path)
    experts, behavior = file.logs()
    logs = [(log, "expert") for log in experts.values()]
    logs += [] if behavior is None else [(behavior, "behavior")]
    blocks = [f"{log.source}, the {role} log\n{describe_log(log)}" for log, role in logs]
    findings, rules = _drafted_rules(concatenate(*unite(*(log for log, _ in logs))))
    if findings:
        blocks += [*findings, _rules(rules).strip()]
    return "\n\n".join([*file.notes, *blocks])


def _drafted_rules(log: Log) -> tuple[list[str], dict[str, Any]]:
    """A block of text on how the state changes, if anything is found, and rules that say so."""
    findings, rules = ([], {}) if log.states.name == NO_COLUMN else draft_rules(log)
    return [f"How the state changes:\n{_bullets(findings)}"] if findings else [], rules


def _lacking(reading: dict[str, Any]) -> list[str]:
    """Where choices need not follow one another, the episodes may go unnamed."""
    stand_alone = "alternative" in reading or reading.get("state") == []
    return [key for key in _NEEDED if key not in reading and not (key == "episode" and stand_alone)]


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
    return [name for key in _KEYS for name in listed(reading.get(key))]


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
    if labels.dtype.kind not in "biuf" and len(labels) > _FEW_VALUES:
        return False
    episode = [columns[key] for key in listed(reading.get("episode")) if key in columns]
    if "alternative" in reading or (
        episode and _is_constant(columns[name], combine(episode).codes)
    ):
        return True
    is_continuous = labels.dtype.kind == "f" and len(labels) > _FEW_VALUES
    return is_continuous and pd.Series(codes).autocorr() < _PERSISTENT


def _columns(table: Table, columns: dict[str, Coded]) -> str:
    width = min(max(len("column"), *(len(str(name)) for name in table.frame)), 30)
    lines = [
        f"{table.source}: {len(table):,} rows",
        "",
        f"{'column':<{width}}  distinct  missing  values",
    ]
    for name, (codes, labels, _) in columns.items():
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
    if log.states.name == NO_COLUMN:
        shares = np.bincount(log.action, log.weight, len(log.actions))
        chosen = [f"{a} {n / shares.sum():.0%}" for a, n in zip(log.actions, shares, strict=True)]
        facts = {
            "Decisions": f"{len(log):,}, among {len(log.actions):,} actions",
            "Episodes": facts["Episodes"],
            "Chosen": shorten(", ".join(chosen), WIDTH - 11, placeholder=" ..."),
        }
        warnings = list(log.notes)
    if log.offered is not None and not log.offered.all():
        offered = log.offered.sum(axis=1)
        facts["Offered"] = f"{offered.min():,} to {offered.max():,} actions in a decision"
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
    lines = [f"# {name} = {_toml(value)}\n" for name, value in pairs]
    return "".join([_RULES, *lines]) if lines else ""


def _draft(
    reading: dict[str, Any], offers: dict[str, Any], log: Log | None, rules: dict[str, Any]
) -> str:
    """`offers` are keys that the user may want, which are written as comments."""
    lines = [f"{key} = {_toml(value)}" for key, value in reading.items()]
    for key in _lacking(reading):
        lines.append(f'# {key} = "a column"' + ("   # or [] for none" if key == "state" else ""))
    lines += [f"# {key} = {_toml(value)}" for key, value in offers.items()]
    lines += [] if "terminated" in reading else [_ENDINGS]
    if log is not None and log.states.name == NO_COLUMN:
        return _STATIC_DRAFT.format(
            version=FORMAT_VERSION, reading="\n".join(lines), reward=_logit(log)
        )
    term, taken = "", []
    if log is not None:
        term = f"*{_is_action(log, log.actions.get_level_values(0).tolist()[-1])}"
        taken = [*log.states.names, *log.actions.names, *log.covariates]
    parameter = "theta" if "cost" in taken else "cost"
    return _DRAFT.format(
        version=FORMAT_VERSION,
        reading="\n".join(lines),
        rules=_rules(rules),
        formula=_toml(f"-1{term}"),
        family=_toml(f"-{parameter}{term}"),
        parameter=parameter,
    )


def _logit(log: Log) -> str:
    """The keys of a linear reward: a constant for each action but the first, and slopes.

    A slope goes with each number that differs between the alternatives or, if none does, with
    each number at each of those actions. Numbered alternatives have no constants of their own.
    """
    numbers = {str(name): x for name, x in log.covariates.items() if x.dtype.kind == "f"}
    others = log.actions.get_level_values(0).unique().tolist()[1:_FEW_VALUES]
    constants = {f"is_{label}": _is_action(log, label) for label in others}
    terms = {f"b_{name}": _quoted(name) for name, x in numbers.items() if x.shape[1] > 1}
    if not terms:
        pairs = product(numbers, others)
        terms = {f"b_{name}_{a}": f"{_quoted(name)}*{_is_action(log, a)}" for name, a in pairs}
    elif log.actions.dtype.kind in "iuf":
        constants = {}
    named: dict[str, str] = {}
    for name, term in (constants | terms).items():
        name = re.sub(r"\W+", "_", name).strip("_")
        while name in named or name in log.covariates or name in log.actions.names:
            name += "_"
        named[name] = term
    reward = " + ".join(f"{name}*{term}" for name, term in named.items())
    return f"reward = {_toml(reward)}\nparameters = {_toml(list(named))}"


def _is_action(log: Log, label: Any) -> str:
    return f"({_quoted(str(log.actions.names[0]))} == {label!r})"


def _quoted(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"
