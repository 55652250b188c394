"""What the user knows of the dynamics, as it was written. `rules` applies it to a log's columns."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from bayes_irl._util.arguments import probabilities
from bayes_irl._util.errors import InputError
from bayes_irl.data.formula import Formula
from bayes_irl.data.numerals import as_number

_MOST_VALUES = 10_000


@dataclass(frozen=True, repr=False)
class Dynamics:
    """Rules for how each state column changes, to pass as `model=`.

    What the rules leave open is learned from the logs, as Dirichlet rows. The states are those
    that the rules can reach from the logs, whether or not the logs show them.

    Args:
        next: Maps state columns to formulas for their next values. A formula may use the state
            and action columns, the shocks, and `next_<column>` for another column. A column
            with no formula is learned, over the values that it has in the logs.
        shocks: Maps names to the values that each shock can take. A list of values has its
            probabilities learned, and `{value: probability}` gives them.
        given: Maps a shock, a learned column or `"terminated"` to the names that it depends on.
            Each setting of those has its own row of probabilities. By default a shock depends
            on nothing, and the others depend on the whole state and the action.
        terminated: A formula that is true where the process ends. Without it, the probability
            of ending is learned if the logs show an ending.

    Examples:
        >>> Dynamics({"age": "age + 1", "school": "school + (choice == 'school')"})
        >>> Dynamics({"stock": "max(stock + order - demand, 0)"}, shocks={"demand": range(6)})
    """

    next: Any = None
    _: KW_ONLY
    shocks: Any = None
    given: Any = None
    terminated: str | None = None

    def __post_init__(self) -> None:
        for argument, (check, example) in _ARGUMENTS.items():
            table = {} if getattr(self, argument) is None else getattr(self, argument)
            if not isinstance(table, Mapping) or not all(isinstance(key, str) for key in table):
                raise InputError(f"Dynamics: {argument} must map names, as in {example}.")
            object.__setattr__(self, argument, {key: check(key, table[key]) for key in table})
        if self.terminated is not None:
            Formula(self.terminated, "The rule for terminated")

    @property
    def arguments(self) -> dict[str, Any]:
        """Plain values, from which `Dynamics(**arguments)` makes the same rules."""
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name))}

    def __repr__(self) -> str:
        written = (f"{name}={value!r}" for name, value in self.arguments.items())
        return f"Dynamics({', '.join(written).removeprefix('next=')})"


def _formula(column: str, text: Any) -> str:
    text = str(text) if isinstance(text, Real) else text
    return Formula(text, f"The rule for {column}").text


def _shock(name: str, values: Any) -> list | dict:
    """A list of values, or each value's probability. Keys from a study file arrive as text."""
    what = f"Dynamics: shock {name!r}"
    if isinstance(values, str | set | frozenset) or not isinstance(values, Iterable):
        raise InputError(f"{what} needs its values, as in [0, 1, 2] or {{0: 0.3, 1: 0.7}}.")
    known: Any = dict(values.items()) if hasattr(values, "items") else None
    listed: list[Any] = list(islice(values if known is None else known, _MOST_VALUES + 1))
    listed = [v.item() if isinstance(v, np.generic) else v for v in listed]
    listed = [as_number(value) for value in listed] if known else listed
    if not 0 < len(listed) <= _MOST_VALUES:
        raise InputError(f"{what} must have between 1 and {_MOST_VALUES:,} values.")
    numeric = all(isinstance(value, Real) and math.isfinite(value) for value in listed)
    if not numeric and not all(isinstance(value, str) for value in listed):
        raise InputError(f"{what} must have finite numbers as values, or else only text.")
    if len(set(listed)) < len(listed):
        twice = next(value for value in listed if listed.count(value) > 1)
        raise InputError(
            f"{what} lists {twice!r} twice. For given probabilities, write {{value: probability}}."
        )
    if not known:
        return listed
    row = probabilities(list(known.values()), what, ("value",))
    return dict(zip(listed, row.tolist(), strict=True))


def _parents(name: str, parents: Any) -> list[str]:
    parents = [parents] if isinstance(parents, str) else parents
    if not isinstance(parents, list | tuple) or not all(isinstance(p, str) for p in parents):
        raise InputError(f"Dynamics: given[{name!r}] must list names, as in ['weather'].")
    return list(dict.fromkeys(parents))


_ARGUMENTS: dict[str, tuple[Any, str]] = {
    "next": (_formula, "{'age': 'age + 1'}"),
    "shocks": (_shock, "{'demand': [0, 1, 2]}"),
    "given": (_parents, "{'demand': ['weather']}"),
}
