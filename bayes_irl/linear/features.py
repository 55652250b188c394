"""A user's feature map and rewards, as checked functions of a batch of states."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from bayes_irl._util.errors import InputError

States = Shaped[np.ndarray, "state *shape"]
Features = Float[np.ndarray, "state action feature"]
Paid = Float[np.ndarray, "state action reward"]


def _every_action(function: Callable, states: States, actions: int, what: str, ndim: int) -> Any:
    """`function(states, actions)`, which gives a row for each pair, over (state, action)."""
    pairs = np.repeat(states, actions, axis=0), np.tile(np.arange(actions), len(states))
    found = np.asarray(function(*pairs), float)
    if found.ndim != ndim or len(found) != len(pairs[1]) or not found.size:
        raise InputError(
            f"{what} gave shape {found.shape} for {len(pairs[1])} states and actions. It takes an "
            f"array of each, and must give {'a row' if ndim == 2 else 'a number'} for each pair."
        )
    if not np.isfinite(found).all():
        at = np.argwhere(~np.isfinite(found))[0, 0]
        raise InputError(
            f"{what} is not finite for action {pairs[1][at]} in state {pairs[0][at]}. Mend it."
        )
    return found.reshape(len(states), actions, *found.shape[1:])


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """φ: a function of arrays of states and actions, or an (S, A, d) table."""

    source: Callable | Features
    actions: int

    @property
    def tabular(self) -> bool:
        return not callable(self.source)

    def __call__(self, states: States) -> Features:
        if callable(self.source):
            return _every_action(self.source, states, self.actions, "features", 2)
        numbered = states.ndim == 1 and states.dtype.kind in "iu"
        if not numbered or ((states < 0) | (states >= len(self.source))).any():
            raise InputError(
                f"features is a table, so states must be numbered 0 to {len(self.source) - 1}. "
                "For other states, give a function of (states, actions)."
            )
        return self.source[states]


def feature_map(features: Any, actions: int | None) -> FeatureMap:
    """`actions` is their number, if it is known."""
    if callable(features):
        if actions is None:
            raise InputError("Say how many actions there are, with actions=.")
        return FeatureMap(features, actions)
    try:
        table = np.array(features, float)
    except (TypeError, ValueError):
        table = np.empty(0)
    fits = table.ndim == 3 and table.size and actions in (None, table.shape[1])
    if not fits or not np.isfinite(table).all():
        raise InputError(
            "features must be a function of (states, actions), or an array of finite numbers with "
            f"shape (states, {actions or 'actions'}, features)."
        )
    return FeatureMap(table, table.shape[1])


def pay(rewards: Mapping[str, Any], stage: int, states: States, features: Features) -> Paid:
    """What each action pays. A reward is d weights, (H, d) weights, or a function like φ."""
    paid, (_, actions, size) = [], features.shape
    for name, reward in rewards.items():
        if callable(reward):
            paid.append(_every_action(reward, states, actions, f"reward {name!r}", 1))
            continue
        try:
            weights = np.array(reward, float)
            weights = weights[stage] if weights.ndim == 2 else weights
        except (TypeError, ValueError, IndexError):
            weights = np.empty(0)
        if weights.shape != (size,) or not np.isfinite(weights).all():
            raise InputError(
                f"reward {name!r} must be {size} finite weights, one for each feature, a row of "
                "them for each stage, or a function of (states, actions)."
            )
        paid.append(features @ weights)
    return np.stack(paid, axis=-1)
