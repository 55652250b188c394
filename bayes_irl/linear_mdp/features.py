"""A user's features, and the splines that allow for their error.

Features seldom span the dynamics, and what they miss biases the shortfall however long the log is.
So the posterior is that of a partially linear model: the features, plus linear splines of the state
for each action. The splines grow finer with the log (the method of sieves), which turns that bias
into a variance that the draws can see.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.linear_mdp.planner import Features, LinearModel, with_constant

_ROUNDING = 1e-12
_MOST_COLUMNS = 12  # of the state, that get splines
_MOST_PIECES = 64  # over all actions and columns
_PER_PRODUCT = 50  # transitions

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


def for_each_action(features: Features, actions: int) -> Features:
    """A copy of each feature, and of the constant, for each action."""
    copies = np.eye(actions)[:, :, None] * with_constant(features)[:, :, None]
    return copies.reshape(len(copies), actions, -1)


def whitened(features: Features, legal: Bool[np.ndarray, "node action"]) -> Features:
    """The same span in uncorrelated coordinates, so that units and repeats do not matter.

    The first feature is the constant. The others are centred, lest an offset drown them.
    """
    flat = features[legal]
    size = np.maximum(abs(flat).max(axis=0), 1e-300)
    flat[:, 1:] -= flat[:, 1:].mean(axis=0)
    flat /= np.maximum(abs(flat).max(axis=0), 1e-6 * size)
    variance, axes = np.linalg.eigh(flat.T @ flat / len(flat))
    kept = variance > _ROUNDING * variance[-1]
    found = np.zeros((*legal.shape, kept.sum()))
    found[legal] = flat @ (axes[:, kept] / np.sqrt(variance[kept] * kept.sum()))
    return with_constant(found)


def with_splines(model: LinearModel) -> LinearModel:
    """The model with splines as further features. The ridge weighs as one transition on each."""
    states = model.log.states[model.nodes.state].to_frame(index=False)
    states = states.loc[:, states.nunique(dropna=False) > 1].iloc[:, :_MOST_COLUMNS]
    ranks = states.rank(method="dense", na_option="top").to_numpy(float).T - 1
    nodes, actions, own = model.features.shape
    played = np.bincount(model.log.action, model.weight, actions) / len(model.stages)
    bases = [_basis(ranks, transitions, _MOST_PIECES / actions) for transitions in played]
    ends = own + np.cumsum([len(basis) for basis in bases])
    what = f"A linear model of {nodes:,} states and {ends[-1]:,} features and splines"
    check_memory(32.0 * nodes * actions * ends[-1], what, "Give fewer episodes.")
    features = np.pad(model.features, ((0, 0), (0, 0), (0, ends[-1] - own)))
    for action, (basis, end) in enumerate(zip(bases, ends, strict=True)):
        features[:, action, end - len(basis) : end] = math.sqrt(model.ridge) * basis.T
    return replace(model, features=features)


def _basis(
    ranks: Float[np.ndarray, "column node"], transitions: float, most_pieces: float
) -> Float[np.ndarray, "spline node"]:
    """Hat functions of each column's rank and, given enough data, the product of each two ranks."""
    columns, nodes = ranks.shape
    places = ranks / ranks.max(axis=1, keepdims=True)
    basis = []
    for rank, place in zip(ranks, places, strict=True):
        wanted = min(transitions ** (1 / 3) / math.sqrt(columns), most_pieces / columns)
        pieces = int(np.clip(wanted, 1, rank.max()))
        basis += [np.maximum(1 - abs(pieces * place - knot), 0) for knot in range(pieces + 1)]
    if transitions >= _PER_PRODUCT * math.comb(columns, 2):
        basis += [one * other for one, other in combinations(2 * places - 1, 2)]
    return np.reshape(basis, (len(basis), nodes))
