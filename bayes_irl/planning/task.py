"""What stays the same from one model of the dynamics to the next."""

from dataclasses import dataclass, field

import jax
from jaxtyping import Bool, Float, Int

from bayes_irl._util.compiled import AnyArray
from bayes_irl.planning.noise import Noise

ALMOST_ONE = 1 - 1e-10
"""Stands in for discount 1 without a horizon, so that every policy has a finite value."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Task:
    """Rewards, supports, allowed actions and the length of the problem, action-major."""

    pair: Float[AnyArray, "#stage action state reward"]
    arrival: Float[AnyArray, "#stage group outcome reward"]
    support: Bool[AnyArray, "group outcome"]
    group: Int[AnyArray, "action state"]
    allowed: Bool[AnyArray, "#stage action state"]
    size: Float[AnyArray, " reward"]  # bounds the size of one step's reward; never 0
    discount: Float[AnyArray, ""]
    noise: Noise
    horizon: int | None = field(metadata={"static": True})
    undiscounted: bool = field(default=False, metadata={"static": True})  # see ALMOST_ONE
