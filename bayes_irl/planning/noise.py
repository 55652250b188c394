"""The noise in an expert's choices: the shocks ε that are added to the action values Q.

The planner needs only the expected maximum, emax(Q) = E max_a (Q(a) + ε(a)), and the choice
probabilities, which are its gradient (the Williams-Daly-Zachary theorem). Logit noise at a
temperature τ is an entropy bonus: emax(Q) = τ log Σ exp(Q / τ) = max_π π·Q + τ H(π).

Each kind of noise is a pytree. Arrays are action-major.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

UNROLLED = 32  # actions

ByAction = Float[Array, "action *batch"]
Allowed = Bool[Array, "action *#batch"]
Choice = tuple[Float[Array, "*batch"], ByAction]


class Noise(Protocol):
    """`temperature` is the shocks' scale, and `smooth` says that there are any."""

    smooth: ClassVar[bool]

    @property
    def temperature(self) -> Any: ...

    def emax(self, value: ByAction, allowed: Allowed) -> Choice:
        """The expected maximum over the allowed actions, and each one's probability."""

    def log_prob(self, value: ByAction, allowed: Allowed) -> ByAction:
        """The log-probabilities, which are -inf where an action is not allowed."""


def over_actions(combine: Any, array: Float[Array, "action *rest"]) -> Float[Array, "*rest"]:
    """Reduce the first axis with a ufunc. Written out, that is many times faster in XLA."""
    return reduce(combine, array) if len(array) <= UNROLLED else combine.reduce(array)


def entropy(policy: ByAction) -> Float[Array, "*batch"]:
    """Written so that an action which is never taken adds nothing to a gradient either."""
    return -over_actions(jnp.add, policy * jnp.log(jnp.where(policy > 0, policy, 1)))


def below_top(value: ByAction, allowed: Allowed) -> tuple[Float[Array, "*batch"], ByAction]:
    """The best allowed value, as a constant, and each value less that; 0 where not allowed."""
    top = over_actions(jnp.maximum, jnp.where(allowed, jax.lax.stop_gradient(value), -jnp.inf))
    return top, jnp.where(allowed, value - top, 0)


@jax.custom_jvp
def _as_chosen(top: Array, choice: ByAction, value: ByAction) -> Array:
    """`top`, with a derivative that breaks ties as `choice` does."""
    return top


@_as_chosen.defjvp
def _chosen_change(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _as_chosen(*primals), over_actions(jnp.add, primals[1] * tangents[2])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NoNoise:
    """The best action is always taken. A tie goes to the first."""

    smooth: ClassVar[bool] = False
    temperature: ClassVar[float] = 0.0

    def emax(self, value: ByAction, allowed: Allowed) -> Choice:
        offers = jnp.where(allowed, value, -jnp.inf)
        top, count = over_actions(jnp.maximum, offers), len(value)
        action = jnp.expand_dims(jnp.arange(count, dtype=value.dtype), range(1, value.ndim))
        first = over_actions(jnp.minimum, jnp.where(offers == top, action, count - 1))
        choice = (action == first).astype(value.dtype)
        return _as_chosen(jax.lax.stop_gradient(top), choice, value), choice

    def log_prob(self, value: ByAction, allowed: Allowed) -> ByAction:
        return jnp.log(self.emax(value, allowed)[1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Logit:
    """Gumbel shocks: π(a) ∝ exp(Q(a) / τ)."""

    smooth: ClassVar[bool] = True
    temperature: Any

    def _normalised(self, value: ByAction, allowed: Allowed) -> Choice:
        top, behind = below_top(value, allowed)
        logit = jnp.where(allowed, behind / self.temperature, -jnp.inf)
        total = jnp.log(over_actions(jnp.add, jnp.exp(logit)))
        return top + self.temperature * total, logit - total

    def emax(self, value: ByAction, allowed: Allowed) -> Choice:
        expected, log_prob = self._normalised(value, allowed)
        return expected, jnp.exp(log_prob)

    def log_prob(self, value: ByAction, allowed: Allowed) -> ByAction:
        return self._normalised(value, allowed)[1]


def noise_at(temperature: float | None) -> Noise:
    return NoNoise() if temperature is None else Logit(float(temperature))
