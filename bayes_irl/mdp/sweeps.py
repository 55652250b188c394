"""Value iteration for many states, sped up by Anderson's extrapolation.

It stops on the Bellman residual, which bounds the error whatever the extrapolation did.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from bayes_irl.mdp import bellman
from bayes_irl.mdp.bellman import Play, Values
from bayes_irl.mdp.kernel import Kernel
from bayes_irl.mdp.task import Task

_MEMORY = 2
_MOST_SWEEPS = 250
_BALL_SWEEPS = 30  # a certificate adds what error is left, so it need not converge


def _dot(left: Values, right: Values) -> Array:
    return jnp.ones(len(left)) @ (left * right)


def _extrapolate(images: list[Values], residuals: list[Values]) -> Values:
    """The mix of the last few images whose mixed residual is least, reward by reward."""
    turns = [residuals[0] - older for older in residuals[1:]]
    gram = jnp.array([[_dot(a, b) for a in turns] for b in turns]).T
    pull = jnp.array([_dot(turn, residuals[0]) for turn in turns]).T
    ridge = 1e-8 * (gram + _dot(residuals[0], residuals[0])[:, None, None]) + 1e-200
    mix = jnp.linalg.solve(gram + ridge * jnp.eye(_MEMORY), pull[..., None])[..., 0].T
    return images[0] - sum(
        m * (images[0] - older) for m, older in zip(mix, images[1:], strict=True)
    )


@jax.jit
def solve_by_sweeps(
    task: Task, kernel: Kernel, play: Play, tolerance: Any, values: Values
) -> tuple[Values, Bool[Array, ""]]:
    """Values within `tolerance` of the largest possible one, and whether they got there."""
    task, kernel, play = bellman.at_stage(task, kernel, play, 0)
    limit = _MOST_SWEEPS if play.radius is None else _BALL_SWEEPS
    # With no ending, a constant error shrinks by γ a sweep, and can be taken out at once.
    leap = task.discount / (1 - task.discount) * (task.support.shape[1] == len(values))

    def sweep(carry: tuple) -> tuple:
        count, _, values, images, residuals = carry
        image = bellman.backup(task, kernel, play, values)
        drift = _dot(image - values, jnp.ones_like(values)) / len(values)
        residual = image - values - jnp.where(leap > 0, drift, 0)
        image += leap * drift
        # A huge penalty or offset in the reward must not loosen the tolerance.
        top, bottom = image.max(axis=0), image.min(axis=0)
        largest = jnp.maximum(top, -bottom)
        scale = jnp.minimum(jnp.minimum(task.size, top - bottom), (1 - task.discount) * largest)
        done = (abs(residual) <= tolerance * scale + 1e-13 * (task.size + largest)).all()
        images = [image, *(jnp.where(count == 0, image, old) for old in images)]
        residuals = [residual, *(jnp.where(count == 0, residual, old) for old in residuals)]
        values = jnp.where(done, image, _extrapolate(images, residuals))
        return count + 1, done, values, images[:-1], residuals[:-1]

    start = (0, False, values, [values] * _MEMORY, [values] * _MEMORY)
    _, done, values, _, _ = jax.lax.while_loop(lambda c: ~c[1] & (c[0] < limit), sweep, start)
    return values, jnp.asarray(done)
