"""The plot of what the logs cover: by state, or for states of several columns, by column."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Int
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator

from bayes_irl._util.wording import figure
from bayes_irl.data.labels import sort_labels
from bayes_irl.results import drawing
from bayes_irl.results.drawing import GREY, PLAIN, short
from bayes_irl.results.record import record_of

if TYPE_CHECKING:
    from bayes_irl.results.result import Result

_MOST_STATES = 400  # with more, a state is thinner than a pixel
_MOST_COLUMNS = 12
_UNLOGGED = "#f6d9a8"

Seen = Int[np.ndarray, "label action"]
Playable = Bool[np.ndarray, "label action"]


def coverage(result: Result) -> Figure:
    """How many outcomes the logs hold for each state and action.

    States of several columns get a panel for each column, which sums over the other columns.
    """
    states, actions = record_of(result).labels_of("coverage")
    counts = record_of(result).tree["coverage"].to_dataset()
    playable = counts["playable"].to_numpy()
    seen = counts["transitions"].to_numpy() * playable
    columns = [states.get_level_values(at) for at in range(min(states.nlevels, _MOST_COLUMNS))]
    tables = [_by_value(column, seen, playable, states.nlevels > 1) for column in columns]
    across = min(len(tables), 2)
    down = -(-len(tables) // across)
    made = drawing.new_figure(1.3 + down * (0.8 + 0.15 * min(len(actions), 25)))
    scale = LogNorm(1, max(10, *(table[1].max() for table in tables)))
    for at, table in enumerate(tables):
        axes = made.add_subplot(down, across, at + 1)
        image = _panel(axes, *table, scale, most=12 if across == 1 else 8)
        if at % across:
            axes.set_yticks([])
        else:
            drawing.name_cells(axes, "y", actions)
            axes.set_ylabel(short(tuple(actions.names)), **PLAIN)
    ticks, words = LogLocator(numticks=5), FuncFormatter(lambda value, _: figure(value))
    bar = made.colorbar(image, ax=made.axes, label="logged outcomes", ticks=ticks, format=words)
    bar.minorticks_off()
    _summarise(made, counts, seen, tables)
    return made


def _by_value(
    column: pd.Index, seen: Seen, playable: Playable, merge: bool
) -> tuple[pd.Index, Seen, Playable]:
    """The values at which something can be played, and the totals at each."""
    rank, labels = sort_labels(column) if merge else (np.arange(len(column)), column)
    totals = np.zeros((2, len(labels), seen.shape[1]), int)
    for total, table in zip(totals, (seen, playable), strict=True):
        np.add.at(total, rank, table)
    order, name = np.flatnonzero(totals[1].any(axis=1)), short(column.name)
    if len(order) > _MOST_STATES:
        order = order[np.argsort(-totals[0, order].sum(axis=1), kind="stable")]
        name += f" ({len(order):,}, most visited first)"
    return labels[order].rename(name), totals[0, order], totals[1, order] > 0


def _panel(
    axes: Axes, labels: pd.Index, seen: Seen, playable: Playable, scale: LogNorm, most: int
) -> Any:
    cells: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}
    axes.imshow(playable.T, ListedColormap([GREY, _UNLOGGED]), vmin=0, vmax=1, **cells)
    blues = ListedColormap(colormaps["Blues"](np.linspace(0.25, 1, 64)))
    image = axes.imshow(np.ma.masked_equal(seen.T, 0), blues, scale, **cells)
    drawing.name_cells(axes, "x", labels, most)
    axes.set_xlabel(labels.name, **PLAIN)
    axes.spines[["top", "right"]].set_visible(False)
    return image


def _summarise(made: Figure, counts: xr.Dataset, seen: Seen, tables: list[tuple]) -> None:
    """One state to a cell needs only a legend. Otherwise the title counts the pairs."""
    pairs, logged = int(counts["playable"].sum()), np.count_nonzero(seen)
    label = f"uncovered: {pairs - logged:,} of {pairs:,} pairs"
    if len(tables) > 1 or "ruled" in counts:
        label, title = "never logged", f"The logs cover {logged:,} of {pairs:,} state-action pairs"
        if "ruled" in counts:
            ruled = int(counts["ruled"].sum())
            title += f", and the rules cover {'all ' * (ruled == pairs)}{ruled:,}"
        made.suptitle(title, fontsize="medium")
    legal = all(table[2].all() for table in tables)
    illegal = [] if legal else [Patch(color=GREY, label="illegal")]
    drawing.legend(made, [Patch(color=_UNLOGGED, label=label), *illegal])
