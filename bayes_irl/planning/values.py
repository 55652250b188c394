"""Values: by backward induction over a horizon, and as the fixed point V = B(V, θ) without one.

The fixed point's derivative is implicit: (I - γP) dV = ∂B/∂θ dθ, where P is the chain of the
choices made at V. No iteration is differentiated, and the rule can itself be differentiated.
"""

import math
from itertools import starmap
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float

from bayes_irl._util.compiled import compiled, outermost
from bayes_irl.planning import linear, newton, sweeps
from bayes_irl.planning.bellman import Model, at_stage, backup, open_backup
from bayes_irl.planning.chain import chain_of
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.products import Values
from bayes_irl.planning.strategy import Strategy, alike, as_play
from bayes_irl.planning.task import Task

EXACT = 1e-11
"""The default error of an endless problem's values, as a share of the largest possible value."""

_SWEEP_STATES = 200  # above this, sweeps are tried before linear solves
_FEW_VALUES = 500_000  # so few that keeping every stage is cheaper than compiling twice

Stages = Float[Array, "#stage state reward"]
Problem = tuple[Task, Kernel, Strategy]


def _at(problem: Problem, stage: Any) -> Model:
    return at_stage(*problem[:2], as_play(problem[2]), stage)


@compiled
def _induct(problem: Problem, *, every_stage: bool, single: bool) -> tuple[Stages, Stages | None]:
    model = *problem[:2], as_play(problem[2])
    task, kernel, play = sweeps.in_float32(model) if single else model

    def step(later: Array, stage: Any) -> tuple[Array, Array | None]:
        values = backup(*at_stage(task, kernel, play, stage), later)
        return values, values.astype(float) if every_stage else None

    last = jnp.zeros(task.pair.shape[2:], jnp.float32 if single else float)
    with jax.default_matmul_precision("highest"):  # or a GPU rounds float32 to ten bits
        first, stages = jax.lax.scan(step, last, jnp.arange(task.horizon), reverse=True)
    return first[None].astype(float), stages


def induct(
    task: Task, kernel: Kernel, strategy: Strategy, every_stage: bool, single: bool
) -> Stages:
    few = outermost() and (task.horizon or 1) * math.prod(task.pair.shape[2:]) <= _FEW_VALUES
    problem = task, kernel, alike(task, strategy)
    first, stages = _induct(problem, every_stage=every_stage or (few and not single), single=single)
    return first if stages is None or not every_stage else stages


@compiled
def _zeros(*, shape: tuple[int, ...]) -> Stages:
    return jnp.zeros((1, *shape))


def _finite(guess: Stages) -> Values:
    return jnp.where(jnp.isfinite(guess[0]), jnp.asarray(guess[0], float), 0)


@compiled
def _sweep(problem: Problem, tolerance: Any, guess: Stages) -> tuple[Stages, Array]:
    values, done = sweeps.solve(*_at(problem, 0), tolerance, _finite(guess))
    return jnp.where(jnp.isfinite(values) | done, values, guess), done.all()


@compiled
def _finish(problem: Problem, tolerance: Any, guess: Stages, done: Any) -> Stages:
    def solve() -> Stages:
        return newton.solve(*_at(problem, 0), tolerance, _finite(guess))[None]

    return solve() if done is None else jax.lax.cond(done, lambda: guess, solve)


def _solve(problem: Problem, tolerance: Any, guess: Any) -> Stages:
    task, kernel, strategy = problem
    values = _zeros(shape=task.pair.shape[2:]) if guess is None else guess
    done, balls = None, strategy.radius is not None
    if values.shape[1] > _SWEEP_STATES and not task.undiscounted:
        values, done = _sweep((task, kernel, alike(task, strategy)), tolerance, values)
        if balls:
            return values
    full = task, kernel, alike(task, strategy, in_full=True)
    return _finish(full, tolerance if balls else EXACT, values, done)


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


_differentiable = jax.custom_jvp(_solve)
_differentiable.defjvp(_implicit, symbolic_zeros=True)


def fixed_point(problem: Problem, tolerance: Any, guess: Any) -> Stages:
    """The values with no horizon, or NaN where they were not found."""
    # Attaching the derivative takes as long as a small solve, so a plain call goes without it.
    return (_solve if outermost() else _differentiable)(problem, tolerance, guess)
