"""Dirichlet rows, some of whose visits went on to an unknown state.

With G the probability of going on, c such visits multiply the density by G^c. The result is still
conjugate: G is Beta with c added to its side, and the proportions within each side are as before.
So a draw adds one Gamma(c) variate to the row, and shares it among the entries that go on.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betaln, xlogy
from jaxtyping import Bool, Float, Int
from numpyro.distributions import Distribution, constraints

from bayes_irl._util.compiled import compiled
from bayes_irl.uncertainty.gamma import BLOCK, log_gamma
from bayes_irl.uncertainty.rows import DirichletRows, normalised, row_totals

Weights = Float[np.ndarray, " entry"]


class Censoring(NamedTuple):
    goes_on: Bool[np.ndarray, " entry"]
    went_on: Int[np.ndarray, " row"]

    def spread(self, like: Weights, row: Int[np.ndarray, " entry"]) -> Weights:
        """The censored visits, shared among the entries that go on in proportion to `like`."""
        weight = like * self.goes_on
        return self.went_on[row] * (weight / np.maximum(np.bincount(row, weight), 1e-300)[row])


@compiled
def _sample(key: Array, plain: DirichletRows, censoring: Censoring) -> Float[Array, " entry"]:
    keys, row, rows = jax.random.split(key), plain.row, plain.rows
    logs = log_gamma(keys[0], plain.concentration)
    onward = jnp.where(censoring.goes_on, logs, -jnp.inf)
    shares = jnp.log(normalised(onward, row, rows=rows))
    extra = log_gamma(keys[1], jnp.asarray(censoring.went_on, float))
    return normalised(jnp.logaddexp(logs, extra[row] + shares), row, rows=rows)


class CensoredRows(Distribution):
    """`plain` is the posterior without the censored visits. Its rows lie end to end."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("plain", "censoring")

    def __init__(self, plain: DirichletRows, censoring: Censoring) -> None:
        self.plain = plain
        went_on = np.pad(censoring.went_on, (0, plain.rows - len(censoring.went_on)))
        self.censoring = censoring._replace(went_on=went_on)
        super().__init__(event_shape=plain.event_shape, validate_args=False)

    def padded(self) -> "CensoredRows":
        plain, (goes_on, went_on) = self.plain.padded(), self.censoring
        extra = len(plain.row) - len(goes_on)
        return CensoredRows(plain, Censoring(np.pad(goes_on, (0, extra)), went_on))

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        return self.plain.support

    @property
    def concentration(self) -> Weights:
        """Of the Dirichlet with the same mean and the same distribution of endings."""
        plain = self.plain.concentration
        return plain + self.censoring.spread(plain, self.plain.row)

    @property
    def mean(self) -> Weights:
        return DirichletRows(self.concentration, self.plain.row).mean

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if sample_shape:
            keys = jax.random.split(key, int(np.prod(sample_shape)))
            return jax.lax.map(self.sample, keys).reshape(self.shape(sample_shape))
        if len(self.plain.row) % BLOCK:
            return self.padded().sample(key)[: len(self.plain.row)]
        return _sample(key, self.plain, self.censoring)

    def log_prob(self, value: Any) -> Array:
        (alpha, row), (goes_on, went_on) = self.plain.flat(), self.censoring

        def total(entries: Any) -> Array:
            return row_totals(entries, row, self.plain.rows)

        on, off = total(alpha * goes_on), total(alpha * ~goes_on)
        count = went_on * (on > 0) * (off > 0)
        on, off = jnp.where(count > 0, on, 1), jnp.where(count > 0, off, 1)
        constant = (betaln(on, off) - betaln(on + count, off)).sum()

        def censored(one: Array) -> Array:
            return xlogy(count, jnp.where(count > 0, total(one * goes_on), 1)).sum()

        return (
            self.plain.log_prob(value)
            + jnp.vectorize(censored, signature="(n)->()")(value)
            + constant
        )
