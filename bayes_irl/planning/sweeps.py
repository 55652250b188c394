"""Value iteration for many states, sped up by Anderson's extrapolation.

It extrapolates once a round of several sweeps, which costs less and needs no more sweeps.
It stops on the Bellman residual, which bounds the error whatever the extrapolation did.
Large problems first get near the answer in float32, which is twice as fast. That is only a better
guess: the last sweep and the test of its residual are always in float64. A few rewards often need
many more sweeps than the rest, since a loop in the dynamics attracts them, so they go on alone.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from bayes_irl.planning import bellman
from bayes_irl.planning.kernel import Kernel, Values
from bayes_irl.planning.task import Play, Task

_MEMORY = 3
_SWEEPS = 4  # in a round
_MOST_ROUNDS = 80
_BALL_ROUNDS = 7  # a certificate adds what error is left, so it need not converge
_ROUGH_PRODUCTS = 2_000_000  # in a sweep; below it, float32 does not repay its compiling

_ALONE = 4  # a sweep costs about this many times more, per reward, for one reward than for many

Solved = tuple[Values, Bool[Array, " reward"]]


def _dot(left: Values, right: Values) -> Array:
    return jnp.ones(len(left), left.dtype) @ (left * right)


def _extrapolate(images: list[Values], moves: list[Values]) -> Values:
    """The mix of the last few images whose mixed move is least, reward by reward."""
    turns = [moves[0] - older for older in moves[1:]]
    gram = jnp.array([[_dot(a, b) for a in turns] for b in turns]).T
    pull = jnp.array([_dot(turn, moves[0]) for turn in turns]).T
    grain = jnp.finfo(gram.dtype)
    ridge = grain.eps**0.5 * (gram + _dot(moves[0], moves[0])[:, None, None]) + grain.tiny**0.5
    gram += ridge * jnp.eye(_MEMORY, dtype=gram.dtype)
    mix = jnp.linalg.solve(gram, pull[..., None])[..., 0].T
    return images[0] - sum(
        m * (images[0] - older) for m, older in zip(mix, images[1:], strict=True)
    )


def _leap(task: Task, values: Values) -> Array:
    """With no ending, a constant error shrinks by γ a sweep, and can be taken out at once."""
    return task.discount / (1 - task.discount) * (task.support.shape[1] == len(values))


def _drift(task: Task, change: Values) -> Array:
    mean = jnp.ones(len(change), change.dtype) @ change / len(change)
    return jnp.where(_leap(task, change) > 0, mean, 0)


def _judge(task: Task, before: Values, image: Values, tolerance: Any, centre: Any) -> Solved:
    """One sweep's image after the leap, and whether the sweep's residual is small enough."""
    rise = _drift(task, image - before)
    residual = image - before - rise
    image += _leap(task, image) * rise
    # A huge penalty or offset in the reward must not loosen the tolerance.
    top, bottom = image.max(axis=0), image.min(axis=0)
    largest = jnp.maximum(top + centre, -bottom - centre)
    scale = jnp.minimum(jnp.minimum(task.size, top - bottom), (1 - task.discount) * largest)
    rounding = 1e-13 if image.dtype == jnp.float64 else 1e-6
    noise = rounding * (task.size + jnp.maximum(top, -bottom))
    return image, (abs(residual) <= tolerance * scale + noise).all(axis=0)


def _sweep_once(task: Task, kernel: Kernel, play: Play, tolerance: Any, values: Values) -> Solved:
    return _judge(task, values, bellman.backup(task, kernel, play, values), tolerance, 0.0)


def _iterate(
    task: Task,
    kernel: Kernel,
    play: Play,
    tolerance: Any,
    values: Values,
    centre: Any,
    *,
    left: int = 0,
) -> Solved:
    """Until at most `left` rewards are unsolved. Task and values are measured from `centre`."""
    limit = _MOST_ROUNDS if play.radius is None else _BALL_ROUNDS

    def sweep(_: Any, last: tuple[Values, Values]) -> tuple[Values, Values]:
        return last[1], bellman.backup(task, kernel, play, last[1])

    def advance(carry: tuple) -> tuple:
        count, _, values, images, moves = carry
        before, image = jax.lax.fori_loop(0, _SWEEPS, sweep, (values, values))
        move = image - values - _drift(task, image - values)
        image, done = _judge(task, before, image, tolerance, centre)
        images = [image, *(jnp.where(count == 0, image, old) for old in images)]
        moves = [move, *(jnp.where(count == 0, move, old) for old in moves)]
        plain = (count == 0) | ((~done).sum() <= left)
        values = jax.lax.cond(plain, lambda: image, lambda: _extrapolate(images, moves))
        return count + 1, done, values, images[:-1], moves[:-1]

    start = (0, jnp.zeros(values.shape[1], bool), values, [values] * _MEMORY, [values] * _MEMORY)
    _, done, values, _, _ = jax.lax.while_loop(
        lambda carry: ((~carry[1]).sum() > left) & (carry[0] < limit), advance, start
    )
    return values, done


def _one_by_one(
    task: Task, kernel: Kernel, play: Play, tolerance: Any, solved: Solved, centre: Array
) -> Values:
    """The values, after more sweeps for each reward that is unsolved."""
    values, done = solved
    order = jnp.argsort(done)

    def finish(place: Array, values: Values) -> Values:
        one = order[place][None]
        model = bellman.for_rewards(task, kernel, play, one)
        found, _ = _iterate(*model, tolerance, values[:, one], centre[one])
        return values.at[:, one].set(found)

    return jax.lax.fori_loop(0, (~done).sum(), finish, values)


def in_float32(tree: Any) -> Any:
    def cast(leaf: Any) -> Array:
        leaf = jnp.asarray(leaf)
        return leaf.astype(jnp.float32) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(cast, tree)


def _rough(task: Task, kernel: Kernel, play: Play, tolerance: Any, guess: Values) -> Values:
    """A better guess, from float32. Its few digits are spent on the values less their mean."""
    centre = guess.mean(axis=0)
    goes_on = jnp.arange(task.support.shape[1])[:, None] < len(guess)
    centred = replace(task, arrival=task.arrival - (1 - task.discount * goes_on) * centre)
    # Half of the tolerance is left for rounding, so that the sweep in float64 passes.
    model: tuple[Task, Kernel, Play, Any] = in_float32((centred, kernel, play, tolerance / 2))
    first, origin = in_float32((guess - centre, centre))
    rough, done = _iterate(*model, first, origin, left=(left := len(centre) // _ALONE))
    if left:
        rough = _one_by_one(*model, (rough, done), origin)
    return jnp.where(jnp.isfinite(rough).all(axis=0), rough + centre, guess)


def solve(task: Task, kernel: Kernel, play: Play, tolerance: Any, guess: Values) -> Solved:
    """Values within `tolerance` of the largest possible one, and whether they got there."""
    products = kernel.slots * guess.shape[1]
    if products < _ROUGH_PRODUCTS or play.radius is not None:
        return _iterate(task, kernel, play, tolerance, guess, 0.0)
    rough = _rough(task, kernel, play, tolerance, guess)
    guess, done = _sweep_once(task, kernel, play, tolerance, rough)
    return jax.lax.cond(
        done.all(),
        lambda: (guess, done),
        lambda: _iterate(task, kernel, play, tolerance, guess, 0.0),
    )
