"""Study files: the logs, rewards and settings of a study, in TOML. `schema` has the keys."""

import os
import re
import runpy
import tomllib
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import bayes_irl as birl
from bayes_irl._util.arguments import choice, whole_number
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.cli import schema
from bayes_irl.cli.schema import FORMAT_VERSION, Section, checked
from bayes_irl.data.delimited import decode

# A no-break space outside quotes, as in text that was copied from a web page.
_STRAY_SPACE = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*')|\xa0""")
_TOML_RULES = (
    'Write key = value, once each, with text in straight quotes ("a"), true and false in lower '
    "case, numbers as 0.5 or 1500, and paths with /."
)


@dataclass(frozen=True, eq=False)
class Study:
    """A study file with its logs and tables read. Without `by`, the one group is None."""

    name: str
    experts: dict[Hashable, birl.Log]
    behavior: birl.Log | None
    rewards: dict[str, Any]
    options: dict[str, Any]  # the rest of `screen`'s arguments
    files: list[Path]  # all that it reads

    def screen(self, group: Hashable = None) -> birl.Result:
        with _at(self.name if group is None else f"{self.name}, group {group_name(group)}"):
            expert = self.experts[group]
            return birl.screen(expert, self.rewards, behavior=self.behavior, **self.options)


def group_name(group: Hashable) -> str:
    return ", ".join(map(str, group)) if isinstance(group, tuple) else str(group)


def read_study(path: str | os.PathLike[str], log: str | os.PathLike[str] | None = None) -> Study:
    """`log`, relative to the working directory, takes the place of the expert's `path`."""
    path = Path(path).expanduser()
    sections, folder = _sections(path), _Folder(path)
    with _at(f"{path.name}, [screen]"):
        options = _options(sections.get("screen", {}), folder)
    with _at(f"{path.name}, [rewards]"):
        rewards = _rewards(sections.get("rewards", {}), folder)
    experts, behavior = _logs(sections, folder, log)
    return Study(path.name, experts, behavior, rewards, options, folder.files)


def read_study_logs(path: Path) -> list[tuple[str, birl.Log]]:
    """The logs and their roles, of a study that may be unfinished. No program is run."""
    experts, behavior = _logs(_sections(path), _Folder(path), None)
    logs = [("expert", log) for log in experts.values()]
    return logs if behavior is None else [*logs, ("behavior", behavior)]


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


class _Folder:
    """Finds the files that a study names, and remembers them."""

    def __init__(self, study: Path) -> None:
        self.study, self.files = study, [study]

    def find(self, name: Any, key: str = "path") -> Path:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f'Give a file\'s name in quotes, as in {key} = "folder/name".')
        if re.search(r"[\0-\x1f]", name):
            raise InputError(f"{key} reads as {name!r}: a backslash starts an escape. Use /.")
        self.files.append(self.study.parent / os.path.expanduser(name))
        return self.files[-1]


def _parse(path: Path) -> Section:
    try:
        text = decode(path.read_bytes(), path.name)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    text = _STRAY_SPACE.sub(lambda found: found[1] or " ", re.sub(r"\r\n?", "\n", text))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        shown = text.split("\n")[int(line[1]) - 1 if line else -1].strip()[:120]
        raise InputError(f"{path.name} is not TOML. {error}: {shown!r}. {_TOML_RULES}") from error


def _sections(path: Path) -> dict[str, Section]:
    sections = _parse(path)
    if not sections:
        raise InputError(f"{path.name} is empty. bayes-irl inspect drafts a study file.")
    with _at(path.name):
        version = whole_number(sections.pop("format_version", 1), "format_version")
        if version > FORMAT_VERSION:
            raise InputError(
                f"It has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade bayes_irl."
            )
        return checked(sections, schema.FileKeys)


def _logs(
    sections: dict[str, Section], folder: _Folder, log: str | os.PathLike[str] | None
) -> tuple[dict[Hashable, birl.Log], birl.Log | None]:
    with _at(f"{folder.study.name}, [log]"):
        reading = checked(sections.get("log", {}), schema.LogKeys)
        named, by = reading.pop("path", None), reading.pop("by", [])
        source = folder.find(named) if log is None else Path(log).expanduser()
        folder.files.append(source)
        experts = birl.read_logs(source, by=by, **reading)
    if by == []:
        experts = {None: next(iter(experts.values()))}
    if "behavior" not in sections:
        return experts, None
    with _at(f"{folder.study.name}, [behavior]"):
        reading |= {"where": None} | checked(sections["behavior"], schema.ReadingKeys)
        other = folder.find(reading.pop("path")) if "path" in reading else source
        behavior = birl.read_log(other, **reading)
        if other.samefile(source):
            _refuse_shared_rows(behavior, experts.values())
    return experts, behavior


def _refuse_shared_rows(behavior: birl.Log, experts: Collection[birl.Log]) -> None:
    shared = np.intersect1d(behavior.row, np.concatenate([log.row for log in experts]))
    if len(shared):
        raise InputError(
            f"{behavior.source}, row {shared[0]} is in the expert's log too, and would count "
            "twice. Give another path, or keep the two apart with where."
        )


def _options(section: Section, folder: _Folder) -> dict[str, Any]:
    from bayes_irl.results.settings import Settings

    options = checked(section, schema.ScreenKeys)
    others = {"legal": options.pop("legal", None), "model": options.pop("model", None)}
    objective = options.get("objective", "return")
    if choice(objective, "objective", ("return", "ratio", "entropy")) == "entropy":
        options["objective"] = birl.Entropy(options.pop("temperature", 1.0))
    elif "temperature" in options:
        raise InputError('temperature needs objective = "entropy". Add that, or delete this.')
    Settings(**options)  # so that a slip shows before a large log is read
    return options | others | {"model": _model(others["model"], folder)}


def _model(section: Section | None, folder: _Folder) -> Any:
    if section is None:
        return None
    used = {keys: key for keys in schema.MODELS for key in section if key in keys.__struct_fields__}
    if len(used) > 1:
        raise InputError(
            f"{' and '.join(used.values())} belong to different kinds of model. Keep one kind."
        )
    options = checked(section, next(iter(used), schema.DirichletKeys))
    if schema.ProgramKeys in used:
        path = folder.find(options.pop("program"), "program")
        return birl.Program(_function(path, options.pop("function", "program")), **options)
    return birl.DirichletModel(**options)


def _function(path: Path, name: str) -> Any:
    """Runs the user's file. A fault in its code is left to show as Python's own traceback."""
    if not path.is_file() or path.suffix != ".py":
        raise InputError(f"program: {path} is no Python file. Check the path.")
    defined = runpy.run_path(str(path), run_name=f"study_program_{path.stem}")
    functions = {key: value for key, value in defined.items() if callable(value)}
    if name not in functions:
        raise InputError(f"{path.name} has no function {name!r}. {suggest(name, functions)}")
    return functions[name]


def _rewards(section: Section, folder: _Folder) -> dict[str, Any]:
    if not section:
        raise InputError('Name at least one reward, as in cost = "-1".')
    rewards: dict[str, Any] = {}
    for name, entry in section.items():
        with _at(repr(name)):
            made = _entry(name, entry, folder)
        for twice in sorted(made.keys() & rewards.keys()):
            raise InputError(f"Two rewards are named {twice!r}. Rename one.")
        rewards |= made
    return rewards


def _entry(name: str, entry: Any, folder: _Folder) -> dict[str, Any]:
    """The rewards that one entry stands for."""
    if isinstance(entry, str | int | float) and not isinstance(entry, bool):
        return {name: entry}
    if not isinstance(entry, dict) or not entry.keys() & {"path", "keys", "formula", "grid"}:
        raise InputError(
            'Give a formula in quotes, a number, { path = "table.csv" }, or { formula = "...", '
            "grid = { ... } }. Put a name that has a dot in quotes."
        )
    if entry.keys() & {"formula", "grid"}:
        points = birl.reward_grid(checked(entry, schema.GridKeys)["formula"], **entry["grid"])
        return {f"{name}: {values}": formula for values, formula in points.items()}
    options = checked(entry, schema.TableKeys)
    path = folder.find(options.pop("path"))
    if not options:
        return {name: path}
    columns = birl.read_rewards(path, **options)
    return {name if key.casefold() == "reward" else key: form for key, form in columns.items()}
