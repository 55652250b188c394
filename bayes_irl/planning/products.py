"""One stage's kernel times a table of outcomes, and its transpose times a mass on the pairs."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayes_irl.planning.kernel import Kernel, blocks, take
from bayes_irl.planning.noise import over_actions
from bayes_irl.planning.task import Task

Values = Float[Array, "state reward"]
ActionValues = Float[Array, "action state reward"]
Table = Float[Array, "group outcome reward"]

_FEW_GROUPS = 8


def fold_actions(task: Task, step: Callable[[Any, Values], Values], first: Values) -> Values:
    """A loop over the actions. An unsigned index spares the code that would wrap a negative one."""

    def turn(carried: tuple[Array, Values], _: None) -> tuple:
        return (carried[0] + 1, step(*carried)), None

    return jax.lax.scan(turn, (jnp.uint32(0), first), length=len(task.pair))[0][1]


def each_action(task: Task, kernel: Kernel, function: Callable[[Any], Any]) -> Any:
    """`function(action)` for every action, stacked. A dense kernel takes them all at once."""
    if kernel.dense:
        return function(slice(None))
    actions = len(task.pair)
    return jax.lax.scan(lambda at, _: (at + 1, function(at)), jnp.uint32(0), length=actions)[1]


def elsewhere(task: Task, kernel: Kernel) -> Float[Array, "group outcome"]:
    """The shared distribution, within each group's support."""
    weight = task.support * kernel.shared
    return weight / (weight @ jnp.ones((weight.shape[1], 1), weight.dtype))


def spread_out(task: Task, kernel: Kernel) -> Kernel:
    """A dense kernel with "elsewhere" shared among the outcomes. Any other is left as it is.

    Every product does this, so a loop that does it first saves the work in each of its turns.
    """
    if not kernel.dense or kernel.shared is None:
        return kernel
    shared = elsewhere(task, kernel)
    rest = kernel.probability[..., -1:] * (shared if len(shared) == 1 else take(shared, task.group))
    return kernel._replace(probability=kernel.probability[..., :-1] + rest, shared=None)


def _dense_mean(task: Task, kernel: Kernel, cells: Table) -> ActionValues:
    if len(cells) == 1:
        return kernel.probability @ cells[0]
    if len(cells) <= _FEW_GROUPS:
        means = jnp.einsum("aso,gor->asgr", kernel.probability, cells)
        return jnp.take_along_axis(means, task.group[..., None, None], axis=2)[:, :, 0]
    return jax.lax.map(
        lambda own: jnp.einsum("so,sor->sr", own[0], take(cells, own[1])),
        (kernel.probability, task.group),
    )


def expectation(task: Task, kernel: Kernel, table: Table) -> Callable[[Any], Values]:
    """The function from an action to the table's mean under each of its rows."""
    if kernel.dense:
        return _dense_mean(task, spread_out(task, kernel), table).__getitem__
    rest = jnp.einsum("go,gor->gr", elsewhere(task, kernel), table)
    cells = jnp.concatenate([table, rest[:, None]], axis=1)
    groups, stride, rewards = cells.shape

    def total(cells: Array, outcome: Array, probability: Array, group: Array) -> Array:
        if groups > 1:  # chunks come after the last group's cells
            outcome += stride * jnp.where(outcome < stride, group[:, None], groups - 1)
        # Unrolled: XLA vectorises this over rewards, and does not vectorise a reduction.
        slots = range(outcome.shape[1])
        return reduce(
            jnp.add, (take(cells, outcome[:, j]) * probability[:, j, None] for j in slots)
        )

    cells = cells.reshape(-1, rewards)
    for row, outcome, probability in kernel.spill:
        sums = total(cells, outcome, probability, take(task.group.ravel(), row))
        # Without the barrier, XLA sums a chunk again in every slot that might point to it.
        cells = jax.lax.optimization_barrier(jnp.concatenate([cells, sums]))
    return lambda action: total(
        cells, kernel.outcome[action], kernel.probability[action], task.group[action]
    )


def _add(cells: Array, place: Array, mass: Array) -> Array:
    """`cells.at[place].add(mass)`, less any place past the end. Flat, it compiles twice as fast."""
    axes = jax.lax.ScatterDimensionNumbers((1, 2), (), (0,))
    mass = mass.reshape(place.size, 1, -1)
    return jax.lax.scatter_add(cells, place.reshape(-1, 1), mass, axes, mode="drop")


def arrivals(task: Task, kernel: Kernel, pairs: ActionValues) -> Table:
    """The mass that reaches each outcome, by the group of the pair that it left."""
    (groups, outcomes), batch = task.support.shape, pairs.shape[-1]
    kernel = spread_out(task, kernel)

    def add(cells: Array, outcome: Array, probability: Array, mass: Array, group: Array) -> Array:
        if groups > 1:  # a pointer to a chunk stays past the end
            outcome += (outcomes + 1) * jnp.where(outcome > outcomes, groups, group[:, None])
        return _add(cells, outcome, probability[..., None] * mass[:, None])

    def of_action(action: Any, cells: Array) -> Array:
        probability = kernel.probability[action]
        outcome = jnp.indices(probability.shape)[1] if kernel.dense else kernel.outcome[action]
        return add(cells, outcome, probability, pairs[action], task.group[action])

    flat = pairs.reshape(-1, batch)
    if kernel.dense and groups == 1:
        return (kernel.probability.reshape(-1, outcomes).T @ flat)[None]
    cells = fold_actions(task, of_action, jnp.zeros((groups * (outcomes + 1), batch)))
    for row, outcome, probability in kernel.spill:
        cells = add(cells, outcome, probability, take(flat, row), take(task.group.ravel(), row))
    cells = cells.reshape(groups, outcomes + 1, batch)
    if kernel.dense:
        return cells[:, :-1]
    return cells[:, :-1] + elsewhere(task, kernel)[..., None] * cells[:, -1:]


def mixture(
    task: Task, kernel: Kernel, weight: Float[Array, "action state"]
) -> Float[Array, "state state"]:
    """The weighted sum of each state's rows. Endings have no column."""
    states, (groups, outcomes) = weight.shape[1], task.support.shape
    if kernel.dense:
        moves = spread_out(task, kernel).probability[..., :states]
        return over_actions(jnp.add, weight[..., None] * moves)
    shared = elsewhere(task, kernel)[:, :states]
    width = states + groups  # with a column for each group's "elsewhere"
    moves = jnp.zeros((states * width, 1))
    for row, outcome, probability in blocks(kernel):
        other = states + (0 if groups == 1 else take(task.group.ravel(), row)[:, None])
        column = jnp.where(outcome < states, outcome, len(moves))
        column = jnp.where(outcome == outcomes, other, column)
        first = jax.lax.rem(row, jnp.asarray(states, row.dtype)) * width
        mass = take(weight.ravel(), row)[:, None] * probability
        moves = _add(moves, first[:, None] + column, mass)
    moves = moves.reshape(states, width)
    rest = moves[:, states:]
    return moves[:, :states] + (rest * shared if groups == 1 else rest @ shared)
