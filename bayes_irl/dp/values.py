"""Values: by backward induction over a horizon, and as the fixed point V = B(V, θ) without one.

The fixed point's derivative is implicit: (I - γP) dV = ∂B/∂θ dθ, where P is the chain of the
choices made at V. No iteration is differentiated, and the rule can itself be differentiated.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float

from bayes_irl.dp import bellman, linear, newton, sweeps
from bayes_irl.dp.bellman import Values
from bayes_irl.dp.chain import chain_of, open_backup
from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.strategy import Play
from bayes_irl.dp.task import Task

EXACT = 1e-11
"""The default error of an endless problem's values, as a share of the largest possible value."""

SWEEP_STATES = 200
"""Above this, sweeps are tried before linear solves."""

Model = tuple[Task, Kernel, Play]


def induct(model: Model, every_stage: bool) -> Float[Array, "#stage state reward"]:
    def step(later: Values, stage: Any) -> tuple[Values, Values | None]:
        values = bellman.backup(*bellman.at_stage(*model, stage), later)
        return values, values if every_stage else None

    task = model[0]
    last = jnp.zeros(task.pair.shape[2:])
    first, stages = jax.lax.scan(step, last, jnp.arange(task.horizon), reverse=True)
    return first[None] if stages is None else stages


@jax.custom_jvp
def fixed_point(model: Model, tolerance: Any, guess: Values) -> Values:
    """The values of one stage's model repeated forever, or NaN where they were not found."""
    task, _, play = model
    guess = jnp.where(jnp.isfinite(guess), guess, 0)
    if len(guess) <= SWEEP_STATES or task.undiscounted:
        return newton.solve(*model, EXACT if play.radius is None else tolerance, guess)
    swept, done = sweeps.solve(*model, tolerance, guess)
    if play.radius is not None:
        return swept
    return jax.lax.cond(done, lambda: swept, lambda: newton.solve(*model, EXACT, swept))


def _implicit(primals: tuple, tangents: tuple) -> tuple[Values, Values]:
    (task, kernel, play), values = primals[0], fixed_point(*primals)
    if play.radius is not None:
        raise NotImplementedError("With no horizon, values under KL balls have no gradient.")
    leaves, tree = jax.tree.flatten(primals[0])
    changes = dict(enumerate(tree.flatten_up_to(tangents[0])))
    changes = {at: dot for at, dot in changes.items() if not isinstance(dot, SymbolicZero)}

    def image(moved: dict[int, Array]) -> tuple:
        model = tree.unflatten(moved.get(at, leaf) for at, leaf in enumerate(leaves))
        backup = open_backup(*model, values)
        return backup.image, backup

    _, push, backup = jax.jvp(image, ({at: leaves[at] for at in changes},), (changes,), True)
    return values, linear.solve(task, kernel, chain_of(task, play, backup), push)


fixed_point.defjvp(_implicit, symbolic_zeros=True)
