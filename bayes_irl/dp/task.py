"""What stays the same from one model of the dynamics to the next."""

from dataclasses import dataclass, field

import jax
from jaxtyping import ArrayLike, Bool, Float, Int

ALMOST_ONE = 1 - 1e-10
"""Stands in for discount 1 without a horizon, so that every policy has a finite value."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Task:
    """Rewards, supports, allowed actions and the length of the problem, action-major."""

    pair: Float[ArrayLike, "#stage action state reward"]
    arrival: Float[ArrayLike, "#stage group outcome reward"]
    support: Bool[ArrayLike, "group outcome"]
    group: Int[ArrayLike, "action state"]
    allowed: Bool[ArrayLike, "#stage action state"]
    size: Float[ArrayLike, " reward"]  # bounds the size of one step's reward; never 0
    discount: float
    temperature: float | None  # of the entropy bonus
    horizon: int | None = field(metadata={"static": True})
    undiscounted: bool = field(default=False, metadata={"static": True})  # see ALMOST_ONE
