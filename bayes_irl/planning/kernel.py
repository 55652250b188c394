"""Transition probabilities, in the forms that XLA multiplies fastest.

With O outcomes, the outcome numbered O is "elsewhere": it leads to one shared distribution.
A sparse kernel gives each row (state, action) the same number of slots. A longer row spills: some
of its entries move to a chunk, and one slot of probability 1 points to that chunk, as if it were
an outcome with a number above O. Chunks are summed first, one level after another.
A dense kernel has a slot for every outcome, in order, and lists none.
Arrays are action-major, so that a sweep folds over the actions without storing their values.

The products are of one stage's kernel with a table of outcomes, or of its transpose with a mass.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from bayes_irl._util.compiled import AnyArray, compiled_quickly
from bayes_irl.planning.noise import over_actions
from bayes_irl.planning.task import Task

Values = Float[Array, "state reward"]
ActionValues = Float[Array, "action state reward"]
Table = Float[Array, "group outcome reward"]

_FEW_GROUPS = 8


class Chunks(NamedTuple):
    """Slots that belong to the given rows."""

    row: Any  # [#stage chunk]: action * S + state
    outcome: Any  # [#stage chunk slot]
    probability: Any  # [#stage chunk slot]


class Layers(NamedTuple):
    """The states in blocks, by stage, where each state is decided in at one stage only."""

    stage: Any  # [block]
    state: Any  # [block member], padded with -1


class Kernel(NamedTuple):
    """One model of the dynamics. The stage axis has length 1 unless they change with it.

    `successors`, if given, is each row's own support, padded by repetition. With `layers`, the
    slots list that support too, and values and policies hold for each state at its own stage.
    """

    outcome: Any  # [#stage action state slot], with no slot if the kernel is dense
    probability: Any  # [#stage action state slot]
    shared: Any  # [outcome]; None once `spread_out` has done away with "elsewhere"
    spill: tuple[Chunks, ...] = ()
    successors: Any = None  # [#stage action state successor]
    layers: Layers | None = None

    @property
    def dense(self) -> bool:
        return self.outcome.shape[-1] == 0

    @property
    def slots(self) -> int:
        return self.probability.size + sum(level.probability.size for level in self.spill)

    def holding(self, main: Any, *spilt: Any) -> "Kernel":
        """The same slots with other probabilities."""
        levels = zip(self.spill, spilt, strict=True)
        spill = tuple(level._replace(probability=own) for level, own in levels)
        return self._replace(probability=main, spill=spill)


class Layout(NamedTuple):
    """Where each entry of some sparse rows lies in a `Kernel`. A posterior's draws share one.

    `source` has an array for the main slots, then one for each level of chunks. It indexes the
    entries' probabilities after a 0, for unused slots, and a 1, for those that point to a chunk.
    """

    empty: Kernel
    source: tuple[Any, ...]

    def kernel(self, probability: Any) -> Kernel:
        """The kernel with these probabilities of the entries. Any beyond the last are ignored."""
        return self.empty.holding(*_place(self.source, probability))


@compiled_quickly
def _place(source: tuple[Any, ...], probability: Any) -> list[Array]:
    return [jnp.where(index < 2, index, take(probability, index.clip(2) - 2)) for index in source]


def take(table: AnyArray, index: Int[AnyArray, "*shape"]) -> Array:
    """`table[index]`. XLA keeps an unsigned index in range with half the work of a signed one."""
    table, index = jnp.asarray(table), jnp.asarray(index).astype(jnp.uint32)
    rest = tuple(range(index.ndim, index.ndim + table.ndim - 1))
    axes = jax.lax.GatherDimensionNumbers(rest, (0,), (0,))
    return jax.lax.gather(
        table, index[..., None], axes, (1, *table.shape[1:]), mode="promise_in_bounds"
    )


def blocks(kernel: Kernel) -> list[Chunks]:
    """All of one stage's slots, the main ones first."""
    actions, states, width = kernel.probability.shape
    probability = kernel.probability.reshape(-1, width)
    outcome = jnp.arange(width) if kernel.dense else kernel.outcome.reshape(-1, width)
    main = jnp.arange(actions * states), jnp.broadcast_to(outcome, probability.shape), probability
    return [Chunks(*main), *kernel.spill]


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
