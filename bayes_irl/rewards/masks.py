"""Which pairs may be played, and which outcomes they may have."""

from typing import Any

import numpy as np
from jaxtyping import Bool

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.counts import Space
from bayes_irl.rewards import formulas, tables
from bayes_irl.rewards.cells import TOO_LARGE, Domain, equal_rows
from bayes_irl.rewards.task import Support


def legal_mask(legal: Any, space: Space) -> Bool[np.ndarray, "state action"]:
    """`legal` as a mask: from a formula, an (S, A) array or a DataArray; all true for None."""
    if legal is None:
        return np.ones(space.shape, bool)
    domain = Domain(space, None, np.ones(space.shape, bool))
    if isinstance(legal, str):
        cells, values = formulas.on_cells(formulas.checked(legal, domain, "legal"), domain)
    else:
        cells, values = tables.array_on_cells(legal, domain, "legal")
    if others := cells.labels.keys() - domain.on("state", "action"):
        raise InputError(
            f"legal uses {min(others)}, but may depend on the state and the action alone."
        )
    table = np.broadcast_to(values, cells.shape)[0, :, 0]
    decided = np.bincount(cells.pairs.of, space.goes_on[domain.state]) > 0
    wrong = decided & (table != 0) & (table != 1)
    if wrong.any():
        raise InputError(
            f"legal is {table[wrong][0]}{cells.first(wrong[None, :, None])}. "
            "It must be true or false for every state and action."
        )
    return np.asarray(table[cells.pairs.of] != 0).reshape(space.shape)


def support_of(formula: str | None, space: Space) -> Support:
    """The default support, less the outcomes for which the formula is false.

    An ending whose state the log does not name stays, unless the formula is false whatever
    that state is.
    """
    if formula is None:
        return Support(space.default_support[None], np.zeros(space.shape, int))
    domain = Domain(space, None, np.ones(space.shape, bool))
    cells, values = formulas.on_cells(formulas.checked(formula, domain, "support"), domain)
    decided = np.bincount(cells.pairs.of, space.goes_on[domain.state]) > 0
    wrong = decided[:, None] & (values != 0) & (values != 1)
    if cells.unnamed is not None:
        wrong[..., cells.unnamed] &= ~np.isnan(values[..., cells.unnamed])
    if wrong.any():
        raise InputError(
            f"support is {values[wrong][0]}{cells.first(wrong)}. "
            "Write a condition, such as next_state >= state."
        )
    allowed = values[0] != 0
    distinct = equal_rows(allowed)
    shape = (len(distinct.first), len(space.next_state))
    check_memory(2.0 * shape[0] * shape[1], "support", TOO_LARGE)
    mask = np.zeros(shape, bool)
    mask[:, domain.outcomes] = allowed[distinct.first][:, cells.outcomes.of]
    return Support(mask, distinct.of[cells.pairs.of].reshape(space.shape))
