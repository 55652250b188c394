"""Gamma variates in JAX, many times faster on a CPU than `jax.random.loggamma`.

That one loops over the variates. Here Marsaglia and Tsang's (2000) proposal is made for a whole
block at once, and repeated until all of the block is accepted. With d = α + 2/3, x standard normal
and y = x / √(9d), d (1 + y)³ is Gamma(α + 1) if a uniform u has

    log u < 3d (log(1 + y) - y + y²/2 - y³/3),

and Gamma(α) is Gamma(α + 1) · U^(1/α). In logarithms, no α is too small. The uniforms come from
SplitMix64 (Steele, Lea and Flood 2014), which XLA fuses with the arithmetic that uses them.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, UInt64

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
