"""`bayes-irl inspect`: what a log holds, and a study file to start from."""

import os
from pathlib import Path
from textwrap import fill, shorten
from typing import Any

import numpy as np

from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import WIDTH, figure
from bayes_irl.cli.draft import draft_study, rules_section, toml
from bayes_irl.cli.guesses import KEYS, USUAL_NAMES, guess_roles, lacking_keys
from bayes_irl.cli.study_file import StudyFile
from bayes_irl.data.counts import count_transitions, space_of
from bayes_irl.data.labels import unite
from bayes_irl.data.log import NO_COLUMN, Log, concatenate, last_rows
from bayes_irl.data.read.cells import Table
from bayes_irl.data.read.columns import Coded
from bayes_irl.data.read.logs import read_log
from bayes_irl.dynamics.rules.drafting import draft_rules

OPTIONS = (*USUAL_NAMES, "where")
_FEW_VISITS, _FEW_EPISODES, _FEW_LABELS = 5, 10, 6


def survey(source: Path, given: dict[str, Any], folder: Path) -> tuple[str, str]:
    """What was found, and the draft of a study file that would be kept in `folder`."""
    reading = {key: _plain(key, value) for key, value in given.items()}
    table, columns, guessed, offers = guess_roles(source, reading)
    reading = {key: value for key in KEYS if (value := (guessed | reading).get(key)) is not None}

    blocks, log, rules = [_columns(table, columns)], None, dict[str, Any]()
    if "alternative" in reading:
        blocks.append("This is a long table: it has a row for each alternative of a decision.")
    if guesses := [f"{k} = {toml(guessed[k])}" for k in KEYS if k in guessed and k not in given]:
        blocks.append(fill(f"Guessed, so check: {', '.join(guesses)}.", WIDTH))
    if "covariates" in offers:
        text = (
            "These columns look like covariates, which a reward may use without their being "
            f"states: {', '.join(offers['covariates'])}."
        )
        blocks.append(fill(text, WIDTH))
    if lacking := [f"--{key}" for key in lacking_keys(reading)]:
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
    return "\n\n".join(blocks), draft_study({"path": path.as_posix()} | reading, offers, log, rules)


def describe_study(path: Path) -> str:
    """The logs of a study that may be unfinished, and rules that fit them. No program is run."""
    file = StudyFile(path)
    experts, behavior = file.logs()
    logs = [(log, "expert") for log in experts.values()]
    logs += [] if behavior is None else [(behavior, "behavior")]
    blocks = [f"{log.source}, the {role} log\n{describe_log(log)}" for log, role in logs]
    findings, rules = _drafted_rules(concatenate(*unite(*(log for log, _ in logs))))
    if findings:
        blocks += [*findings, rules_section(rules).strip()]
    return "\n\n".join([*file.notes, *blocks])


def _drafted_rules(log: Log) -> tuple[list[str], dict[str, Any]]:
    """A block of text on how the state changes, if anything is found, and rules that say so."""
    findings, rules = ([], {}) if log.states.name == NO_COLUMN else draft_rules(log)
    return [f"How the state changes:\n{_bullets(findings)}"] if findings else [], rules


def _plain(key: str, value: Any) -> Any:
    """An option as a study file holds it."""
    if key == "terminated":
        return {"true": True, "false": False}.get(value.lower(), value)
    return value[0] if isinstance(value, list) and len(value) == 1 else value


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
