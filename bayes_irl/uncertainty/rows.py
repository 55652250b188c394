"""Many Dirichlet rows as one NumPyro distribution. A row is independent gammas over their sum.

That one loops over the variates. Here Marsaglia and Tsang's (2000) proposal is made for a whole
block at once, and repeated until all of the block is accepted. With d = α + 2/3, x standard normal
and y = x / √(9d), d (1 + y)³ is Gamma(α + 1) if a uniform u has

    log u < 3d (log(1 + y) - y + y²/2 - y³/3),

and Gamma(α) is Gamma(α + 1) · U^(1/α). In logarithms, no α is too small. The uniforms come from
SplitMix64 (Steele, Lea and Flood 2014), which XLA fuses with the arithmetic that uses them.
"""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jaxtyping import Float, Int, UInt64
from numpyro.distributions import Distribution, constraints, transforms

from bayes_irl._util.compiled import AnyArray, compiled_quickly

BLOCK = 512

Block = Float[Array, " block"]

# Giles's (2011) polynomials for erfinv(x) / x in float32: for the centre, and for the tails.
_CENTRE = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
           -0.00125372503, -0.00417768164, 0.246640727, 1.50140941)  # fmt: skip
_TAILS = (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
          -0.0076224613, 0.00943887047, 1.00167406, 2.83297682)  # fmt: skip


def _uniforms(seed: UInt64[Array, ""], counter: UInt64[Array, " block"]) -> tuple[Block, Block]:
    """Two numbers strictly between 0 and 1, in float32, for each counter."""
    bits = seed + counter * jnp.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> 30) * jnp.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * jnp.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    one, other = ((part.astype(jnp.uint32) >> 9).astype(jnp.int32) for part in (bits, bits >> 32))
    return (one.astype(jnp.float32) + 0.5) / 2**23, (other.astype(jnp.float32) + 0.5) / 2**23


def erf_inv(x: Block) -> Block:
    """`jax.lax.erf_inv` without its `log1p`, which XLA computes one number at a time."""
    w = -jnp.log((1 - x) * (1 + x))
    central, total = w < 5, jnp.zeros_like(x)
    w = jnp.where(central, w - 2.5, jnp.sqrt(w) - 3)
    for centre, tail in zip(_CENTRE, _TAILS, strict=True):
        total = total * w + jnp.where(central, np.float32(centre), np.float32(tail))
    return total * x


def _log(x: Block) -> Block:
    """XLA vectorises `log` only in float32, so a step of Newton's method adds the other digits."""
    mantissa, exponent = jnp.frexp(x)
    rough = jnp.log(mantissa.astype(jnp.float32)).astype(x.dtype)
    return exponent * math.log(2) + rough + (mantissa * jnp.exp(-rough) - 1)


def _log_acceptance(y: Block, d: Block) -> Block:
    """Near y = 0 the terms cancel, so the rest of the logarithm's series is summed instead."""
    series = y**4 * (-1 / 4 + y * (1 / 5 + y * (-1 / 6 + y * (1 / 7 - y / 8))))
    direct = jnp.log(1 + y) - y * (1 - y * (1 / 2 - y / 3))
    return 3 * d * jnp.where(abs(y) < 0.1, series, direct)


def _block(seed: UInt64[Array, ""], number: UInt64[Array, ""], alpha: Block) -> Block:
    counter = number * BLOCK + jnp.arange(len(alpha), dtype=jnp.uint64)
    d = jnp.minimum(alpha + 2 / 3, 1e30).astype(jnp.float32)
    spread = 1 / jnp.sqrt(4.5 * d)

    def propose(carry: tuple[Array, Block]) -> tuple[Array, Block]:
        attempt, kept = carry
        normal, test = _uniforms(seed, counter + (attempt << 40))
        y = erf_inv(2 * normal - 1) * spread
        accepted = jnp.isnan(kept) & (jnp.log(test) < _log_acceptance(y, d))
        return attempt + 1, jnp.where(accepted, y, kept)

    start = jnp.uint64(1), jnp.where(alpha > 0, jnp.nan, jnp.zeros_like(d))
    y = jax.lax.while_loop(lambda carry: jnp.isnan(carry[1].sum()), propose, start)[1]
    boost = jnp.log(_uniforms(seed, counter)[0]) / alpha
    return _log((alpha + 2 / 3) * (1 + y.astype(alpha.dtype)) ** 3) + boost


def log_gamma(key: Array, alpha: Float[Array, " entry"]) -> Float[Array, " entry"]:
    """The logarithms of independent Gamma(α) variates, or -inf where α is 0."""
    size, block = len(alpha), min(len(alpha), BLOCK)
    blocks = jnp.pad(1.0 * alpha, (0, -size % block)).reshape(-1, block)  # counts come as integers
    with jax.enable_x64(True):
        words = jax.random.key_data(key).astype(jnp.uint64)
        seed, numbers = words[-2] << 32 | words[-1], jnp.arange(len(blocks), dtype=jnp.uint64)
        return jax.lax.map(lambda own: _block(seed, *own), (numbers, blocks)).ravel()[:size]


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
