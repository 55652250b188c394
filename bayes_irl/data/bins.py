"""Continuous columns, cut into bins."""

from typing import Any

import numpy as np

from bayes_irl._util.errors import InputError
from bayes_irl.data.columns import Cells, Coded, cell_numbers, coded, lookup
from bayes_irl.data.numerals import snapped


def binned(cells: Cells, bins: Any) -> Coded:
    """Numbers labelled by the lower edge of their bin. `bins` is a width or a list of edges."""
    cells = cell_numbers(cells)
    values, edges = snapped(np.array(cells.values, float)), checked_bins(cells.names[0], bins)
    if edges.ndim == 0:
        # Rounding keeps 0.3 out of the bin below it, although 0.3 / 0.1 < 3 in floating point.
        steps, codes = np.unique(np.floor(np.round(values / edges, 9)), return_inverse=True)
        lower = np.array([float(f"{edge:.15g}") for edge in steps * edges])
    else:
        outside = (values < edges[0]) | (values > edges[-1])
        if outside.any():
            raise cells.error(
                int(np.argmax(outside)),
                f"outside the bins, which run from {edges[0]:g} to {edges[-1]:g}. Add an edge, "
                "or list the value in missing=.",
            )
        lower, codes = edges[:-1], np.searchsorted(edges[:-1], values, side="right") - 1
    return coded(cells._replace(codes=lookup(codes, cells.codes), values=lower.tolist()))


def checked_bins(name: str, bins: Any) -> np.ndarray:
    """A width, as an array with no axis, or edges."""
    try:
        edges = snapped(np.asarray(np.nan if isinstance(bins, bool) else bins, float))
    except (TypeError, ValueError):
        edges = np.array(np.nan)
    is_width = edges.ndim == 0 and 0 < edges < np.inf
    are_edges = edges.ndim == 1 and len(edges) > 1 and np.isfinite(edges[:-1]).all()
    if not (is_width or (are_edges and (np.diff(edges) > 0).all())):
        raise InputError(
            f"bins for {name!r} must be a positive width, or rising edges of which only the last "
            f"may be infinite, not {bins!r}."
        )
    return edges
