"""Value iteration for many states, sped up by Anderson's extrapolation.

It extrapolates once a round of several sweeps, which costs less and needs no more sweeps.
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

_MEMORY = 3
_SWEEPS = 4  # in a round
_MOST_ROUNDS = 80
_BALL_ROUNDS = 7  # a certificate adds what error is left, so it need not converge


def _dot(left: Values, right: Values) -> Array:
    return jnp.ones(len(left)) @ (left * right)


def _extrapolate(images: list[Values], moves: list[Values]) -> Values:
    """The mix of the last few images whose mixed move is least, reward by reward."""
    turns = [moves[0] - older for older in moves[1:]]
    gram = jnp.array([[_dot(a, b) for a in turns] for b in turns]).T
    pull = jnp.array([_dot(turn, moves[0]) for turn in turns]).T
    ridge = 1e-8 * (gram + _dot(moves[0], moves[0])[:, None, None]) + 1e-200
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
    limit = _MOST_ROUNDS if play.radius is None else _BALL_ROUNDS
    # With no ending, a constant error shrinks by γ a sweep, and can be taken out at once.
    leap = task.discount / (1 - task.discount) * (task.support.shape[1] == len(values))

    def sweep(_: Any, last: tuple[Values, Values]) -> tuple[Values, Values]:
        return last[1], bellman.backup(task, kernel, play, last[1])

    def drift(change: Values) -> Array:
        return jnp.where(leap > 0, jnp.ones(len(change)) @ change / len(change), 0)

    def advance(carry: tuple) -> tuple:
        count, _, values, images, moves = carry
        before, image = jax.lax.fori_loop(0, _SWEEPS, sweep, (values, values))
        rise = drift(image - before)
        residual = image - before - rise
        move = image - values - drift(image - values)
        image += leap * rise
        # A huge penalty or offset in the reward must not loosen the tolerance.
        top, bottom = image.max(axis=0), image.min(axis=0)
        largest = jnp.maximum(top, -bottom)
        scale = jnp.minimum(jnp.minimum(task.size, top - bottom), (1 - task.discount) * largest)
        done = (abs(residual) <= tolerance * scale + 1e-13 * (task.size + largest)).all()
        images = [image, *(jnp.where(count == 0, image, old) for old in images)]
        moves = [move, *(jnp.where(count == 0, move, old) for old in moves)]
        values = jnp.where(done, image, _extrapolate(images, moves))
        return count + 1, done, values, images[:-1], moves[:-1]

    start = (0, False, values, [values] * _MEMORY, [values] * _MEMORY)
    _, done, values, _, _ = jax.lax.while_loop(lambda c: ~c[1] & (c[0] < limit), advance, start)
    return values, jnp.asarray(done)
