"""Which pairs may be played, and which outcomes they may have."""

from typing import Any

import numpy as np
from jaxtyping import Bool

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.counts import Space
from bayes_irl.rewards.cells import TOO_LARGE, Cells, Domain, equal_rows
from bayes_irl.rewards.formulas import cells_for, checked, values_on
from bayes_irl.rewards.tables import array_on_cells
from bayes_irl.rewards.task import Support


def legal_mask(legal: Any, space: Space) -> Bool[np.ndarray, "state action"]:
    """`legal` as a mask: from a formula, an (S, A) array or a DataArray; all true for None."""
    if legal is None:
        return np.ones(space.shape, bool)
    domain = Domain(space, None)
    cells, values = _on_cells(legal, domain, "legal")
    if others := cells.labels.keys() - domain.on("state", "action"):
        raise InputError(
            f"legal uses {min(others)}, but may depend on the state and the action alone."
        )
    mend = "It must be true or false for every state and action."
    return _holds(values, cells, domain, "legal", mend)[cells.pairs.of].reshape(space.shape)


def support_of(formula: str | None, space: Space) -> Support:
    """The default support, less the outcomes for which the formula is false."""
    if formula is None:
        return Support(space.default_support[None], np.zeros(space.shape, int))
    domain = Domain(space, None)
    cells, values = _on_cells(formula, domain, "support")
    mend = "Write a condition, such as next_state >= state."
    allowed = _holds(values, cells, domain, "support", mend)
    distinct = equal_rows(allowed)
    shape = (len(distinct.first), len(space.next_state))
    check_memory(2.0 * shape[0] * shape[1], "support", TOO_LARGE)
    mask = np.zeros(shape, bool)
    mask[:, domain.outcomes] = allowed[distinct.first][:, cells.outcomes.of]
    return Support(mask, distinct.of[cells.pairs.of].reshape(space.shape))


def _on_cells(form: Any, domain: Domain, what: str) -> tuple[Cells, np.ndarray]:
    if not isinstance(form, str):
        return array_on_cells(form, domain, what)
    formula = checked(form, domain, what)
    cells = cells_for(formula, domain)
    return cells, values_on(formula, cells, domain)


def _holds(
    values: np.ndarray, cells: Cells, domain: Domain, what: str, mend: str
) -> Bool[np.ndarray, "row column"]:
    """Where a condition holds. For an unnamed ending, it does unless it fails for every state."""
    values = np.broadcast_to(values, cells.shape)
    decided = np.bincount(cells.pairs.of, domain.space.goes_on[domain.state]) > 0
    wrong = decided[:, None] & (values != 0) & (values != 1)
    if cells.unnamed is not None:
        wrong[..., cells.unnamed] &= ~np.isnan(values[..., cells.unnamed])
    if wrong.any():
        raise InputError(f"{what} is {values[wrong][0]}{cells.first(wrong)}. {mend}")
    return values[0] != 0
