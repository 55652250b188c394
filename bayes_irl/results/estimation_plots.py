"""Plots of what `infer` and `what_if` found."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bayes_irl._util.wording import figure
from bayes_irl.results import drawing
from bayes_irl.results.drawing import GREY, INK, PLAIN, short

if TYPE_CHECKING:
    from bayes_irl.results.estimation import Estimation, WhatIf

_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # Okabe and Ito's
_MOST_BINNINGS = 8
_MOST_PANELS = 12


def _panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    made = drawing.new_figure(0.5 + height * rows)
    panels = [made.add_subplot(rows, columns, 1 + at) for at in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize="small")
    return made, panels


def _few_figures(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: figure(round(value, 12), 4)))


def _shown_actions(table: pd.DataFrame) -> list[str]:
    """The rarer of two actions; of many, the commonest and the one that fits worst."""
    chosen = (table["logged"] * table["decisions"]).groupby(table["action"], sort=False).sum()
    if len(chosen) == 2:
        return [chosen.idxmin()]
    worst = table.loc[table["p"].idxmin(), "action"]
    shown = {worst, *chosen.drop(worst).nlargest(len(_PALETTE) - 1).index}
    return [action for action in chosen.index if action in shown]


def choices(estimation: Estimation) -> Figure:
    """Each action's logged share of the decisions, in bins, beside the range that is predicted."""
    table = estimation.choices
    colours = dict(zip(_shown_actions(table), _PALETTE, strict=False))
    kept = table.groupby("by", sort=False)["p"].min().nsmallest(_MOST_BINNINGS).index
    table = table[table["by"].isin(kept) & table["action"].isin(list(colours))]
    made, panels = _panels(len(kept), 2, 3.0)
    for axes, (by, part) in zip(panels, table.groupby("by", sort=False), strict=True):
        bins = part.sort_values("order")["bin"].unique().tolist()
        for at, (action, colour) in enumerate(colours.items()):
            own = part[part["action"] == action]
            shift = 0.8 * (at + 0.5) / len(colours) - 0.4
            x, wide = own["bin"].map(bins.index) + shift, min(0.8 / len(colours), 0.5)
            axes.bar(x, own["high"] - own["low"], wide, own["low"], color=colour, alpha=0.25)
            axes.hlines(own["predicted"], x - wide / 2, x + wide / 2, colour, lw=1.2)
            dot = 4.5 if len(colours) < 3 else 2.8
            axes.plot(x, own["logged"], "o", color=colour, ms=dot, clip_on=False)
        axes.set_xticks(range(len(bins)), map(short, bins), **PLAIN)
        if sum(len(short(name)) + 2 for name in bins) > 48:
            for label in axes.get_xticklabels():
                label.set(rotation=40, ha="right", rotation_mode="anchor")
        axes.set_xlabel(short(by), **PLAIN)
        axes.set_ylim(bottom=0)
    for axes in panels[::2]:
        axes.set_ylabel("share of the decisions")
    level = f"{100 * (1 - 2 * estimation.delta):g}%"
    handles = [
        Line2D([], [], color=INK, marker="o", ls="", ms=4.5, label="logged"),
        Line2D([], [], color=INK, lw=1.2, label="predicted"),
        Patch(color=GREY, label=f"{level} predicted range"),
        *(Patch(color=c, label=f"action {short(action)}") for action, c in colours.items()),
    ]
    drawing.legend(made, handles)
    for text in made.legends[0].get_texts():
        text.set(**PLAIN)
    return made


def parameters(estimation: Estimation) -> Figure:
    """A histogram of each parameter's draws, over its interval and its maximum likelihood."""
    table = estimation.table.iloc[:_MOST_PANELS]
    made, panels = _panels(len(table), 3, 1.9)
    for axes, (name, row) in zip(panels, table.iterrows(), strict=True):
        draws = estimation.tree["posterior"][name].to_numpy().ravel()
        ends = row[["lower", "upper"]].to_numpy(float)
        span = np.quantile(draws, [0.002, 0.998])
        counts, edges = np.histogram(draws, 30, tuple(span))
        axes.stairs(counts / counts.max(), edges, fill=True, color=GREY, lw=0)
        left, right = np.where(np.isfinite(ends), ends, span)
        axes.hlines(-0.08, left, right, _PALETTE[0], lw=5)
        axes.plot(row["median"], -0.08, "o", color=INK, mfc="white", ms=5)
        axes.axvline(row["mle"], color=INK, ls="--", lw=1)
        axes.set(yticks=[], ylim=(-0.18, 1.05))
        axes.spines["left"].set_visible(False)
        axes.set_xlabel(short(name), **PLAIN)
        _few_figures(axes)
    handles = [
        Patch(color=GREY, label="posterior draws"),
        Line2D([], [], color=_PALETTE[0], lw=5, label="lower to upper"),
        Line2D([], [], color=INK, marker="o", mfc="white", ls="", label="median"),
        Line2D([], [], color=INK, ls="--", lw=1, label="maximum likelihood"),
    ]
    drawing.legend(made, handles)
    return made


def _interval(axes: Axes, at: int, row: Any, side: str, colour: str) -> None:
    axes.hlines(at, row[f"{side}_lower"], row[f"{side}_upper"], colour, lw=5, capstyle="round")
    axes.plot(row[side], at, "o", color=INK, mfc="white", ms=5)
    axes.annotate(
        figure(row[side]), (row[side], at), (0, 6), textcoords="offset points", ha="center",
        fontsize="small",
    )  # fmt: skip


def what_if(found: WhatIf) -> Figure:
    """A row for each outcome: its level before and after, and its change against zero."""
    table = found.table.iloc[:_MOST_PANELS]
    made, panels = _panels(2 * len(table), 2, 1.5)
    for (name, row), level, change in zip(table.iterrows(), panels[::2], panels[1::2], strict=True):
        _interval(level, 0, row, "before", GREY)
        _interval(level, 1, row, "after", _PALETTE[0])
        _interval(change, 0, row, "change", _PALETTE[0])
        change.axvline(0, color=INK, ls="--", lw=1)
        for axes, names in ((level, ["before", "after"]), (change, ["change"])):
            drawing.name_rows(axes, names)
            axes.set_ylim(len(names) - 0.5, -0.9 if axes is level else -0.6)
            axes.margins(x=0.12)
            _few_figures(axes)
        unit = "sum over an episode" if found.over == "episode" else "long-run mean"
        level.set_xlabel(f"{short(name)} ({unit})", **PLAIN)
    made.suptitle(f"What if {short(found.change)}?", **PLAIN)
    return made
