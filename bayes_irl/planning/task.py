"""What is planned for: the task, which all models of the dynamics share, and whose values."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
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


BEST, WORST = 1.0, -1.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Strategy:
    """Whose values to compute. The default is the optimum. Arrays are NumPy's or JAX's.

    `policy` or `actions` gives a policy to follow, less a share `free` of each state's decisions,
    which goes to the best or worst action. A `share` of each row goes to the best or worst
    outcome. Rows with no share may move inside a KL ball of the given `radius`.
    """

    policy: Any = None  # [#stage state action *reward]
    actions: Any = None  # [#stage state reward]: a deterministic policy for each reward
    free: Any = None  # [#stage state]
    share: Any = None  # [#stage state action]
    radius: Any = None  # [#stage state action]
    free_to: Any = None  # None is BEST, known while compiling
    share_to: Any = BEST
    radius_to: Any = BEST

    def sending(self, share: Any, to: Any) -> Self:
        return replace(self, share=share, share_to=to)


OPTIMAL = Strategy()


class Play(NamedTuple):
    """A `Strategy` as the backup reads it: action-major, and in floating point."""

    policy: Any  # [#stage action state #reward] or None
    actions: Any  # [#stage state reward] or None
    free: Any  # [#stage state] or None
    share: Any  # [#stage action state] or None
    radius: Any  # [#stage action state] or None
    free_to: Any
    share_to: Any
    radius_to: Any

    @property
    def optimal(self) -> bool:
        return self.policy is None and self.actions is None

    @property
    def free_sign(self) -> Any:
        return BEST if self.free_to is None else self.free_to

    @property
    def chooses(self) -> bool:
        """Whether some decisions go to the best or worst action."""
        return self.optimal or self.free is not None


def as_play(strategy: Strategy) -> Play:
    def real(array: Any) -> Any:
        return None if array is None else jnp.asarray(array, float)

    policy, share, radius = (
        None if array is None else real(array).swapaxes(1, 2)
        for array in (strategy.policy, strategy.share, strategy.radius)
    )
    if policy is not None and policy.ndim == 3:
        policy = policy[..., None]
    signs = map(real, (strategy.free_to, strategy.share_to, strategy.radius_to))
    actions = None if strategy.actions is None else jnp.asarray(strategy.actions, jnp.int32)
    play = Play(policy, actions, real(strategy.free), share, radius, *signs)
    return play._replace(free=None) if play.optimal else play
