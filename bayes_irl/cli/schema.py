"""The keys of a study file, as docs/study-files.md describes them.

msgspec checks keys and types, and the library checks values. A key that is left out takes the
library's default. A released key keeps its meaning, and the samples among the tests never change.
"""

import re
from typing import Annotated, Any, Literal, get_type_hints

import msgspec

from bayes_irl._util.errors import InputError, suggest

FORMAT_VERSION = 1

Section = dict[str, Any]
Part = Annotated[Section | None, "a section, under one heading of its own"]
Pairs = Annotated[Section | None, "written { name = ..., other = ... }"]
Number = Annotated[int | float | None, "a number"]
NumberOrName = Annotated[int | float | str | None, "a number, or a parameter's name in quotes"]
Flag = Annotated[bool | Literal[0, 1] | None, "true or false"]
Text = Annotated[str | None, "text in quotes"]
Listed = Annotated[list[Any] | None, "a list, in square brackets"]
Columns = Annotated[str | int | list[str | int] | None, "a column's name in quotes, or a list"]
File = Annotated[str, 'the name of a file in quotes, as in "folder/name"']


class Keys(msgspec.Struct):
    """A section's keys. The text in each annotation says what the key must be."""


class FileKeys(Keys):
    format_version: Number = None
    log: Part = None
    behavior: Part = None
    screen: Part = None
    rewards: Part = None
    infer: Part = None
    what_if: Annotated[Section | list[Section] | None, "a section, or several [[what_if]]"] = None


class ReadingKeys(Keys):
    path: Annotated[str | list[str] | None, "the name of a file in quotes, or a list"] = None
    episode: Columns = None
    state: Columns = None
    action: Columns = None
    step: Columns = None
    next_state: Columns = None
    cluster: Columns = None
    covariates: Columns = None
    alternative: Columns = None
    weight: Columns = None
    origin: Any = None
    terminated: Annotated[bool | str | None, "true, false, or a column or formula in quotes"] = None
    where: Text = None
    states: Listed = None
    actions: Listed = None
    endings: Any = None
    bins: Pairs = None
    missing: Any = None
    decimal: Text = None
    encoding: Text = None


class LogKeys(ReadingKeys):
    by: Columns = None


class ScreenKeys(Keys):
    threshold: Annotated[int | float, "a number, the largest shortfall that counts as compatible"]
    horizon: Number = None
    discount: Number = None
    suboptimality: Listed = None
    scale: Text = None
    delta: Number = None
    draws: Number = None
    seed: Number = None
    uncovered: Text = None
    objective: Text = None
    temperature: Number = None
    legal: Any = None
    model: Part = None


class InferKeys(Keys):
    reward: Annotated[str, 'a formula in quotes, such as "-theta*state"']
    parameters: Annotated[
        str | list[str] | Section, 'their names, as in ["a", "b"], or { a = "Normal(0, 10)" }'
    ]
    horizon: Number = None
    discount: NumberOrName = None
    temperature: NumberOrName = None
    vary: Annotated[str | list[str] | None, 'a list of parameters, as in ["a"]'] = None
    types: Number = None
    shares: Annotated[str | list[str] | None, 'a list of formulas, as in ["age > 40"]'] = None
    derive: Annotated[dict[str, str] | None, 'names and formulas, as in { ratio = "a/b" }'] = None
    delta: Number = None
    draws: Number = None
    seed: Number = None
    legal: Any = None
    model: Part = None


class WhatIfKeys(Keys):
    outcomes: Annotated[Section, 'what to add up, as in { stops = "action == 1" }']
    parameters: Pairs = None
    reward: Text = None
    over: Annotated[str | int | None, "text in quotes, or a whole number of decisions"] = None
    columns: Pairs = None
    start: Text = None
    by: Text = None
    welfare: Text = None
    assume: Text = None
    legal: Any = None
    model: Part = None


class DirichletKeys(Keys):
    concentration: Number = None
    policy_concentration: Number = None
    support: Text = None
    dynamics_by_stage: Flag = None
    policy_by_stage: Flag = None


class DynamicsKeys(Keys):
    next: Pairs = None
    shocks: Pairs = None
    given: Pairs = None
    terminated: Text = None


class ProgramKeys(Keys):
    program: File
    function: Text = None
    warmup: Number = None
    target_accept: Number = None
    max_tree_depth: Number = None
    dense_mass: Flag = None


class TableKeys(Keys):
    path: File
    keys: Annotated[str | list[str] | None, 'the label columns, as in ["state", "action"]'] = None
    decimal: Text = None
    encoding: Text = None


class GridKeys(Keys):
    formula: Annotated[str, 'a formula in quotes, such as "-theta*state"']
    grid: Annotated[Section, "the parameters' values, as in { theta = [1, 2] }"]


MODELS = (DirichletKeys, DynamicsKeys, ProgramKeys)
_HOMES = {
    LogKeys: "[log]",
    ScreenKeys: "[screen]",
    InferKeys: "[infer]",
    WhatIfKeys: "[what_if]",
    **dict.fromkeys(MODELS, "[screen.model]"),
}


def checked(section: Section, schema: type[Keys]) -> Section:
    """The keys that are given, or msgspec's complaint in a user's words.

    [] stands for None, except that `state = []` is a log of one state.
    """
    refuse_unknown(section, schema)
    values = {
        key: None if x == [] and key not in ("state", "step") else x for key, x in section.items()
    }
    try:
        msgspec.convert(values, schema)
    except msgspec.ValidationError as error:
        key = re.findall(r"(?:at `\$\.|field `)(\w+)", str(error))[0]
        wanted = get_type_hints(schema, include_extras=True)[key].__metadata__[0]
        if key not in section:
            raise InputError(f"Give {key}: {wanted}.") from error
        raise InputError(f"{key} must be {wanted}, not {section[key]!r:.80}.") from error
    return values


def refuse_unknown(section: Section, schema: type[Keys]) -> None:
    for key in section:
        if key not in schema.__struct_fields__:
            raise InputError(f"There is no key {key!r} here. {_mend(key, schema)}")


def _mend(key: str, schema: type[Keys]) -> str:
    homes = dict.fromkeys(home for keys, home in _HOMES.items() if key in keys.__struct_fields__)
    kin = MODELS if schema in MODELS else [schema]
    known = [name for keys in kin for name in keys.__struct_fields__]
    return f"It belongs under {' or '.join(homes)}." if homes else suggest(key.lower(), known)
