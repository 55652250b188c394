"""Sparse transition probabilities, in the fixed-width form that XLA multiplies fastest.

Every row (state, action) has `width` slots. A longer row spills into extra chunks of the same
width. With O outcomes, the outcome numbered O is "elsewhere": it leads to one shared distribution.
Arrays are action-major, so that a sweep folds over the actions without storing their values.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import ArrayLike, Float, Int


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
    slot: Int[ArrayLike, " entry"]

    def kernel(self, probability: Float[ArrayLike, " entry"]) -> Kernel:
        main, spill = self.empty.outcome, self.empty.spill_outcome
        slots = jnp.zeros(main.size + spill.size).at[self.slot].set(probability)
        return self.empty._replace(
            probability=slots[: main.size].reshape(main.shape),
            spill_probability=slots[main.size :].reshape(spill.shape),
        )
