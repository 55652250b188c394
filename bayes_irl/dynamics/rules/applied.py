"""A `Dynamics`, applied to the columns of a log.

Everything random is a *factor*: a shock, a learned column's next value, or a learned ending.
A *branch* is one value for every factor. Given the state, the action and the branch, the formulas
fix the next state, and whether the process ends there. So

    p(outcome | s, a) = Σ over the branches that lead there of Π_factor θ[its parents, its value].
"""

import ast
import math
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_irl._util.errors import InputError, suggest
from bayes_irl._util.limits import check_memory
from bayes_irl.data.counts import Space
from bayes_irl.data.formula import Formula, describe
from bayes_irl.data.labels import label_index
from bayes_irl.data.log import UNKNOWN
from bayes_irl.dynamics.rules.dynamics import Dynamics
from bayes_irl.rewards.cells import columns_of

Codes = Int[np.ndarray, "state column"]
"""States, with each column's value given as its number in that `Column`."""

BYTES_PER_BRANCH = 150
"""The memory that one (state, action, branch) takes on its way into the planner."""

FEWER_BRANCHES = "Give the shocks fewer values, or write formulas for more of the columns."


class Factor(NamedTuple):
    """`name` is the one in `given`, and `key` the one in formulas. They differ for a column."""

    name: str
    key: str
    values: np.ndarray
    parents: tuple[str, ...]
    probability: Float[np.ndarray, " value"] | None = None  # None if it is learned
    named_parents: bool = False  # whether `given` lists some


class Column:
    """The values of one column, numbered as they appear. 1, 1.0 and 0.1 + 0.9 are one value."""

    def __init__(self, logged: np.ndarray) -> None:
        distinct = pd.Series(logged).drop_duplicates()
        self.values = distinct.to_numpy(None if distinct.dtype.kind in "biuf" else "O")
        self._truth = self.values.dtype == bool
        self._numbers = {_key(value): at for at, value in enumerate(self.values.tolist())}

    def number(self, values: np.ndarray) -> Int[np.ndarray, "*shape"]:
        codes, distinct = pd.factorize(pd.Series(values.ravel(), dtype=values.dtype))
        keys = [_key(value) for value in distinct.tolist()]
        if new := [key for key in dict.fromkeys(keys) if key not in self._numbers]:
            self._numbers.update({key: len(self.values) + at for at, key in enumerate(new)})
            self.values = np.append(self.values, np.array(new, "O" if self.text else None))
        return np.array([self._numbers[key] for key in keys], np.int32)[codes].reshape(values.shape)

    @property
    def text(self) -> bool:
        return self.values.dtype.kind == "O"

    def labels(self, name: object) -> pd.Index:
        truth = self._truth and len(self.values) <= 2 and np.isin(self.values, (0, 1)).all()
        return label_index(self.values.astype(bool) if truth else self.values, name)


def _key(value: Any) -> Any:
    return float(f"{value:.12g}") if isinstance(value, float) and value % 1 else value


class Step(NamedTuple):
    """Where some pairs lead in each branch. Every array broadcasts to (state, action, branch)."""

    codes: list[Int[np.ndarray, "#state #action #branch"]]  # one for each column
    ended: Bool[np.ndarray, "#state #action #branch"]


class Rules:
    """The formulas, in an order in which they can be worked out, and the factors, parents first."""

    def __init__(
        self, dynamics: Dynamics, space: Space, final: Int[np.ndarray, " state"], learn_ending: bool
    ) -> None:
        """Arriving in one of the `final` states ends the process, whatever the rules say."""
        self.space, self.final, self.actions = space, final, columns_of(space.actions, "action")
        logged = columns_of(space.states, "state")
        self.columns = {name: Column(values) for name, values in logged.items()}
        self.logged: Codes = np.stack([self.columns[c].number(logged[c]) for c in logged], axis=1)
        self.formulas = self._formulas(dynamics)
        factors = {factor.key: factor for factor in self._factors(dynamics, learn_ending)}
        order = self._order(factors)
        self.formulas = {key: self.formulas[key] for key in order if key in self.formulas}
        self.factors = tuple(factors[key] for key in order if key in factors)
        self.shape = tuple(len(factor.values) for factor in self.factors)
        self.branches = math.prod(self.shape)
        self.check_size(len(self.logged), "in the log itself", FEWER_BRANCHES)
        self.value = np.indices(self.shape).reshape(len(self.shape), self.branches)
        """Each factor's value in each branch, as a position among its values."""

    def check_size(self, states: int, which: str, mend: str) -> None:
        moves = states * len(self.space.actions) * self.branches
        what = f"The rules reach {states:,} states {which}. Listing their {moves:,} possible moves"
        check_memory(float(BYTES_PER_BRANCH * moves), what, mend)

    def _formulas(self, dynamics: Dynamics) -> dict[str, Formula]:
        if unknown := [name for name in dynamics.next if name not in self.columns]:
            raise InputError(
                f"Dynamics has a rule for {unknown[0]!r}, which is no state column of the log. "
                f"{suggest(unknown[0], self.columns)}"
            )
        texts = {f"next_{name}": (name, text) for name, text in dynamics.next.items()}
        if dynamics.terminated is not None:
            texts["terminated"] = "terminated", dynamics.terminated
        return {key: self.formula(text, f"The rule for {n}") for key, (n, text) in texts.items()}

    def formula(self, text: str, what: str) -> Formula:
        return Formula(text, what, self.space.orders)

    def _factors(self, dynamics: Dynamics, learn_ending: bool) -> list[Factor]:
        pair, following = (*self.columns, *self.actions), [f"next_{c}" for c in self.columns]
        factors = [_shock(name, values) for name, values in dynamics.shocks.items()]
        if twice := {*dynamics.shocks, *following} & {*pair} | {*dynamics.shocks} & {*following}:
            raise InputError(f"Dynamics: the name {min(twice)!r} has two meanings. Rename one.")
        factors += [
            Factor(name, f"next_{name}", column.values, pair)
            for name, column in self.columns.items()
            if name not in dynamics.next
        ]
        if learn_ending and dynamics.terminated is None:
            parents = pair if UNKNOWN in self.space.endings else (*pair, *following)
            factors.append(Factor("terminated", "terminated", np.array([False, True]), parents))
        learned = [factor.name for factor in factors if factor.probability is None]
        if unknown := [name for name in dynamics.given if name not in learned]:
            raise InputError(
                f"Dynamics: given names {unknown[0]!r}, but only a shock with no probabilities, a "
                "column with no formula, or an ending that the log shows is learned. "
                + (suggest(unknown[0], learned) if learned else "Remove it.")
            )
        for at, factor in enumerate(factors):
            if (parents := dynamics.given.get(factor.name)) is not None:
                factors[at] = factor._replace(parents=tuple(parents), named_parents=bool(parents))
        return factors

    def _order(self, factors: Mapping[str, Factor]) -> list[str]:
        """Check every name, and put each after those that it needs."""
        labels = {name: column.values for name, column in self.columns.items()} | self.actions
        labels |= {f"next_{name}": column.values for name, column in self.columns.items()}
        labels |= {key: factor.values for key, factor in factors.items() if key != "terminated"}
        for formula in self.formulas.values():
            formula.check(labels)
        for factor in factors.values():
            if unknown := [parent for parent in factor.parents if parent not in labels]:
                raise InputError(
                    f"Dynamics: given[{factor.name!r}] names {unknown[0]!r}, which is no column or "
                    f"shock. {suggest(unknown[0], labels)}"
                )
        needs = {key: list(factor.parents) for key, factor in factors.items()}
        needs |= {key: sorted(formula.names) for key, formula in self.formulas.items()}
        used = {"terminated", *(name for names in needs.values() for name in names)}
        if idle := [key for key, f in factors.items() if f.name == key and key not in used]:
            raise InputError(f"Dynamics: no rule uses the shock {idle[0]!r}. Use it, or remove it.")
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            circle = " needs ".join(reversed(error.args[1]))
            raise InputError(
                f"Dynamics: the rules go round in a circle: {circle}. Use the column's present "
                "value in one of them."
            ) from None

    def values(self, states: Codes, action: Int[np.ndarray, "#state action"]) -> dict[str, Any]:
        """The pairs' columns and the factors' values, over (state, action, branch)."""
        found = {
            name: column.values[codes][:, None, None]
            for (name, column), codes in zip(self.columns.items(), states.T, strict=True)
        }
        found |= {name: labels[action][..., None] for name, labels in self.actions.items()}
        pairs = zip(self.factors, self.value, strict=True)
        return found | {factor.key: factor.values[at][None, None] for factor, at in pairs}

    def step(
        self,
        states: Codes,
        action: Int[np.ndarray, "#state action"],
        legal: Bool[np.ndarray, "#state #action"],
    ) -> Step:
        """Work out the formulas. An illegal pair stays where it is."""
        found, live = self.values(states, action), legal[..., None]
        for key, formula in self.formulas.items():
            value = np.asarray(_evaluate(formula, formula.tree, found))
            found[key] = value = value.reshape((1,) * (3 - value.ndim) + value.shape)
            column = self.columns.get(key.removeprefix("next_"))
            if value.dtype.kind == "O" and (column is None or not column.text):
                formula.refuse("it gives text, where a number is needed.")
            if value.dtype.kind == "f" and (wrong := live & ~np.isfinite(value)).any():
                _refuse_value(formula, found, value, wrong)
        codes = []
        for (name, column), own in zip(self.columns.items(), states.T, strict=True):
            value = found[f"next_{name}"]
            value = value if legal.all() else np.where(live, value, found[name])
            codes.append(own[:, None, None] if value is found[name] else column.number(value))
        ended = found.get("terminated", 0) != 0
        if len(self.final):
            ended = ended | np.isin(self.logged_position(codes), self.final)
        return Step(codes, live & ended)

    def logged_position(self, codes: list[np.ndarray]) -> Int[np.ndarray, "*state"]:
        """Where states are among the log's own, or `UNKNOWN`. `codes` has one array a column."""
        codes = list(np.broadcast_arrays(*codes))
        wanted = pd.MultiIndex.from_arrays([column.ravel() for column in codes])
        return pd.MultiIndex.from_arrays(self.logged.T).get_indexer(wanted).reshape(codes[0].shape)

    def describe(self, state: Int[np.ndarray, " column"]) -> str:
        pairs = zip(self.columns.items(), state, strict=True)
        return ", ".join(f"{name} = {c.labels(name).tolist()[at]!r}" for (name, c), at in pairs)


def _shock(name: str, values: list | dict) -> Factor:
    listed = np.array(list(values), "O" if isinstance(next(iter(values)), str) else None)
    if isinstance(values, list):
        return Factor(name, name, listed, ())
    probability = np.array(list(values.values()))
    return Factor(name, name, listed[probability > 0], (), probability[probability > 0])


def _evaluate(formula: Formula, tree: ast.expr, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """A formula's values. Unlike a reward's they may be labels: a column, a text, or a choice."""
    match tree:
        case ast.Name(name):
            return columns[name]
        case ast.Constant(str(text)):
            return np.array(text, object)
        case ast.IfExp(test, yes, no) | ast.Call(ast.Name("where"), [test, yes, no]):
            holds = formula.part(test).unchecked(columns)
            chosen = np.where(holds, *(_evaluate(formula, side, columns) for side in (yes, no)))
            if chosen.dtype.kind != "O" and np.isnan(holds).any():
                return np.where(np.isnan(holds), np.nan, chosen)
            return chosen
    return formula.part(tree).unchecked(columns)


def _refuse_value(formula: Formula, columns: Mapping, value: np.ndarray, wrong: np.ndarray) -> None:
    used = {name: columns[name] for name in sorted(formula.names)}
    shape = np.broadcast_shapes(wrong.shape, *(column.shape for column in used.values()))
    cell = tuple(np.argwhere(np.broadcast_to(wrong, shape))[0])
    formula.refuse(
        f"the value is {np.broadcast_to(value, shape)[cell]}{describe(used, shape, cell)}. "
        "Bound it with min or max, use where(condition, a, b), or rule the action out with legal=."
    )
