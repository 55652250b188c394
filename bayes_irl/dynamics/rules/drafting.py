"""A first draft of a `Dynamics`, from what a log's columns are seen to do.

Each column is tried against a short list of patterns, simplest first. A formula is kept only if it
gives every logged transition. For what is left to chance, parents are added one by one while the
test of independence finds one. A draft describes one log: only its owner knows if it is a law.
"""

import keyword
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from bayes_irl.data.formula import Formula
from bayes_irl.data.labels import label_index, sort_labels
from bayes_irl.data.log import UNKNOWN, Log, has_outcome
from bayes_irl.dynamics.rules.independence import LEVEL, MOST_TRANSITIONS, dependences, indicators
from bayes_irl.rewards.cells import classes, columns_of

_LEAST_EVIDENCE = 5  # transitions for each number in a pattern
_MOST_PIECES = 8
_MOST_STEPS = 12
_MOST_PARENTS = 4


class Draft(NamedTuple):
    """Sentences for a reader, and plain arguments for `Dynamics`; none if no rule was found."""

    findings: list[str]
    arguments: dict[str, Any]


class _Distinct(NamedTuple):
    """Distinct transitions, as columns by name, and how often each was logged."""

    columns: dict[str, np.ndarray]
    counts: Int[np.ndarray, " transition"]

    def where(self, keep: np.ndarray) -> "_Distinct":
        return _Distinct({k: column[keep] for k, column in self.columns.items()}, self.counts[keep])

    def gives(self, formula: str, column: np.ndarray) -> bool:
        values = Formula(formula, "a draft").unchecked(self.columns)
        return bool(np.allclose(values, column.astype(float), rtol=1e-12, atol=0))


def draft_rules(log: Log) -> Draft:
    """Which columns stay, count or follow from the action, and what the others depend on."""
    states, actions = columns_of(log.states, "state"), columns_of(log.actions, "action")
    rows = np.flatnonzero(has_outcome(log))
    keys = log.state, log.action, log.next_state, log.terminated
    distinct = classes(len(rows), (key[rows] for key in keys))
    at = rows[distinct.first]
    columns = {name: labels[log.state[at]] for name, labels in states.items()}
    columns |= {name: labels[log.action[at]] for name, labels in actions.items()}
    pair, named = list(columns), log.next_state[at] != UNKNOWN
    columns |= {f"next_{name}": labels[log.next_state[at]] for name, labels in states.items()}
    every = _Distinct(columns, np.bincount(distinct.of, minlength=len(at)))
    table = every.where(named)
    if table.counts.sum() < _LEAST_EVIDENCE or len(columns) < len(pair) + len(states):
        return Draft([], {})

    findings: list[str] = []
    draft: dict[str, Any] = {"next": {}, "shocks": {}, "given": {}}
    candidates = list(pair)
    for name in states:
        if exact := next(_exact(table, name, pair, list(actions)), None):
            draft["next"][name] = exact[0]
            findings.append(f"{name} {exact[1]}.")
        else:
            findings.append(_random(table, name, list(actions), candidates, draft))
            candidates.append(f"next_{name}")
    if log.terminated.any():
        candidates = list(columns) if named.all() else pair
        findings.append(_ending(every, log.terminated[at], candidates, draft))
    if not draft["next"] and len(states) == 1:
        return Draft([], {})
    return Draft(findings, {key: value for key, value in draft.items() if value})


def _written(name: str) -> str:
    reserved = keyword.iskeyword(name) or name.lower() in ("true", "false")
    return name if name.isidentifier() and not reserved else f"`{name}`"


def _literal(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return f"{value:.12g}"
    return repr(value if isinstance(value, int) else str(value))


def _plus(amount: float, times: str = "") -> str:
    size = _literal(abs(amount))
    term = size if not times else times if size == "1" else f"{size}*{times}"
    return f" {'+' if amount > 0 else '-'} {term}" if amount else ""


def _is_among(column: str, values: list) -> str:
    if len(values) == 1:
        return f"{_written(column)} == {_literal(values[0])}"
    return f"{_written(column)} in ({', '.join(map(_literal, values))})"


def _numeric(column: np.ndarray) -> bool:
    return column.dtype.kind in "iuf"


def _exact(
    table: _Distinct, name: str, pair: list[str], actions: list[str]
) -> Iterator[tuple[str, str]]:
    """Formulas that give every transition of the column, each with what it says in words."""
    now, then = table.columns[name], table.columns[f"next_{name}"]
    for other in sorted(pair, key=name.__ne__):
        if table.columns[other].tolist() == then.tolist():
            yield _written(other), "never changes" if other == name else f"is the previous {other}"
    if _numeric(now):
        yield from (found for found in _counters(table, name, pair) if table.gives(found[0], then))
    for action in actions:
        words = f"follows exactly from {action}"
        if formula := _by_action(table, name, action):
            yield formula, words
        elif _numeric(now):
            inside = table.where((then.min() < then) & (then < then.max()))
            if formula := _by_action(inside, name, action):
                for limited in _limited(formula, then):
                    if table.gives(limited, then):
                        yield limited, f"{words}, within limits"


def _limited(formula: str, values: np.ndarray) -> list[str]:
    low, high = _literal(values.min()), _literal(values.max())
    return [f"min({formula}, {high})", f"max({formula}, {low})", f"clip({formula}, {low}, {high})"]


def _counters(table: _Distinct, name: str, pair: list[str]) -> Iterator[tuple[str, str]]:
    now, then, own = table.columns[name], table.columns[f"next_{name}"], _written(name)
    step = pd.Series(np.round(then - now.astype(float), 9)).replace(0, np.nan).mode().iloc[0]
    counts = f"counts {'up' if step > 0 else 'down'} by {_literal(abs(step))}"
    yield own + _plus(step), counts
    yield from ((f, f"{counts}, as far as a limit") for f in _limited(own + _plus(step), then))
    low, span = then.min(), then.max() - then.min() + abs(step)
    cycle = f"({own}{_plus(step - low)}) % {_literal(span)}{_plus(low)}"
    yield cycle, f"{counts}, and starts again"
    for other in (other for other in pair if other != name and _numeric(table.columns[other])):
        for sign, verb in (("+", "rises"), ("-", "falls")):
            formula = f"{own} {sign} {_written(other)}"
            yield from ((f, f"{verb} by {other}") for f in [formula, *_limited(formula, then)])


def _by_action(table: _Distinct, name: str, action: str) -> str | None:
    """Each action moves the column by a fixed step, or sets it to a fixed value."""
    pieces: dict[tuple[str, Any], list] = {}
    for label in sorted(set(table.columns[action].tolist()), key=str):
        own = table.where(table.columns[action] == label).columns
        now, then = own[name], own[f"next_{name}"]
        steps: Any = [0] if (then == now).all() else []
        if _numeric(now):
            steps = np.unique(np.round(then - now.astype(float), 9))
        if len(steps) != 1 and len(set(then.tolist())) != 1:
            return None
        piece = ("step", steps[0]) if len(steps) == 1 else ("set", then[0])
        pieces.setdefault(piece, []).append(label)
    if not 0 < len(pieces) <= min(_MOST_PIECES, table.counts.sum() / _LEAST_EVIDENCE):
        return None
    formula = _written(name)
    for (how, amount), labels in sorted(pieces.items(), key=lambda piece: piece[0][0] == "set"):
        condition = _is_among(action, labels)
        if how == "step":
            formula += _plus(amount, f"({condition})")
        else:
            formula = f"where({condition}, {_literal(amount)}, {formula})"
    return formula


def _random(
    table: _Distinct, name: str, actions: list[str], candidates: list[str], draft: dict
) -> str:
    """Add a shock for a column that takes a few different steps, or else name its parents."""
    now, then, shock = table.columns[name], table.columns[f"next_{name}"], f"{name}_step"
    if then.dtype.kind in "iu" and shock not in table.columns:
        low, high = min(now.min(), then.min()), max(now.max(), then.max())
        options = _steps(table, name, actions, f"{_written(shock)}, {low}, {high}")
        moving, step, formula = min(options, key=lambda option: np.ptp(option[1]))
        if np.ptp(step) + 1 <= min(_MOST_STEPS, len(np.unique(then)) / 2):
            values = list(range(step.min(), step.max() + 1))
            draft["next"][name], draft["shocks"][shock] = formula, values
            inside = (low < then[moving]) & (then[moving] < high)  # a limit hides the step
            if parents := _parents(table.where(moving).where(inside), step[inside], candidates):
                draft["given"][shock] = parents
            return (
                f"{name} moves by steps of {values[0]} to {values[-1]}, which seem to depend on "
                f"{_listed(parents)}. The draft keeps it between {low} and {high}, as in the log."
            )
    draft["given"][name] = parents = _parents(table, then, candidates)
    return f"{name} follows no simple rule, and seems to depend on {_listed(parents)}."


def _steps(
    table: _Distinct, name: str, actions: list[str], shock_and_limits: str
) -> list[tuple[np.ndarray, np.ndarray, str]]:
    """Ways to write whole steps: where they apply, their sizes, and the formula."""
    now, then, own = table.columns[name], table.columns[f"next_{name}"], _written(name)
    every, change = np.ones(len(now), bool), then.astype(int) - now.astype(int)
    found = [(every, change, f"clip({own} + {shock_and_limits})")]
    for action in actions:
        labels = table.columns[action]
        if labels.dtype.kind in "iu":
            for sign, step in (("+", change - labels), ("-", change + labels)):
                formula = f"clip({own} {sign} {_written(action)} + {shock_and_limits})"
                found.append((every, step, formula))
        for label in pd.unique(labels)[:_MOST_PIECES]:
            resets = labels == label
            if len(set(then[resets])) == 1 and len(set(now[resets])) > 1 and not resets.all():
                formula = f"where({_is_among(action, [label])}, {then[resets][0]}, {found[0][2]})"
                found.append((~resets, change[~resets], formula))
    return found


def _ending(table: _Distinct, ended: np.ndarray, candidates: list[str], draft: dict) -> str:
    for name in candidates:
        column, conditions = table.columns[name], []
        final = sorted(set(column[ended].tolist()), key=str)
        if _numeric(column):
            conditions = [
                f"{_written(name)} >= {_literal(min(final))}",
                f"{_written(name)} <= {_literal(max(final))}",
            ]
        if len(final) <= _MOST_PIECES:
            conditions.append(_is_among(name, final))
        if exact := [condition for condition in conditions if table.gives(condition, ended)]:
            draft["terminated"] = exact[0]
            return f"The process ends exactly where {exact[0]}."
    draft["given"]["terminated"] = parents = _parents(table, ended, candidates)
    return f"Endings follow no simple rule, and seem to depend on {_listed(parents)}."


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "nothing else"


def _parents(table: _Distinct, values: np.ndarray, candidates: list[str]) -> list[str]:
    """Columns on which the values depend, by the check's own test, the most telling first."""
    if not len(values):
        return []
    logged = np.repeat(np.arange(len(values)), table.counts)
    logged = logged[:: 1 + len(logged) // MOST_TRANSITIONS]

    def ranked(column: np.ndarray) -> Int[np.ndarray, " logged"]:
        return sort_labels(label_index(column, None))[0][logged]

    residuals = indicators(ranked(values))
    others = {name: ranked(table.columns[name]) for name in candidates}
    chosen: dict[Any, np.ndarray] = {}
    while len(chosen) < _MOST_PARENTS:
        found = dependences(residuals, classes(len(logged), chosen.values()).of, others.items())
        if not found or min(found).p_value * len(found) >= LEVEL:
            break
        name: Any = min(found).column
        chosen[name] = others.pop(name)
    return list(chosen)
