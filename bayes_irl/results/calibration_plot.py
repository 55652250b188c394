"""The methods' errors, misses and widths against the size of the log."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bayes_irl.results import drawing

_PANELS = {
    "error": "mean absolute error",
    "width": "width of the interval",
    "miss_lower": "lower end above the truth",
    "miss_upper": "upper end below the truth",
}
# Okabe and Ito's colours, with a marker each, so that the lines also differ in grey print.
_COLOURS = ("#999999", "#e69f00", "#009e73", "#0072b2", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
_MARKERS = "vs^oDPX*"


def plot(summary: pd.DataFrame, delta: float) -> Figure:
    """`summary` is indexed by method and episodes."""
    made = drawing.new_figure(5.6)
    panels, sizes = made.subplots(2, 2, sharex=True), summary.index.unique("episodes")
    for axes, (column, title) in zip(panels.flat, _PANELS.items(), strict=True):
        styles = cycle(zip(_COLOURS, _MARKERS, strict=True))
        for method, rows in summary[column].groupby("method", observed=True):
            colour, marker = next(styles)
            label = drawing.short(method)
            axes.plot(sizes, rows, color=colour, marker=marker, ms=5, lw=1.4, label=label)
        axes.set_xscale("log")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        axes.set_ylabel(title)
        axes.spines[["top", "right"]].set_visible(False)
        if column.startswith("miss"):
            allowed = axes.axhline(
                delta, color=drawing.INK, ls="--", lw=0.8, label=f"δ = {delta:g}"
            )
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.set_xlabel("episodes in the expert's log")
        elif ((summary[column] > 0) & np.isfinite(summary[column])).any():
            axes.set_yscale("log", nonpositive="mask")
    handles = [*panels[0, 0].lines, allowed]
    legend = made.legend(handles=handles, loc="outside lower center", ncols=6, frameon=False)
    for text in legend.get_texts():
        text.set(**drawing.PLAIN)
    return made
