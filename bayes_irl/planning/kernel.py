"""Transition probabilities, in the forms that XLA multiplies fastest.

With O outcomes, the outcome numbered O is "elsewhere": it leads to one shared distribution.
A sparse kernel gives each row (state, action) the same number of slots. A longer row spills: some
of its entries move to a chunk, and one slot of probability 1 points to that chunk, as if it were
an outcome with a number above O. Chunks are summed first, one level after another.
A dense kernel has a slot for every outcome, in order, and lists none.
Arrays are action-major, so that a sweep folds over the actions without storing their values.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from bayes_irl._util.compiled import AnyArray, compiled_quickly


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
