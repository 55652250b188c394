"""Values: by backward induction over a horizon, and as the fixed point V = B(V, θ) without one.

The fixed point's derivative is implicit: (I - γP) dV = ∂B/∂θ dθ, where P is the chain of the
choices made at V. No iteration is differentiated, and the rule can itself be differentiated.
"""

from itertools import starmap
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float

from bayes_irl._util.compiled import compiled
from bayes_irl.planning import linear, newton, sweeps
from bayes_irl.planning.bellman import Model, at_stage, backup, open_backup
from bayes_irl.planning.chain import chain_of
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.products import Values, spread_out
from bayes_irl.planning.strategy import Strategy, as_play
from bayes_irl.planning.task import Task

EXACT = 1e-11
"""The default error of an endless problem's values, as a share of the largest possible value."""

_SWEEP_STATES = 200

Stages = Float[Array, "#stage state reward"]
Problem = tuple[Task, Kernel, Strategy]


def _model(problem: Problem) -> Model:
    task, kernel, strategy = problem
    return task, spread_out(task, kernel), as_play(strategy)


def _at(problem: Problem, stage: Any) -> Model:
    return at_stage(*_model(problem), stage)


def induct(problem: Problem, *, every_stage: bool, single: bool) -> Stages:
    model = _model(problem)
    task, kernel, play = sweeps.in_float32(model) if single else model

    def step(later: Array, stage: Any) -> tuple[Array, Array | None]:
        values = backup(*at_stage(task, kernel, play, stage), later)
        return values, values if every_stage else None

    last = jnp.zeros(task.pair.shape[2:], jnp.float32 if single else float)
    with jax.default_matmul_precision("highest"):  # or a GPU rounds float32 to ten bits
        first, stages = jax.lax.scan(step, last, jnp.arange(task.horizon), reverse=True)
    return (first[None] if stages is None else stages).astype(float)


def _finite(guess: Values) -> Values:
    return jnp.where(jnp.isfinite(guess), jnp.asarray(guess, float), 0)


def sweeps_first(task: Task) -> bool:
    """Whether value iteration is tried before policy iteration."""
    return task.horizon is None and task.pair.shape[2] > _SWEEP_STATES and not task.undiscounted


def by_sweeps(problem: Problem, tolerance: Any, guess: Stages) -> tuple[Stages, Array]:
    """Values, and whether they will do. Under KL balls any do: a certificate adds their error."""
    values, done = sweeps.solve(*_at(problem, 0), tolerance, _finite(guess[0]))
    balls = problem[2].radius is not None
    return jnp.where(jnp.isfinite(values) | done, values, guess), done.all() | balls


def by_newton(problem: Problem, tolerance: Any, guess: Stages) -> Stages:
    tolerance = EXACT if problem[2].radius is None else tolerance
    return newton.solve(*_at(problem, 0), tolerance, _finite(guess[0]))[None]


@jax.custom_jvp
def fixed_point(problem: Problem, tolerance: Any, guess: Stages) -> Stages:
    """The values with no horizon, or NaN where they were not found."""
    if not sweeps_first(problem[0]):
        return by_newton(problem, tolerance, guess)
    values, done = by_sweeps(problem, tolerance, guess)
    if problem[2].radius is not None:
        return values
    return jax.lax.cond(done, lambda: values, lambda: by_newton(problem, tolerance, values))


@compiled
def _derivative(problem: tuple, values: Stages, changes: dict[int, Array]) -> Stages:
    """The change in the values, from the changes in some leaves of the problem."""
    leaves, tree = jax.tree.flatten(problem)

    def image(moved: dict[int, Array]) -> tuple[Array, tuple]:
        task, kernel, play = _at(jax.tree.unflatten(tree, starmap(moved.get, enumerate(leaves))), 0)
        found = open_backup(task, kernel, play, values[0])
        return found.image, (task, kernel, chain_of(task, play, found))

    moving = {at: leaves[at] for at in changes}
    _, push, (task, kernel, chain) = jax.jvp(image, (moving,), (changes,), has_aux=True)
    return linear.solve(task, kernel, chain, push, EXACT)[None]


def _implicit(primals: tuple, tangents: tuple) -> tuple[Stages, Stages]:
    problem, values = primals[0], fixed_point(*primals)
    if problem[2].radius is not None:
        raise NotImplementedError("With no horizon, values under KL balls have no gradient.")
    changes = enumerate(jax.tree.leaves(tangents[0]))
    moving = {at: change for at, change in changes if not isinstance(change, SymbolicZero)}
    return values, _derivative(problem, values, moving) if moving else jnp.zeros_like(values)


fixed_point.defjvp(_implicit, symbolic_zeros=True)
