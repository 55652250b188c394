"""How far a mean can move inside a KL ball. docs/certificates.md has the proof."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy
from jaxtyping import Float

from bayes_irl._util.compiled import AnyArray

_NEWTON_STEPS = 3
_TINY = 1e-150


def ball_share(
    gap: Float[AnyArray, "*#batch"],
    square: Float[AnyArray, "*#batch"],
    radius: Float[AnyArray, "*#batch"],
) -> Float[Array, "*batch"]:
    """A share of `gap` by which no q with KL(p‖q) ≤ `radius` moves the mean towards the extreme.

    `gap` and `square` are the mean and mean square, under p, of the distance to the extreme.
    The worst p with those moments has two atoms, with mass w on the extreme. With
    u = -log(1 - share), its divergence is convex in u, so Newton's steps from above stay above.
    """
    radius = jnp.maximum(radius, _TINY)
    rest = jnp.clip(jnp.square(gap) / jnp.maximum(square, _TINY), 1e-12, 1)
    top = 1 - rest
    bernstein = jnp.minimum(radius + jnp.sqrt(2 * radius * top / rest), 1)
    u = jnp.minimum((radius - xlogy(top, top)) / rest, -jnp.log1p(-bernstein))
    for _ in range(_NEWTON_STEPS):
        share = -jnp.expm1(-u)
        excess = rest * u - top * jnp.log1p(share * rest / jnp.maximum(top, _TINY)) - radius
        u -= jnp.maximum(excess, 0) * (top + rest * share) / jnp.maximum(rest * share, _TINY)
    return -jnp.expm1(-u)
