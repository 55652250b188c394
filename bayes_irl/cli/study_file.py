"""A study file's sections, and the logs and models that they name. `schema` has the keys."""

import os
import re
import runpy
import tomllib
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import bayes_irl as birl
from bayes_irl._util.arguments import whole_number
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.cli import schema
from bayes_irl.cli.schema import FORMAT_VERSION, Section, checked
from bayes_irl.data.read.delimited import decoded
from bayes_irl.data.read.tables import file_names, matching_files

# A no-break space outside quotes, as in text that was copied from a web page.
_STRAY_SPACE = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*')|\xa0""")
_TOML_RULES = (
    'Write key = value, once each, with text in straight quotes ("a"), true and false in lower '
    "case, numbers as 0.5 or 1500, and paths with /."
)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Puts the place in front of the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


class StudyFile:
    """`notes` lists what was assumed on the way."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.notes: list[str] = []
        sections = self._parse()
        if not sections:
            raise InputError(f"{self.path.name} is empty. bayes-irl inspect drafts a study file.")
        with within(self.path.name):
            version = whole_number(sections.pop("format_version", 1), "format_version")
            if version > FORMAT_VERSION:
                raise InputError(
                    f"It has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade bayes_irl."
                )
            given = checked(sections, schema.FileKeys)
        self.sections = {name: keys for name, keys in given.items() if keys is not None}

    def _parse(self) -> Section:
        name = self.path.name
        try:
            text, assumed = decoded(self.path.read_bytes(), name, mend="Save it as UTF-8.")
        except OSError as error:
            raise InputError(
                f"Cannot read {self.path}: {error.strerror}. Check the path."
            ) from None
        if assumed:
            example = re.findall(r"\w*[^\0-\x7f]+\w*", text)[0]
            self.notes.append(
                f"{name} is not UTF-8, and was read as Windows-1252, which gives {example!r}. If "
                "that is garbled, save it as UTF-8."
            )
        text = _STRAY_SPACE.sub(lambda found: found[1] or " ", re.sub(r"\r\n?", "\n", text))
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            line = re.search(r"at line (\d+)", str(error))
            shown = text.split("\n")[int(line[1]) - 1 if line else -1].strip()[:120]
            raise InputError(f"{name} is not TOML. {error}: {shown!r}. {_TOML_RULES}") from error

    @contextmanager
    def section(self, name: str) -> Iterator[Any]:
        """A section's keys. An error in the block names the section."""
        with within(f"{self.path.name}, [{name}]"):
            yield self.sections.get(name, {})

    def find(self, names: Any, key: str = "path") -> list[Path]:
        """The files that a key names, by one path or pattern or by several."""
        found = []
        for name in names if isinstance(names, list) else [names]:
            if not isinstance(name, str) or not name.strip():
                raise InputError(f'Give a file\'s name in quotes, as in {key} = "folder/name".')
            if re.search(r"[\0-\x1f]", name):
                raise InputError(f"{key} reads as {name!r}: a backslash starts an escape. Use /.")
            found += matching_files(name, self.path.parent)
        return found

    def logs(
        self, log: str | os.PathLike[str] | None = None
    ) -> tuple[dict[Hashable, birl.Log], birl.Log | None]:
        """The expert's log for each group, or for None without `by`, and the behavior log.

        `log`, relative to the working directory, takes the place of the expert's `path`.
        """
        with self.section("log") as keys:
            reading = checked(keys, schema.LogKeys)
            named, by = reading.pop("path", None), reading.pop("by", None)
            own = self.find(named) if log is None else matching_files(log)
            experts = birl.read_logs(_source(own), by=by or [], **reading)
        if by is None:
            experts = {None: next(iter(experts.values()))}
        if "behavior" not in self.sections:
            return experts, None
        with self.section("behavior") as keys:
            reading |= {"where": None} | checked(keys, schema.ReadingKeys)
            other = self.find(reading.pop("path")) if "path" in reading else own
            behavior = birl.read_log(_source(other), **reading)
            _refuse_shared_rows(behavior, other, experts.values(), own)
        return experts, behavior

    def model(self, section: Section | None) -> Any:
        """The model of the dynamics that a section such as [screen.model] describes."""
        if section is None:
            return None
        policy = {key: section[key] for key in section if key.startswith("policy_")}
        section = {key: section[key] for key in section if key not in policy}
        policy = checked(policy, schema.DirichletKeys)
        used = {k: key for k in schema.MODELS for key in section if key in k.__struct_fields__}
        if len(used) > 1:
            raise InputError(
                f"{' and '.join(used.values())} belong to different kinds of model. Keep one kind."
            )
        options = checked(section, next(iter(used), schema.DirichletKeys))
        dynamics: Any
        if schema.ProgramKeys in used:
            path = self.find(options.pop("program"), "program")[0]
            dynamics = birl.Program(_function(path, options.pop("function", "program")), **options)
        elif schema.DynamicsKeys in used:
            dynamics = birl.Dynamics(**options)
        else:
            return birl.DirichletModel(**options, **policy)
        return birl.DirichletModel(**policy, dynamics=dynamics) if policy else dynamics


def _source(files: list[Path]) -> Any:
    """A lone path may be the folder of a Minari data set, which a list cannot hold."""
    return files[0] if len(files) == 1 else files


def _refuse_shared_rows(
    behavior: birl.Log, files: list[Path], experts: Collection[birl.Log], own: list[Path]
) -> None:
    def rows(log: birl.Log, name: str) -> np.ndarray:
        return log.row if log.file is None else log.row[log.file == name]

    names = {path.resolve(): name for path, name in zip(own, file_names(own), strict=True)}
    for path, name in zip(files, file_names(files), strict=True):
        if same := names.get(path.resolve()):
            taken = np.concatenate([rows(log, same) for log in experts])
            if len(both := np.intersect1d(rows(behavior, name), taken)):
                raise InputError(
                    f"{name}, row {both[0]} is in the expert's log too, and would count twice. "
                    "Give another path, or keep the two apart with where."
                )


def _function(path: Path, name: str) -> Any:
    """Runs the user's file. A fault in its code is left to show as Python's own traceback."""
    if not path.is_file() or path.suffix != ".py":
        raise InputError(f"program: {path} is no Python file. Check the path.")
    defined = runpy.run_path(str(path), run_name=f"study_program_{path.stem}")
    functions = {key: value for key, value in defined.items() if callable(value)}
    if name not in functions:
        raise InputError(f"{path.name} has no function {name!r}. {suggest(name, functions)}")
    return functions[name]
