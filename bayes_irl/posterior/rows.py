"""Many Dirichlet rows of unequal length, as one NumPyro distribution."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy
from jaxtyping import Float, Int
from numpyro.distributions import Distribution, constraints

_SAFE_TOTAL = 0.1  # below this total concentration, all of a row's gamma variates may underflow


class DirichletRows(Distribution):
    """Independent Dirichlets laid end to end: entry i belongs to row `row[i]`, which is sorted.

    Every concentration is positive. `sample` is traceable, for NumPyro programs. `draw` gives the
    same distribution from NumPy's gamma sampler, which on a CPU is ten times faster than JAX's.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.unit_interval, 1)
    pytree_data_fields = ("concentration", "first", "member")

    def __init__(
        self, concentration: Float[np.ndarray, " entry"], row: Int[np.ndarray, " entry"]
    ) -> None:
        self.concentration = concentration
        opens = np.diff(row, prepend=-1) > 0
        self.first, self.member = np.flatnonzero(opens), np.cumsum(opens) - 1
        super().__init__(event_shape=concentration.shape, validate_args=False)

    def _total(self, value: Any) -> jax.Array:
        return jnp.zeros((*value.shape[:-1], len(self.first))).at[..., self.member].add(value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        logs = jax.random.loggamma(key, self.concentration.copy(), self.shape(sample_shape))
        top = jnp.full((*sample_shape, len(self.first)), -jnp.inf).at[..., self.member].max(logs)
        weight = jnp.exp(logs - top[..., self.member])
        return weight / self._total(weight)[..., self.member]

    def log_prob(self, value: Any) -> jax.Array:
        alpha = jnp.array(self.concentration.copy())
        density = xlogy(alpha - 1, value) - gammaln(alpha)
        return density.sum(axis=-1) + gammaln(self._total(alpha)).sum()

    @property
    def mean(self) -> Float[np.ndarray, " entry"]:
        return self._normalised(self.concentration)

    def draw(self, rng: np.random.Generator) -> Float[np.ndarray, " entry"]:
        weight = rng.standard_gamma(self.concentration)
        faint = np.add.reduceat(self.concentration, self.first) < _SAFE_TOTAL
        if faint.any():
            # Gamma(α) is Gamma(α + 1) · U^(1/α), which can be scaled in logs.
            entry = np.flatnonzero(faint[self.member])
            alpha, row = self.concentration[entry], self.member[entry]
            logs = np.log(rng.standard_gamma(alpha + 1)) - rng.exponential(1 / alpha)
            opens = np.diff(row, prepend=-1) > 0
            top = np.maximum.reduceat(logs, np.flatnonzero(opens))
            weight[entry] = np.exp(logs - top[np.cumsum(opens) - 1])
        return self._normalised(weight)

    def _normalised(self, weight: Float[np.ndarray, " entry"]) -> Float[np.ndarray, " entry"]:
        return weight / np.add.reduceat(weight, self.first)[self.member]


def dense_rows(concentration: Float[np.ndarray, "*row entry"]) -> DirichletRows:
    """Rows along the last axis, with no entry where the concentration is 0."""
    cell = np.flatnonzero(concentration)
    return DirichletRows(concentration.ravel()[cell], cell // concentration.shape[-1])


def draw_dense(
    concentration: Float[np.ndarray, "*row entry"], rng: np.random.Generator
) -> Float[np.ndarray, "*row entry"]:
    """One Dirichlet draw along the last axis. A concentration of 0 gives a probability of 0."""
    drawn = np.zeros(concentration.shape)
    drawn[concentration > 0] = dense_rows(concentration).draw(rng)
    return drawn
