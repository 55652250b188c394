"""Values: by backward induction over a horizon, and as the fixed point V = B(V, θ) without one.

The fixed point's derivative is implicit: (I - γP) dV = ∂B/∂θ dθ, where P is the chain of the
choices made at V. No iteration is differentiated, and the rule can itself be differentiated.

Where each state belongs to one stage, as when a column counts the steps, induction needs each state
only once. One array then holds every state's value at its own stage, or 0 if it has none.
"""

from dataclasses import replace
from functools import reduce
from itertools import starmap
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float

from bayes_irl._util.compiled import compiled
from bayes_irl.planning import linear, newton, sweeps
from bayes_irl.planning.bellman import (
    Model,
    Row,
    at_stage,
    backup,
    chain_of,
    decide,
    of_stage,
    open_backup,
)
from bayes_irl.planning.kernel import Kernel, Values, spread_out, take
from bayes_irl.planning.task import Play, Strategy, Task, as_play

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
def fixed_point(problem: Problem, tolerance: Any, guess: Stages | None) -> Stages:
    """The values with no horizon, or NaN where they were not found."""
    guess = jnp.zeros((1, *problem[0].pair.shape[2:])) if guess is None else guess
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


def _of_states(array: Any, stage: Any, states: Array, axis: int) -> Any:
    """Some states' part of an array that has a stage axis, and then `axis` more before theirs."""
    if array is None:
        return None
    return jnp.take(of_stage(jnp.asarray(array), stage), states, axis, mode="clip")


def _back_up(
    task: Task, kernel: Kernel, play: Play, values: Values, stage: Any, states: Array, pair: Array
) -> Values:
    """The values of one block of states. `values` has a row for each outcome."""

    def own(array: Any, axis: int = 1) -> Any:
        return _of_states(array, stage, states, axis)

    outcome, probability = own(kernel.outcome), own(kernel.probability)
    arrival = of_stage(task.arrival, stage)
    first = 0 if len(arrival) == 1 else own(task.group[None]) * len(values)
    arrival = arrival.reshape(-1, values.shape[1])
    later = [
        take(arrival, first + outcome[..., slot]) + task.discount * take(values, outcome[..., slot])
        for slot in range(outcome.shape[-1])
    ]
    mean = reduce(jnp.add, (x * probability[..., slot, None] for slot, x in enumerate(later)))
    if play.share is not None:
        far = play.share_to * reduce(jnp.maximum, (play.share_to * x for x in later))
        share = own(play.share)[..., None]
        mean = (1 - share) * mean + share * far
    play = play._replace(
        policy=own(play.policy), actions=own(play.actions, 0), free=own(play.free, 0)
    )
    return decide(replace(task, pair=pair, allowed=own(task.allowed)), play, Row(pair + mean)).image


def in_one_pass(task: Task, kernel: Kernel, strategy: Strategy) -> Values:
    """The kernel must have `layers`, and the strategy no KL balls."""
    assert kernel.layers is not None
    play, (stages, blocks) = as_play(strategy), kernel.layers

    def step(values: Values, block: tuple) -> tuple[Values, None]:
        found, states = _back_up(task, kernel, play, values, *block), block[1]
        return values.at[states].add(jnp.where(states[:, None] < 0, 0, found)), None

    # Gathered outside the loop, so that a reverse gradient fills the whole table only once.
    action = jnp.arange(task.pair.shape[1])[:, None]
    pairs = task.pair[stages.clip(0, len(task.pair) - 1)[:, None, None], action, blocks[:, None]]
    none = jnp.zeros(task.arrival.shape[2:])
    values, _ = jax.lax.scan(step, none, (stages, blocks, pairs), reverse=True)
    return values[: task.pair.shape[2]]
