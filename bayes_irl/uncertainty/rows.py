"""Many Dirichlet rows as one NumPyro distribution. A row is independent gammas over their sum."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jaxtyping import Float, Int
from numpyro.distributions import Distribution, constraints, transforms

from bayes_irl._util.compiled import AnyArray, compiled_quickly
from bayes_irl.uncertainty.gamma import BLOCK, log_gamma

Flat = Float[Array, " entry"]
Members = Int[Array, " entry"]


class Recorded(NamedTuple):
    """Draws that were made beforehand, by a user's program. A known value is a single draw."""

    values: Float[np.ndarray, "draw *shape"]

    @property
    def mean(self) -> np.ndarray:
        return self.values.mean(axis=0)


def round_size(size: int) -> int:
    """Whole blocks, in steps of at most an eighth, so that similar logs share compiled programs."""
    step = max(BLOCK, 1 << max(size.bit_length() - 4, 0))
    return -(-size // step) * step


def row_totals(values: Flat, row: Members, rows: int) -> Flat:
    return jax.ops.segment_sum(values, row, rows, indices_are_sorted=True)


@compiled_quickly
def normalised(logs: Flat, row: Members, *, rows: int) -> Flat:
    """The softmax of each row; zeros for a row that has no possible entry."""
    top = jax.lax.stop_gradient(jax.ops.segment_max(logs, row, rows, indices_are_sorted=True))
    weight = jnp.where(logs > -jnp.inf, jnp.exp(logs - top[row]), 0)
    return weight / jnp.maximum(row_totals(weight, row, rows), 0.5)[row]  # the top entry weighs 1


@compiled_quickly
def _sample(key: Array, alpha: Flat, row: Members, *, rows: int) -> Flat:
    return normalised(log_gamma(key, alpha), row, rows=rows)


@compiled_quickly
def _sample_table(key: Array, alpha: Float[Array, "*row entry"]) -> Float[Array, "*row entry"]:
    logs = log_gamma(key, alpha.ravel().astype(float)).reshape(alpha.shape)
    top = jax.lax.stop_gradient(logs.max(axis=-1, keepdims=True))
    weight = jnp.where(logs > -jnp.inf, jnp.exp(logs - top), 0)
    return weight / jnp.maximum(weight.sum(axis=-1, keepdims=True), 0.5)


def _each(function: Any, values: Array, event_dim: int) -> Any:
    """Apply a function of one event along the leading axes."""
    for _ in range(values.ndim - event_dim):
        function = jax.vmap(function)
    return function(values)


class DirichletRows(Distribution):
    """Independent Dirichlets. An entry whose concentration is 0 has probability 0.

    Rows lie along the last axis. Or they lie end to end, and entry i is in row `row[i]`, which is
    sorted.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("concentration", "row")
    pytree_aux_fields = ("rows",)

    def __init__(
        self,
        concentration: Float[AnyArray, "*entry"],
        row: Int[np.ndarray, " entry"] | None = None,
    ) -> None:
        self.concentration: Any = concentration
        self.row: Any = None if row is None else row.astype(np.int32)
        shape = self.concentration.shape
        self.rows = round_size(math.prod(shape[:-1]) if row is None else int(row[-1]) + 1)
        super().__init__(event_shape=shape, validate_args=False)

    def padded(self) -> "DirichletRows":
        """Rows that lie end to end, with impossible entries added up to a round number."""
        extra = 0, round_size(len(self.row)) - len(self.row)
        return DirichletRows(np.pad(self.concentration, extra), np.pad(self.row, extra, "edge"))

    def flat(self) -> tuple[Flat, Members]:
        """Each entry's concentration and row."""
        alpha, row = jnp.ravel(self.concentration).astype(float), self.row
        if row is None:
            row = jnp.arange(len(alpha), dtype=jnp.int32) // self.event_shape[-1]
        return alpha, jnp.asarray(row)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        return _Simplices(self)

    @property
    def mean(self) -> Float[np.ndarray, "*entry"]:
        alpha, row = np.asarray(self.concentration), self.row
        return alpha / (
            alpha.sum(-1, keepdims=True) if row is None else np.bincount(row, alpha)[row]
        )

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if sample_shape:
            keys = jax.random.split(key, math.prod(sample_shape))
            return jax.lax.map(self.sample, keys).reshape(self.shape(sample_shape))
        if self.row is None:
            return _sample_table(key, self.concentration)
        return _sample(key, self.concentration, self.row, rows=self.rows)

    def log_prob(self, value: Any) -> Array:
        """A probability that has underflowed counts as a tiny one, so the density stays finite."""
        alpha, row = self.flat()
        possible, total = alpha > 0, row_totals(alpha, row, self.rows)
        alpha = jnp.where(possible, alpha, 1)
        constant = gammaln(jnp.where(total > 0, total, 1)).sum() - gammaln(alpha).sum()
        flat = jnp.reshape(value, (*jnp.shape(value)[: jnp.ndim(value) - self.event_dim], -1))
        return constant + jnp.log(jnp.maximum(flat, jnp.finfo(alpha.dtype).tiny)) @ (alpha - 1)


class _OfRows:
    """A pytree that holds one `DirichletRows`."""

    def __init__(self, rows: DirichletRows) -> None:
        self.rows = rows

    def tree_flatten(self) -> tuple:
        return (self.rows,), (("rows",), {})


class _Simplices(_OfRows, constraints.Constraint):
    """Each row sums to 1 over its possible entries."""

    @property
    def event_dim(self) -> int:
        return self.rows.event_dim

    def __call__(self, value: Any) -> Array:
        alpha, row = self.rows.flat()

        def inside(one: Array) -> Array:
            excess = row_totals(one.ravel(), row, self.rows.rows)[row] - 1
            valid = (one.ravel() >= 0) & (abs(excess) < 1e-5)
            return jnp.where(alpha > 0, valid, one.ravel() == 0).all()

        return _each(inside, jnp.asarray(value), self.event_dim)

    def feasible_like(self, prototype: Any) -> Array:
        return _FromGammas(self.rows)(jnp.zeros_like(prototype))


class _FromGammas(_OfRows, transforms.Transform):
    """The coordinates in which NUTS moves: x, where sinh(x) is the logarithm of an entry's gamma.

    They are independent and of order 1 however small a concentration is, which those of a
    stick-breaking transform are not. They also hold each row's sum of gammas. So the log Jacobian
    is taken as their own log density less the rows', which gives the sums their distribution too.
    """

    @property
    def domain(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, self.rows.event_dim)

    @property
    def codomain(self) -> constraints.Constraint:
        return _Simplices(self.rows)

    def __call__(self, x: Any) -> Array:
        alpha, row = self.rows.flat()

        def probabilities(one: Array) -> Array:
            logs = jnp.where(alpha > 0, jnp.sinh(one.ravel()), -jnp.inf)
            found = normalised(logs, row, rows=self.rows.rows)
            # The floor keeps the gradient of a logarithm finite.
            floor = (alpha > 0) * jnp.finfo(found.dtype).tiny ** 0.5
            return jnp.maximum(found, floor).reshape(one.shape)

        return _each(probabilities, jnp.asarray(x), self.rows.event_dim)

    def _inverse(self, y: Any) -> Array:
        alpha, row = self.rows.flat()
        total = row_totals(alpha, row, self.rows.rows)[row].reshape(self.rows.event_shape)
        return jnp.arcsinh(jnp.log(jnp.where(y > 0, y * total, 1)))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        alpha = jnp.where(self.rows.concentration > 0, self.rows.concentration, 1)
        logs = jnp.sinh(x)
        density = alpha * logs - jnp.exp(logs) - gammaln(alpha) + jnp.log(jnp.cosh(x))
        return density.sum(axis=range(-self.rows.event_dim, 0)) - self.rows.log_prob(y)


transforms.biject_to.register(_Simplices, lambda support: _FromGammas(support.rows))
