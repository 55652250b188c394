"""Plots of what `calibrate` and `compatible_set` found."""

from itertools import cycle

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.spatial import ConvexHull

from bayes_irl.results import drawing
from bayes_irl.results.drawing import BLUE, GREY, INK, PALETTE, PLAIN, short

_CALIBRATION_PANELS = {
    "error": "mean absolute error",
    "width": "width of the interval",
    "miss_lower": "lower end above the truth",
    "miss_upper": "upper end below the truth",
}
_METHOD_MARKERS = "vs^oDPX*"  # so that the lines also differ in grey print


def calibration(summary: pd.DataFrame, delta: float) -> Figure:
    """The methods' errors, misses and widths. `summary` is indexed by method and episodes."""
    made = drawing.new_figure(5.6)
    panels, sizes = made.subplots(2, 2, sharex=True), summary.index.unique("episodes")
    for axes, (column, title) in zip(panels.flat, _CALIBRATION_PANELS.items(), strict=True):
        styles = cycle(zip(("#999999", *PALETTE, INK), _METHOD_MARKERS, strict=True))
        for method, rows in summary[column].groupby("method", observed=True):
            colour, marker = next(styles)
            axes.plot(sizes, rows, color=colour, marker=marker, ms=5, lw=1.4, label=short(method))
        axes.set_xscale("log")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        axes.set_ylabel(title)
        if column.startswith("miss"):
            axes.axhline(delta, color=INK, ls="--", lw=0.8, label=f"δ = {delta:g}")
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.set_xlabel("episodes in the expert's log")
        elif ((summary[column] > 0) & np.isfinite(summary[column])).any():
            axes.set_yscale("log", nonpositive="mask")
    drawing.legend(made, *panels[0, 0].lines, columns=6)
    return made


def region(
    points: pd.DataFrame,
    best: pd.Series,
    reach: Float[np.ndarray, "point 2"],
    ranges: Float[np.ndarray, "end 2"],
    title: str,
) -> Figure:
    """The hull of `reach`, and the screened `points`, over the two parameters that `best` has."""
    made, axes = drawing.new_axes(5)
    (low, high), (x, y) = ranges, best.index
    if len(reach) > 2:
        hull = ConvexHull((reach - low) / (high - low), qhull_options="QJ")
        axes.fill(*reach[hull.vertices].T, color=BLUE, alpha=0.15)
    tried, out = points.index.to_frame()[[x, y]].to_numpy(), points["ruled_out"].to_numpy()
    axes.plot(*tried[~out].T, ".", color=BLUE, label="not ruled out")
    if points.index.nlevels == 2:
        axes.plot(*tried[out].T, "x", color=GREY, ms=4, zorder=1, label="ruled out")
    axes.plot(*best, "*", color=INK, ms=12, label="best")
    margin = 0.02 * (high - low)
    xlim, ylim = zip(low - margin, high + margin, strict=True)
    axes.set(xlim=xlim, ylim=ylim)
    axes.set_xlabel(x, **PLAIN)
    axes.set_ylabel(y, **PLAIN)
    axes.set_title(title, loc="left", fontsize="medium")
    drawing.legend(made)
    return made
