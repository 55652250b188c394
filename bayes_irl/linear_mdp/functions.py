"""A user's features, rewards and `legal`, evaluated on every action in each state met."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped

from bayes_irl._util.errors import InputError
from bayes_irl.data.formula import Formula
from bayes_irl.data.labels import levels
from bayes_irl.data.log import Log, has_outcome
from bayes_irl.linear_mdp.planner import Features, Nodes, PerPair
from bayes_irl.linear_mdp.rollouts import label_values
from bayes_irl.rewards.families import Linear
from bayes_irl.rewards.formulas import summands

States = Shaped[np.ndarray, "pair *shape"]
PairFunction = Callable[[States, np.ndarray], Any]


def call(
    function: PairFunction, states: States, actions: np.ndarray, what: str, ndim: int
) -> Float[np.ndarray, "pair *feature"]:
    """`function(states, actions)`, checked."""
    contract = f"It must take an array of each, and give a {('number', 'row')[ndim - 1]} for each"
    try:
        found = np.asarray(function(states, actions), float)
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        fault = f"{what} failed on states and actions: {error!r}"
        raise InputError(f"{fault}. {contract} pair.") from error
    if found.ndim != ndim or len(found) != len(actions) or not found.size:
        fault = f"{what} gave shape {found.shape} for {len(actions)} states and actions"
        raise InputError(f"{fault}. {contract} pair.")
    if not np.isfinite(found).all():
        at = np.argwhere(~np.isfinite(found))[0, 0]
        raise InputError(
            f"{what} is not finite for action {actions[at]} in state {states[at]}. Mend it."
        )
    return found


class FeatureTable:
    """An (S, A, d) array as a function of numbered states and actions."""

    def __init__(self, features: Any, actions: int | None) -> None:
        try:
            self.table = table = np.array(features, float)
        except (TypeError, ValueError):
            self.table = table = np.empty(0)
        fits = table.ndim == 3 and table.size and actions in (None, table.shape[1])
        if not fits or not np.isfinite(table).all():
            raise InputError(
                "features must be a function of (states, actions), or an array of finite numbers "
                f"with shape (states, {actions or 'actions'}, features). screen_linear also takes "
                "a list of formulas."
            )

    def __call__(self, states: States, actions: np.ndarray) -> Float[np.ndarray, "pair feature"]:
        numbered = states.ndim == 1 and states.dtype.kind in "iu"
        if not numbered or ((states < 0) | (states >= len(self.table))).any():
            raise InputError(
                f"features is a table, so states must be numbered 0 to {len(self.table) - 1}. "
                "For other states, give a function of (states, actions)."
            )
        return self.table[states, actions]


def read_features(features: Any, actions: int | None) -> PairFunction | list[str]:
    """A function, or a list of formulas. `actions` is their number, if it is known."""
    forms = features.values() if isinstance(features, Mapping) else features
    forms = [forms] if isinstance(forms, str) else forms
    listed = isinstance(features, str | Mapping | list | tuple)
    if listed and any(isinstance(form, str) for form in forms):
        return [str(form) for form in forms]
    return features if callable(features) else FeatureTable(features, actions)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The legal actions at each node. Functions get each state as an array of this `shape`."""

    log: Log
    nodes: Nodes
    shape: tuple[int, ...]
    horizon: int | None
    legal: Bool[np.ndarray, "node action"]

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        node, action = self.legal.nonzero()
        found = {} if self.horizon is None else {"stage": self.nodes.stage[node]}
        for labels, at in ((self.log.actions, action), (self.log.states, self.nodes.state[node])):
            found |= {str(level.name): level.to_numpy()[at] for level in levels(labels)}
        return found

    def table(self, form: Formula | PairFunction, what: str, ndim: int = 1) -> np.ndarray:
        """Values over (node, action), which are 0 where an action is not legal."""
        if isinstance(form, Formula):
            found = form.evaluate(self.columns)
        else:
            node, action = self.legal.nonzero()
            states = label_values(self.log.states)[self.nodes.state[node]].reshape(-1, *self.shape)
            found = call(form, states, label_values(self.log.actions)[action], what, ndim)
        table = np.zeros((*self.legal.shape, *found.shape[1:]))
        table[self.legal] = found
        return table

    def restricted(self, legal: Any) -> "Pairs":
        if not (isinstance(legal, str) or callable(legal)):
            raise InputError("legal must be a formula, or a function of (states, actions).")
        table = self.table(Formula(legal, "legal") if isinstance(legal, str) else legal, "legal")
        if not np.isin(table, (0, 1)).all():
            raise InputError("legal must be true or false for every state and action.")
        return replace(self, legal=table != 0)

    def features(self, features: PairFunction | list[str]) -> Features:
        if callable(features):
            return self.table(features, "features", 2)
        return np.stack([self.table(Formula(text, "feature"), "") for text in features], axis=-1)

    def reward(self, reward: Any, what: str, features: Features) -> tuple[PerPair, np.ndarray]:
        """The part that a pair earns, and the part that each of the `outcomes` does."""
        nothing = np.zeros(len(self.log) + len(self.log.endings))
        if callable(reward):
            return self.table(reward, what), nothing
        if text := formula_of(reward):
            return self._formula(Formula(text, what), nothing)
        try:
            weights = np.array(reward, float)
        except (TypeError, ValueError):
            weights = np.empty(0)
        size, staged = features.shape[-1], weights.ndim == 2 and self.horizon is not None
        fits = weights.shape[staged:] == (size,) and (
            not staged or len(weights) >= (self.horizon or 0)
        )
        if not fits or not np.isfinite(weights).all():
            raise InputError(
                f"{what} must be {size} finite weights, one for each feature, a row of them for "
                "each stage of the horizon, a formula, or a function of (states, actions)."
            )
        weights = weights[self.nodes.stage, None] if staged else weights
        return (features * weights).sum(axis=-1), nothing

    @cached_property
    def outcomes(self) -> dict[str, np.ndarray]:
        """The columns of each decision's outcome, and then of each declared ending."""
        log, frame = self.log, self.log.states.to_frame(index=False).add_prefix("next_")
        frame = frame.reindex(np.append(log.next_state, log.endings))
        frame["terminated"] = np.append(log.terminated, np.ones(len(log.endings), bool))
        return {name: frame[name].to_numpy() for name in frame if name not in self.columns}

    def _formula(self, formula: Formula, arrival: np.ndarray) -> tuple[PerPair, np.ndarray]:
        formula.check(self.columns | self.outcomes)
        pair, outcome = np.zeros(self.legal.shape), frozenset(self.outcomes)
        known = np.append(has_outcome(self.log), np.ones(len(self.log.endings), bool))
        for part in map(formula.part, summands(formula.tree, outcome)):
            if not part.names & outcome:
                pair += self.table(part, "")
                continue
            if not part.names <= outcome:
                formula.refuse(
                    "write it as a sum whose terms use the outcome alone, or not at all."
                )
            values = np.where(known, part.unchecked(self.outcomes, unknown=True), 0)
            if not np.isfinite(values).all():
                formula.refuse(
                    "it is not finite at some outcome, or needs a final state that the log does "
                    "not name. Use where(condition, a, b) there, as in where(terminated, 0, ...)."
                )
            arrival = arrival + values
        return pair, arrival


def formula_of(reward: Any) -> str:
    """A reward's formula, or "" if it has none."""
    if isinstance(reward, Linear) and all(isinstance(f, str) for f in reward.features.values()):
        terms = zip(reward.weights, reward.features.values(), strict=True)
        return " + ".join(f"{weight!r}*({form}\n)" for weight, form in terms)
    return reward if isinstance(reward, str) else ""
