"""Kinds of noise beyond logit: another shape, and covariates that are yet to be seen."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from bayes_irl.planning.noise import (
    Allowed,
    ByAction,
    Choice,
    Logit,
    Noise,
    below_top,
    over_actions,
)

_NEWTON_STEPS = 3
_LEAST = 1e-12  # of 1 + λx, so that an action which is never taken has a finite logarithm


def _over_shape(function: Any, series: Any, shape: Any, x: Array) -> Array:
    """function(λx) / λ, which near λ = 0 comes from its series."""
    small = abs(shape) < 1e-6
    safe = jnp.where(small, 1e-6, shape)
    return jnp.where(small, x + series * shape * x * x, function(safe * x) / safe)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Tsallis:
    """The policy that is best under a bonus of Tsallis entropy, whose `shape` is λ.

    With x = Q / temperature - τ, where τ makes the probabilities sum to 1,

        π = (1 + λx)₊^(1/λ),        emax = temperature · (τ + (Σ π (1 + λx) - 1) / (1 + λ)).

    λ = 0 is logit, 0.14 is nearly probit, and below 0 the tails are heavier.
    """

    smooth: ClassVar[bool] = True
    temperature: Any
    shape: Any

    def _at(self, behind: ByAction, allowed: Allowed, level: Array) -> tuple[ByAction, ByAction]:
        """log π and 1 + λx, for a trial τ."""
        x = behind - level
        log_prob = _over_shape(lambda y: jnp.log(jnp.maximum(1 + y, _LEAST)), -0.5, self.shape, x)
        return jnp.where(allowed, log_prob, -jnp.inf), jnp.maximum(1 + self.shape * x, _LEAST)

    def _step(self, behind: ByAction, allowed: Allowed, level: Array) -> Array:
        """Newton's method on (Σπ)^λ, which is nearly linear in τ."""
        log_prob, base = self._at(behind, allowed, level)
        prob = jnp.exp(log_prob)
        total, slope = over_actions(jnp.add, prob), over_actions(jnp.add, prob / base)
        excess = -_over_shape(jnp.expm1, 0.5, self.shape, -jnp.log(total))
        return level + excess * total / slope

    def _solved(self, value: ByAction, allowed: Allowed) -> Choice:
        top, behind = below_top(value, allowed)
        behind /= self.temperature
        fixed, still = jax.lax.stop_gradient((self, behind))
        level = jax.lax.fori_loop(
            0, _NEWTON_STEPS, lambda _, last: fixed._step(still, allowed, last), jnp.zeros_like(top)
        )
        log_prob, base = self._at(behind, allowed, level)
        prob = jnp.exp(log_prob)
        # One more step, to first order, carries the derivative of τ.
        excess = (over_actions(jnp.add, prob) - 1) / over_actions(jnp.add, prob / base)
        bonus = (over_actions(jnp.add, prob * base) - 1) / (1 + self.shape)
        return top + self.temperature * (level + bonus), log_prob - excess / jnp.maximum(base, 1e-4)

    def emax(self, value: ByAction, allowed: Allowed) -> Choice:
        expected, log_prob = self._solved(value, allowed)
        prob = jnp.exp(log_prob)
        return expected, prob / over_actions(jnp.add, prob)

    def log_prob(self, value: ByAction, allowed: Allowed) -> ByAction:
        return self._solved(value, allowed)[1]


class NoiseShape(NamedTuple):
    """λ, and a factor on the temperature."""

    tails: Any
    scale: Any


def matched_to_logit(tails: Any, log_odds: Any) -> NoiseShape:
    """Scaled to agree with logit at these log-odds, so that a parameter keeps its meaning."""
    likely, unlikely = jax.nn.log_sigmoid(log_odds), jax.nn.log_sigmoid(-log_odds)
    gap = _over_shape(jnp.expm1, 0.5, tails, likely) - _over_shape(jnp.expm1, 0.5, tails, unlikely)
    return NoiseShape(tails, log_odds / gap)


def noise_of(temperature: Any, shape: NoiseShape | None) -> Noise:
    return Logit(temperature) if shape is None else Tsallis(temperature * shape.scale, shape.tails)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Averaged:
    """Noise beside covariates that are drawn afresh for each decision, and seen before it.

    To a planner they are one more shock: emax(Q) is the mean over the samples of emax(Q + reward).
    """

    smooth: ClassVar[bool] = True
    noise: Noise
    reward: Float[Array, "action sample state"]
    legal: Bool[Array, "action sample state"]
    weight: Float[Array, " sample"]

    @property
    def temperature(self) -> Any:
        return self.noise.temperature

    def emax(self, value: Float[Array, "action state reward"], allowed: Allowed) -> Choice:
        value = value[:, None] + self.reward[..., None]
        expected, prob = self.noise.emax(value, self.legal[..., None])
        return jnp.tensordot(self.weight, expected, 1), jnp.tensordot(self.weight, prob, (0, 1))

    def log_prob(self, value: ByAction, allowed: Allowed) -> ByAction:
        return jnp.log(self.emax(value, allowed)[1])
