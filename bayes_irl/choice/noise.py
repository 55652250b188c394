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
_SMALL = 0.005  # below it, a series is exact to rounding
_LEAST = 1e-12  # of 1 + λx, so that an action which is never taken has a finite logarithm


def _log(x: Array) -> Array:
    """XLA vectorises `log` only in float32, so a series from there adds the other digits."""
    rough = jnp.log(jax.lax.stop_gradient(x).astype(jnp.float32)).astype(x.dtype)
    rest = x * jnp.exp(-rough) - 1
    return rough + rest * (1 - rest / 2)


def _log_ratio(shape: Any, x: Array) -> Array:
    """log(1 + λx) / λ, which is x at λ = 0."""
    y = shape * x
    small = abs(y) < _SMALL
    series = 1 - y * (1 / 2 - y * (1 / 3 - y * (1 / 4 - y * (1 / 5 - y / 6))))
    return x * jnp.where(
        small, series, _log(jnp.clip(1 + y, _LEAST, 1e30)) / jnp.where(small, 1, y)
    )


def _exp_ratio(shape: Any, x: Array) -> Array:
    """(exp(λx) - 1) / λ, which is x at λ = 0."""
    y = shape * x
    small = abs(y) < _SMALL
    series = 1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y / 120)))
    return x * jnp.where(small, series, (jnp.exp(y) - 1) / jnp.where(small, 1, y))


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
        log_prob = _log_ratio(self.shape, x)
        return jnp.where(allowed, log_prob, -jnp.inf), jnp.maximum(1 + self.shape * x, _LEAST)

    def _step(self, behind: ByAction, allowed: Allowed, level: Array) -> Array:
        """Newton's method on (Σπ)^λ, which is nearly linear in τ."""
        log_prob, base = self._at(behind, allowed, level)
        prob = jnp.exp(log_prob)
        total, slope = over_actions(jnp.add, prob), over_actions(jnp.add, prob / base)
        excess = -_exp_ratio(self.shape, -_log(total))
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
    gap = _exp_ratio(tails, likely) - _exp_ratio(tails, unlikely)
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
