"""Continuous columns, cut into bins."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_irl._util.errors import InputError
from bayes_irl.data.labels import label_index, levels, sort_labels
from bayes_irl.data.log import UNKNOWN, Log
from bayes_irl.data.numerals import snapped
from bayes_irl.data.read.columns import Coded, DistinctCells, cell_numbers, coded, combine, lookup


def binned(cells: DistinctCells, bins: Any) -> Coded:
    """Numbers labelled by the lower edge of their bin. `bins` is a width or a list of edges."""
    cells = cell_numbers(cells)
    values, edges = (
        snapped(np.array(cells.values, float)),
        checked_bins(cells.names[0], bins),
    )
    if edges.ndim and (outside := (values < edges[0]) | (values > edges[-1])).any():
        raise cells.error(
            int(np.argmax(outside)),
            f"outside the bins, which run from {edges[0]:g} to {edges[-1]:g}. Add an edge, "
            "or list the value in missing=.",
        )
    codes, lower = _cut(values, edges)
    return coded(cells._replace(codes=lookup(codes, cells.codes), values=lower.tolist()))


def _cut(values: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's bin, and the bins' lower edges."""
    if bins.ndim:
        return np.searchsorted(bins[:-1], values, side="right") - 1, bins[:-1]
    # Rounding keeps 0.3 out of the bin below it, although 0.3 / 0.1 < 3 in floating point.
    steps, codes = np.unique(np.floor(np.round(values / bins, 9)), return_inverse=True)
    return codes, np.array([float(f"{edge:.15g}") for edge in steps * bins])


def rebinned(log: Log, *, finer: bool) -> Log:
    """The log with every bin of its state columns split in two, or else merged with the next.

    A declared state that no row shows goes to the bin that holds its label.
    """
    known = log.next_state != UNKNOWN
    declared = np.arange(len(log.states)) if log.declared_states else log.endings
    old = np.concatenate([log.state, log.next_state[known], declared])
    binned = {
        name: column._replace(bins=_resized(column.bins, finer))
        for name, column in log.binned.items()
    }
    parts = []
    for level in levels(log.states):
        codes = old
        if column := binned.get(str(level.name)):
            values = np.concatenate([column.value, column.next_value[known], level[declared]])
            codes, lower = _cut(snapped(values.astype(float)), column.bins)
            used, codes = np.unique(codes, return_inverse=True)
            level = label_index(lower[used].tolist(), level.name)
        moved, labels = sort_labels(level)
        parts.append(Coded(moved[codes], labels))
    codes, states, _ = combine(parts)
    state, following, moved = np.split(codes, [len(log), len(log) + known.sum()])
    next_state = np.full(len(log), UNKNOWN)
    next_state[known] = following
    endings = np.unique(moved[np.isin(declared, log.endings)])
    return replace(
        log, states=states, state=state, next_state=next_state, endings=endings, binned=binned
    )


def _resized(bins: np.ndarray, finer: bool) -> np.ndarray:
    if bins.ndim == 0:
        return bins / 2 if finer else bins * 2
    if finer:
        return np.union1d(bins, snapped((bins[:-1] + bins[1:]) / 2))
    return np.union1d(bins[::2], bins[-1:])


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
