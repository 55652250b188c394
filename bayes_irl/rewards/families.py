"""Many rewards at once: weighted features, a grid of parameters, the columns of a file."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.errors import InputError, suggest
from bayes_irl._util.limits import LIMITS, check_limit, check_memory
from bayes_irl.data.formula import Formula, substitute
from bayes_irl.data.labels import plain
from bayes_irl.data.read.cells import places
from bayes_irl.data.read.request import column_names
from bayes_irl.data.read.tables import held, read_table
from bayes_irl.rewards.tables import RewardColumn, reward_values

_KEYS = ("stage", "state", "action", "next_state", "terminated")


@dataclass(frozen=True, eq=False, repr=False)
class Linear:
    """A weighted sum of features. The rewards of one family share the one `features` object."""

    features: Mapping[Any, Any]
    weights: tuple[float, ...]

    @property
    def parameters(self) -> dict[str, float]:
        return dict(zip(map(str, self.features), self.weights, strict=True))

    def __repr__(self) -> str:
        return " + ".join(f"{weight:g}*[{name}]" for name, weight in self.parameters.items())


class _GridPoint(str):
    """A formula that remembers the values put into it."""

    parameters: dict[str, Any]


def linear_rewards(features: Any, weights: Any) -> dict[Any, Linear]:
    """Rewards that are weighted sums of the same features.

    `features` maps names to anything that can be a reward, or is an (S, A, d) array, or a
    DataArray with a `feature` dimension. `weights` is a DataFrame with a row for each reward and
    a column for each feature; a mapping from each reward's name to its weights, in order or by
    feature (0 for those left out); or an (n, d) array, whose rewards are named w0, w1, ...
    """
    rows = _weight_rows(weights)
    named = _features(features, next(iter(rows.values())))
    return {name: Linear(named, _weights(name, row, named)) for name, row in rows.items()}


def _weight_rows(weights: Any) -> dict[Any, Any]:
    if isinstance(weights, Sized) and np.iterable(weights):
        check_limit(len(weights), "rewards", "linear_rewards")
    if isinstance(weights, xr.DataArray) and weights.ndim == 2 and "feature" in weights.dims:
        weights = weights.transpose(..., "feature")
        if "feature" in weights.coords:
            weights = {f"w{i}": row for i, (_, row) in enumerate(weights.to_pandas().iterrows())}
    if isinstance(weights, pd.DataFrame):
        for labels in (weights.index, weights.columns):
            if labels.has_duplicates:
                raise InputError(f"weights has {labels[labels.duplicated()][0]!r} twice. Drop one.")
        rows = dict(weights.iterrows())
    elif isinstance(weights, Mapping):
        rows = dict(weights)
    else:
        listed = isinstance(weights, list | tuple) or np.ndim(weights) == 2
        rows = {f"w{i}": row for i, row in enumerate(weights)} if listed else {}
    if not rows:
        raise InputError("weights needs a row for each reward, with a weight for each feature.")
    return rows


def _features(features: Any, example: Any) -> dict[Any, Any]:
    """Features by name. Those of a bare array take the names of a full row of weights."""
    if isinstance(features, xr.DataArray):
        if "feature" not in features.dims or features.get_index("feature").has_duplicates:
            raise InputError(
                "A DataArray of features needs a dimension 'feature', without repeats."
            )
        names = features.get_index("feature")
        return {name: features.isel(feature=i, drop=True) for i, name in enumerate(names)}
    if isinstance(features, Mapping) and features:
        return dict(features)
    try:
        array = np.array(features, float)
    except (TypeError, ValueError, OverflowError):
        array = np.empty(0)
    if array.ndim != 3 or not array.size:
        raise InputError("features must map names to rewards, or be an (S, A, d) array of numbers.")
    names = list(example.keys()) if hasattr(example, "keys") else []
    if len(names) != array.shape[2] or set(names) == set(range(len(names))):
        names = range(array.shape[2])
    return {name: array[..., i] for i, name in enumerate(names)}


def _weights(name: Any, row: Any, features: Mapping[Any, Any]) -> tuple[float, ...]:
    what = f"The weights of reward {name!r}"
    if isinstance(row, Mapping | pd.Series):
        given = dict(row.items())
        if unknown := [key for key in given if key not in features]:
            raise InputError(
                f"{what} name {unknown[0]!r}, which is no feature. {suggest(unknown[0], features)}"
            )
        absent = [key for key in features if key not in given]
        if absent and isinstance(row, pd.Series):
            raise InputError(f"{what} lack the feature {absent[0]!r}. Add it, with 0 if unused.")
        row = [given.get(key, 0.0) for key in features]
    try:
        values = np.asarray(row, float)
    except (TypeError, ValueError, OverflowError):
        values = np.array(np.nan)
    if values.shape != (len(features),) or not np.isfinite(values).all():
        raise InputError(f"{what} must be {len(features)} finite numbers, one for each feature.")
    return tuple(values.tolist())


def reward_grid(formula: str, /, **parameters: Any) -> dict[str, str]:
    """One reward for each combination of the parameters' values, named like "theta=0.002, rc=10".

    A value is a number or a text label; a parameter has one value or a list of them.
    """
    parsed = Formula(formula, "reward_grid")
    if not parameters:
        parsed.refuse("name a parameter and its values, as in theta=[0.1, 0.2].")
    require_parameters(parsed, parameters)
    lists = {name: _values(values) for name, values in parameters.items()}
    size = check_limit(math.prod(map(len, lists.values())), "rewards", "reward_grid")
    check_memory(1000.0 * size, f"A grid of {size:,} rewards", "Give fewer values.")
    choices = [_choices(name, values) for name, values in lists.items()]
    grid: dict[str, str] = {}
    for combination in itertools.product(*(values.items() for values in choices)):
        labels, values = zip(*combination, strict=True)
        chosen = dict(zip(parameters, values, strict=True))
        grid[", ".join(labels)] = point = _GridPoint(substitute(formula, chosen))
        point.parameters = chosen
    return grid


def require_parameters(formula: Formula, names: Iterable[Any]) -> None:
    if absent := [name for name in names if name not in formula.names]:
        nearest = suggest(absent[0], sorted(formula.names))
        formula.refuse(f"it has no parameter {absent[0]!r}. {nearest}")


def _values(values: Any) -> Collection:
    """One value or several, uncopied, so that too many are refused at once."""
    if isinstance(values, Iterator):
        return list(itertools.islice(values, LIMITS["rewards"] + 1))
    values = np.atleast_1d(values) if hasattr(values, "__array__") else values
    several = np.iterable(values) and not isinstance(values, str | Mapping)
    return values if several else [values]


def _choices(name: str, values: Collection) -> dict[str, Any]:
    """A parameter's values, each under its part of the reward's name."""
    choices: dict[str, Any] = {}
    for value in map(plain, values):
        if not (isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 1e308)):
            raise InputError(f"reward_grid: {name} has {value!r}. Give finite numbers or labels.")
        label = f"{name}={value:.12g}" if isinstance(value, float) else f"{name}={value}"
        if label in choices:
            raise InputError(f"reward_grid: {label} appears twice. Drop one.")
        choices[label] = value
    if not choices:
        raise InputError(f"reward_grid: {name} has no values. Give at least one.")
    return choices


def read_rewards(
    source: Any,
    *,
    keys: str | Sequence[str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> dict[str, RewardColumn]:
    """The rewards of a table that has one column for each, named by its heading.

    Args:
        source: A table, a file or several files, in any form that `read_log` takes.
        keys: The columns that say which cell a row is about, named as in a formula. By default
            they are those called stage, state, action, next_state or terminated.
        decimal: "." or ",", for a file in which 1.234 could be either.
        encoding: For a text file that is not UTF-8, UTF-16 or Windows-1252, such as "gbk".
    """
    source, named = held(source), column_names(keys, "keys")
    table = read_table(source, named, decimal=decimal, encoding=encoding)
    if not named and (named := _usual_keys(table.frame.columns)):
        table = read_table(source, named, decimal=decimal, encoding=encoding)
    headings = list(table.frame.columns)
    if not named:
        raise InputError(
            f"{table.source} has no column called state or action. Say with keys= which of "
            f"{', '.join(map(repr, headings[:12]))} hold the log's labels."
        )
    if len(headings) == len(named):
        raise InputError(f"{table.source} has only keys. Add a column for each reward.")
    try:
        values = {name: reward_values(table, name) for name in headings if name not in named}
    except InputError as error:
        raise InputError(
            f"{error} Every column that is not in keys= is read as a reward."
        ) from None
    return {name: RewardColumn(table, tuple(named), name, values[name]) for name in values}


def _usual_keys(headings: Iterable[str]) -> list[str]:
    return [heading for heading in headings if places(_KEYS, heading)]


def parameters_of(rewards: Mapping[str, Any]) -> pd.DataFrame | None:
    """Each reward's grid values or weights, NaN for the other rewards; None if none has any."""
    rows = [r.parameters if isinstance(r, Linear | _GridPoint) else {} for r in rewards.values()]
    names = pd.Index([str(name) for name in rewards], name="reward")
    return pd.DataFrame(rows, index=names) if any(rows) else None
