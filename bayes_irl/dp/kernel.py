"""Sparse transition probabilities, in the fixed-width form that XLA multiplies fastest.

Every row (state, action) has `width` slots. A longer row spills into extra chunks of the same
width. With O outcomes, the outcome numbered O is "elsewhere": it leads to one shared distribution.
Arrays are action-major, so that a sweep folds over the actions without storing their values.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from bayes_irl._util.compiled import compiled


class Kernel(NamedTuple):
    """One model of the dynamics. The stage axis has length 1 unless they change with it."""

    outcome: Int[ArrayLike, "#stage action state slot"]
    probability: Float[ArrayLike, "#stage action state slot"]
    spill_outcome: Int[ArrayLike, "#stage chunk slot"]
    spill_probability: Float[ArrayLike, "#stage chunk slot"]
    spill_row: Int[ArrayLike, "#stage chunk"]  # action * S + state
    spill_head: Int[ArrayLike, "#stage chunk"]  # the first chunk of the same row
    head: Int[ArrayLike, "#stage action state"]  # a row's first chunk; the last is always empty
    shared: Float[ArrayLike, " outcome"]


class Layout(NamedTuple):
    """Where each entry of some sparse rows lies in a `Kernel`. A posterior's draws share one."""

    empty: Kernel
    entry: Int[ArrayLike, " slot"]  # counted from 1, and 0 in an unused slot; spilt slots last

    def kernel(self, probability: Float[ArrayLike, " entry"]) -> Kernel:
        main, spill = _place(self, probability)
        return self.empty._replace(probability=main, spill_probability=spill)


@compiled
def _place(layout: Layout, probability: Float[ArrayLike, " entry"]) -> tuple[Array, Array]:
    main, spill = layout.empty.outcome, layout.empty.spill_outcome
    padded = jnp.append(0.0, probability)
    return (
        take(padded, layout.entry[: main.size].reshape(main.shape)),
        take(padded, layout.entry[main.size :].reshape(spill.shape)),
    )


def take(table: Array, index: Int[ArrayLike, "*shape"]) -> Array:
    """`table[index]`, with no check of the bounds."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def blocks(kernel: Kernel) -> list[tuple[Array, Array, Array]]:
    """One stage's slots as (row [chunk], outcome [chunk slot], probability [chunk slot])."""
    actions, states, width = kernel.outcome.shape
    main = (array.reshape(-1, width) for array in (kernel.outcome, kernel.probability))
    spill = kernel.spill_row, kernel.spill_outcome, kernel.spill_probability
    return [(jnp.arange(actions * states), *main), *([spill] if len(kernel.spill_row) else [])]
