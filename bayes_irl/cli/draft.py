"""The text of a study file to start from."""

import json
import keyword
import re
from itertools import product
from typing import Any

from bayes_irl.cli.guesses import FEW_VALUES, lacking_keys
from bayes_irl.cli.schema import FORMAT_VERSION
from bayes_irl.data.log import NO_COLUMN, Log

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


def toml(value: Any) -> str:
    """JSON's texts, booleans and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False)


def rules_section(arguments: dict[str, Any]) -> str:
    """The arguments of a `Dynamics` as a section in comments, with one line for each rule."""

    def key(name: str) -> str:
        return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else toml(name)

    tables = {name: table for name, table in arguments.items() if isinstance(table, dict)}
    pairs = [(f"{name}.{key(k)}", v) for name, table in tables.items() for k, v in table.items()]
    pairs += [(name, value) for name, value in arguments.items() if name not in tables]
    lines = [f"# {name} = {toml(value)}\n" for name, value in pairs]
    return "".join([_RULES, *lines]) if lines else ""


def draft_study(
    reading: dict[str, Any], offers: dict[str, Any], log: Log | None, rules: dict[str, Any]
) -> str:
    """`offers` are keys that the user may want, which are written as comments."""
    lines = [f"{key} = {toml(value)}" for key, value in reading.items()]
    for key in lacking_keys(reading):
        lines.append(f'# {key} = "a column"' + ("   # or [] for none" if key == "state" else ""))
    lines += [f"# {key} = {toml(value)}" for key, value in offers.items()]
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
        rules=rules_section(rules),
        formula=toml(f"-1{term}"),
        family=toml(f"-{parameter}{term}"),
        parameter=parameter,
    )


def _logit(log: Log) -> str:
    """The keys of a linear reward: a constant for each action but the first, and slopes.

    A slope goes with each number that differs between the alternatives or, if none does, with
    each number at each of those actions. Numbered alternatives have no constants of their own.
    """
    numbers = {str(name): x for name, x in log.covariates.items() if x.dtype.kind == "f"}
    others = log.actions.get_level_values(0).unique().tolist()[1:FEW_VALUES]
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
    return f"reward = {toml(reward)}\nparameters = {toml(list(named))}"


def _is_action(log: Log, label: Any) -> str:
    return f"({_quoted(str(log.actions.names[0]))} == {label!r})"


def _quoted(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"
