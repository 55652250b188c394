"""Rewards in any form, as one batch for the planner."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.counts import Space
from bayes_irl.data.formula import Formula
from bayes_irl.data.read.cells import places
from bayes_irl.data.read.tables import is_table
from bayes_irl.rewards.cells import TOO_LARGE, Domain, Term, classes, equal_rows
from bayes_irl.rewards.families import Linear
from bayes_irl.rewards.formulas import formula_terms
from bayes_irl.rewards.functions import covariates_read, function_terms
from bayes_irl.rewards.tables import (
    RewardColumn,
    array_terms,
    real_numbers,
    reward_column,
    table_terms,
)
from bayes_irl.rewards.task import Rewards

_FEW_GROUPS = 4  # each group costs the planner a pass over all outcomes


def tabulate(
    rewards: Mapping[str, Any],
    space: Space,
    *,
    horizon: int | None,
    legal: Bool[np.ndarray, "state action"] | None = None,
) -> Rewards:
    """The rewards in their given order.

    Both arrays are 0 for illegal pairs and for states seen solely as endings, and `arrival` is 0
    outside the default support. Nothing is evaluated there.
    """
    check_names(rewards)
    matters = space.goes_on[:, None] & (True if legal is None else legal)
    if not matters.any():
        raise InputError("No action is legal in any state. Mend legal=.")
    domain = Domain(space, horizon, matters)
    parts, columns = _parts(rewards)
    with np.errstate(all="ignore"):
        terms = [_terms(form, domain, what) for what, form in parts]
        pair = _combine(_pair(terms, domain, len(rewards)), rewards, columns)
        arrival, group = _arrival(terms, domain, len(rewards))
        arrival = _combine(arrival, rewards, columns)
    finite = np.isfinite(pair).all((0, 1, 2)) & np.isfinite(arrival).all((0, 1, 2))
    if not finite.all():
        raise InputError(f"reward {list(rewards)[finite.argmin()]!r} overflows. Scale it down.")
    distinct = equal_rows(arrival.swapaxes(0, 1))
    return Rewards(pair, np.ascontiguousarray(arrival[:, distinct.first]), distinct.of[group])


def check_names(rewards: Mapping[str, Any]) -> None:
    if not isinstance(rewards, Mapping) or not rewards:
        raise InputError('rewards must map at least one name to a reward, as in {"cost": "-1"}.')
    names = pd.Index([str(name) for name in rewards])
    if any(not name.strip() for name in names):
        raise InputError("A reward has an empty name. Give each reward a name of its own.")
    if names.has_duplicates:
        raise InputError(f"Two rewards are named {names[names.duplicated()][0]!r}. Rename one.")


def _parts(rewards: Mapping[str, Any]) -> tuple[list[tuple[str, Any]], list[int]]:
    """What must be tabulated, each feature once, and where each reward's share of it begins."""
    parts: list[tuple[str, Any]] = []
    starts, families = [], {}
    for name, reward in rewards.items():
        if not isinstance(reward, Linear):
            starts.append(len(parts))
            parts.append((f"reward {name!r}", reward))
            continue
        if id(reward.features) not in families:
            families[id(reward.features)] = len(parts)
            parts += [(f"feature {key!r}", form) for key, form in reward.features.items()]
        starts.append(families[id(reward.features)])
    return parts, starts


def _combine(
    table: Float[np.ndarray, "*cell part"], rewards: Mapping[str, Any], starts: list[int]
) -> Float[np.ndarray, "*cell reward"]:
    """Each reward from its parts: itself, or its features by their weights."""
    forms = list(rewards.values())
    families: dict[int, list[int]] = {}
    for position, form in enumerate(forms):
        if isinstance(form, Linear):
            families.setdefault(starts[position], []).append(position)
    if not families:
        return table
    combined = table.take(starts, axis=-1)
    for start, members in families.items():
        weights = np.array([forms[member].weights for member in members]).T
        features = table[..., start : start + len(weights)]
        combined[..., members] = np.tensordot(features, weights, 1)
    return combined


def _terms(form: Any, domain: Domain, what: str) -> list[Term]:
    if isinstance(form, Linear):
        return [
            term._replace(values=weight * term.values)
            for weight, feature in zip(form.weights, form.features.values(), strict=True)
            for term in _terms(feature, domain, what)
        ]
    if isinstance(form, str):
        terms = formula_terms(form, domain, what)
    elif _is_table(form):
        terms = table_terms(form, domain, what)
    elif callable(form):
        terms = function_terms(form, domain, what)
    elif isinstance(form, int | float | np.integer | np.floating | np.bool_):
        terms = [domain.cells([], what).finite_term(real_numbers(form, what), what, "Mend it.")]
    elif isinstance(form, list | tuple) or hasattr(form, "__array__"):
        terms = array_terms(form, domain, what)
    else:
        raise InputError(
            f"{what} is a {type(form).__name__}. Give a formula, a number, a function of a "
            "DataFrame, an array or a table."
        )
    return [part for term in terms for part in _compact(term)]


def _is_table(form: Any) -> bool:
    return is_table(form) or isinstance(form, pd.Series | RewardColumn)


def columns_read(
    form: Any, covariates: Mapping[str, np.ndarray], domain: Domain, what: str
) -> set[str]:
    """Names that a reward or a mask reads. All the covariates that it needs are among them."""
    if isinstance(form, Linear):
        features = form.features.values()
        return set().union(*(columns_read(own, covariates, domain, what) for own in features))
    if isinstance(form, str):
        return set(Formula(form, what).names)
    if _is_table(form):
        keys = reward_column(form, what).keys
        return {name for name in covariates if places(keys, name)}
    if callable(form):
        return covariates_read(form, covariates, domain, what)
    return set(map(str, form.dims)) if isinstance(form, xr.DataArray) else set()


def _compact(term: Term) -> list[Term]:
    """The same sum with each distinct row once, and without the outcome where it is ignored."""
    values, row, column = term
    if values.shape[2] == 1 or values.shape[1] == 1:
        return [term]
    if (values == values[..., :1]).all():
        return [Term(values[..., :1], row, column * 0)]
    distinct = equal_rows(values.swapaxes(0, 1))
    values, row = values[:, distinct.first], distinct.of[row]
    if len(distinct.first) <= _FEW_GROUPS:
        return [Term(values, row, column)]
    # Rows that differ by a constant share a group. Subtracting it leaves rounding errors, so
    # rows are compared to a few units in the last place of the column's largest value.
    largest = np.abs(values).max((0, 1))
    offset = values[..., [largest.argmin()]]
    shifted = values - offset
    step = np.maximum(2.0**-48 * largest, np.finfo(float).tiny)
    distinct = equal_rows(np.round(shifted / step).swapaxes(0, 1))
    if 2 * len(distinct.first) > values.shape[1]:
        return [Term(values, row, column)]
    shared = Term(shifted[:, distinct.first], distinct.of[row], column)
    return [Term(offset, row, column * 0), shared]


def _select(terms: list[list[Term]], *, by_outcome: bool) -> tuple[list[tuple[int, Term]], int]:
    """The terms that use the outcome, or the others, by part; and how many stages they span."""
    chosen = [
        (part, term)
        for part, summands in enumerate(terms)
        for term in summands
        if (term.values.shape[2] > 1) == by_outcome
    ]
    return chosen, max((len(term.values) for _, term in chosen), default=1)


def _pair(
    terms: list[list[Term]], domain: Domain, rewards: int
) -> Float[np.ndarray, "#stage state action part"]:
    chosen, stages = _select(terms, by_outcome=False)
    states, actions = domain.space.shape
    needed = 16.0 * stages * states * actions * max(len(terms), rewards)
    check_memory(needed, "Tabulating the rewards", "Screen fewer rewards at a time.")
    sums = np.zeros((len(terms), stages, len(domain.state)))
    for part, term in chosen:
        sums[part] += term.values[..., 0].take(term.row, axis=1)
    pair = np.zeros((stages, states, actions, len(terms)))
    pair[:, domain.state, domain.action] = sums.transpose(1, 2, 0)
    return pair


def _arrival(
    terms: list[list[Term]], domain: Domain, rewards: int
) -> tuple[Float[np.ndarray, "#stage group outcome part"], np.ndarray]:
    """One row for each kind of pair, and a last one of zeros if some pairs do not matter."""
    chosen, stages = _select(terms, by_outcome=True)
    keys = (term.row for _, term in chosen if term.values.shape[1] > 1)
    kinds = classes(len(domain.state), keys)
    group = np.full(domain.space.shape, len(kinds.first))
    group[domain.state, domain.action] = kinds.of
    shape = (stages, int(group.max()) + 1, len(domain.space.next_state))
    needed = 32.0 * np.prod(shape, dtype=float) * max(len(terms), rewards)
    check_memory(needed, "The batch of rewards", f"{TOO_LARGE} Or screen fewer rewards at a time.")
    sums = np.zeros((len(terms), stages, len(kinds.first), len(domain.outcomes)))
    for part, term in chosen:
        sums[part] += term.values[:, term.row[kinds.first]].take(term.column, axis=2)
    arrival = np.zeros((*shape, len(terms)))
    arrival[:, : len(kinds.first), domain.outcomes] = np.moveaxis(sums, 0, -1)
    return arrival, group
