"""The two jobs of a study file: its arguments for `screen`, and those for `infer` and `what_if`."""

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import bayes_irl as birl
from bayes_irl._util.arguments import choice
from bayes_irl._util.errors import InputError
from bayes_irl.cli import schema
from bayes_irl.cli.schema import Section, checked, refuse_unknown
from bayes_irl.cli.study_file import StudyFile, within
from bayes_irl.data.formula import Formula
from bayes_irl.results.estimation import what_if_blocks
from bayes_irl.results.exports import group_name
from bayes_irl.results.record import Settings
from bayes_irl.results.rendering import as_text


@dataclass(frozen=True, eq=False)
class Study:
    """A screen with its logs and tables read. Without `by`, the one group is None."""

    file: StudyFile
    experts: dict[Hashable, birl.Log]
    behavior: birl.Log | None
    rewards: dict[str, Any]
    options: dict[str, Any]  # the rest of `screen`'s arguments

    def screen(self, group: Hashable = None) -> birl.Result:
        with within(_place(self.file, group)):
            expert = self.experts[group]
            return birl.screen(expert, self.rewards, behavior=self.behavior, **self.options)

    def doing(self, group: Hashable) -> str:
        return f"Screening {_decisions(self.experts[group])}."

    def answer(self, group: Hashable, show: Callable[[object], None]) -> birl.Result:
        show(result := self.screen(group))
        return result


@dataclass(frozen=True, eq=False)
class InferenceStudy:
    """If parameters vary by group, the one group is None, and its expert holds all the logs."""

    file: StudyFile
    experts: dict[Hashable, Any]
    behavior: birl.Log | None
    options: dict[str, Any]  # the rest of `infer`'s arguments
    changes: list[dict[str, Any]]  # the arguments of each `what_if`
    derive: dict[str, str] | None

    def infer(self, group: Hashable = None) -> "birl.Inference":
        with within(f"{_place(self.file, group)}, [infer]"):
            found = birl.infer(self.experts[group], behavior=self.behavior, **self.options)
            if self.derive:
                found.derived = found.derive(self.derive)
        return found

    def what_ifs(self, found: "birl.Inference") -> dict[str, Any]:
        """Each what-if under the words for its change, and its number if two changes are alike."""
        answers = {}
        for number, change in enumerate(self.changes, 1):
            with self.file.section("what_if"):
                answer = found.what_if(**change)
            name = f"{answer.change} ({number})" if answer.change in answers else answer.change
            answers[name] = answer
        return answers

    def doing(self, group: Hashable) -> str:
        return f"Fitting the reward to {_decisions(self.experts[group])}."

    def answer(self, group: Hashable, show: Callable[[object], None]) -> "birl.Inference":
        """The fit, with the answers in its `what_ifs`."""
        show(found := self.infer(group))
        found.what_ifs.update(self.what_ifs(found))
        for what_if in found.what_ifs.values():
            show(f"\n{as_text(what_if_blocks(what_if, found.checks))}")
        return found


def _decisions(expert: Any) -> str:
    logs = list(expert.values()) if isinstance(expert, dict) else [expert]
    whose = f"{len(logs):,} groups" if len(logs) > 1 else logs[0].source
    return f"{sum(map(len, logs)):,} decisions of {whose}"


def _place(file: StudyFile, group: Hashable) -> str:
    return file.path.name + ("" if group is None else f", group {group_name(group)}")


def read_study(path: str | os.PathLike[str], log: str | os.PathLike[str] | None = None) -> Study:
    """`log`, relative to the working directory, takes the place of the expert's `path`."""
    file = StudyFile(path)
    if "infer" in file.sections and "rewards" not in file.sections:
        raise InputError(f"{file.path.name} has no [rewards] to screen. Run bayes-irl infer on it.")
    with file.section("screen") as keys:
        options = _screen_options(keys, file)
    with file.section("rewards") as keys:
        rewards = _rewards(keys, file)
    return Study(file, *file.logs(log), rewards, options)


def read_inference_study(
    path: str | os.PathLike[str], log: str | os.PathLike[str] | None = None
) -> InferenceStudy:
    """[infer] takes from [screen] each of its keys that it does not give itself."""
    from bayes_irl.inference.summary import derive_formulas  # NumPyro is slow to import

    file = StudyFile(path)
    with file.section("screen") as keys:
        refuse_unknown(keys, schema.ScreenKeys)
        shared = {key: keys[key] for key in keys if key in schema.InferKeys.__struct_fields__}
    with file.section("infer") as keys:
        options = checked(shared | keys, schema.InferKeys)
        if derive := options.pop("derive", None):
            names = options["parameters"]
            derive_formulas(derive, [names] if isinstance(names, str) else list(names))
    with file.section("infer" if "model" in keys else "screen"):
        options["model"] = file.model(options.get("model"))
    with file.section("what_if") as keys:
        sections = keys if isinstance(keys, list) else [keys]
        changes = [_change(own, file) for own in sections] if "what_if" in file.sections else []
    experts: dict[Hashable, Any]
    experts, behavior = file.logs(log)
    if options.get("vary") and not options.get("types") and None not in experts:
        experts = {None: experts}
    return InferenceStudy(file, experts, behavior, options, changes, derive)


def _change(section: Section, file: StudyFile) -> dict[str, Any]:
    """What can be checked without the fit is checked now, so that a slip costs no long run."""
    change = checked(section, schema.WhatIfKeys)
    if isinstance(over := change.get("over"), str):
        choice(over, "over", ("episode", "long-run", "log"))
    for name, text in change["outcomes"].items():
        Formula(str(text), f"outcome {name!r}")
    return change | {"model": file.model(change.get("model"))}


def _screen_options(section: Section, file: StudyFile) -> dict[str, Any]:
    options = checked(section, schema.ScreenKeys)
    legal, model = options.pop("legal", None), options.pop("model", None)
    objective = options.get("objective", "return")
    if choice(objective, "objective", ("return", "ratio", "entropy")) == "entropy":
        options["objective"] = birl.Entropy(options.pop("temperature", 1.0))
    elif "temperature" in options:
        raise InputError('temperature needs objective = "entropy". Add that, or delete this.')
    Settings(**options)  # so that a slip shows before a large log is read
    return options | {"legal": legal, "model": file.model(model)}


def _rewards(section: Section, file: StudyFile) -> dict[str, Any]:
    if not section:
        raise InputError('Name at least one reward, as in cost = "-1".')
    rewards: dict[str, Any] = {}
    for name, entry in section.items():
        with within(repr(name)):
            made = _entry(name, entry, file)
        if twice := made.keys() & rewards.keys():
            raise InputError(f"Two rewards are named {min(twice)!r}. Rename one.")
        rewards |= made
    return rewards


def _entry(name: str, entry: Any, file: StudyFile) -> dict[str, Any]:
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
    paths = file.find(options.pop("path"))
    if not options and len(paths) == 1:
        return {name: paths[0]}
    columns = birl.read_rewards(paths, **options)
    return {name if key.casefold() == "reward" else key: form for key, form in columns.items()}
