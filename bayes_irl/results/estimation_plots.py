"""Plots of what `infer` and `what_if` found."""

from __future__ import annotations

from itertools import cycle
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
from bayes_irl.results.drawing import BLUE, GREY, INK, PALETTE, PLAIN, short

if TYPE_CHECKING:
    from bayes_irl.results.estimation import Estimation, WhatIf

_MOST_ACTIONS = 5
_MOST_INTERVALS = 20
_MOST_BINNINGS = 8
_MOST_PANELS = 12
_LEAST_DECISIONS = 3  # of a typical person
_REPLICATES = 50  # from each chain


def _few_figures(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: figure(round(value, 12), 4)))


def _interval(axes: Axes, at: Any, lower: Any, median: Any, upper: Any, colour: str = BLUE) -> None:
    axes.hlines(at, lower, upper, colour, lw=5, capstyle="round", label="lower to upper")
    axes.plot(median, at, "o", color=INK, mfc="white", ms=5, label="median")


def _shown_actions(table: pd.DataFrame) -> list[str]:
    """The rarer of two actions; of many, the commonest and the one that fits worst."""
    chosen = (table["logged"] * table["decisions"]).groupby(table["action"], sort=False).sum()
    if len(chosen) == 2:
        return [chosen.idxmin()]
    worst = table.loc[table["p"].idxmin(), "action"]
    shown = {worst, *chosen.drop(worst).nlargest(_MOST_ACTIONS - 1).index}
    return [action for action in chosen.index if action in shown]


def _binnings(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Those that fit worst, in order. Actions whose bins differ, as a price's do, are set apart."""
    parts = []
    for by, part in table.groupby("by", sort=False):
        if (part.groupby("order")["bin"].nunique() == 1).all():
            parts.append((by, part))
        else:
            parts += [(f"{by} of {x}", own) for x, own in part.groupby("action", sort=False)]
    worst = np.argsort([part["p"].min() for _, part in parts], kind="stable")[:_MOST_BINNINGS]
    return [parts[at] for at in sorted(worst)]


def choices(estimation: Estimation) -> Figure:
    """Each action's logged share of the decisions, in bins, beside the range that is predicted."""
    table = estimation.choices
    colours = dict(zip(_shown_actions(table), PALETTE, strict=False))
    parts = _binnings(table[table["action"].isin(list(colours))])
    made, panels = drawing.new_panels(len(parts), 2, 3.0)
    for axes, (by, part) in zip(panels, parts, strict=True):
        bins = part.sort_values("order")["bin"].unique().tolist()
        actions = part["action"].nunique()
        for at, (action, own) in enumerate(part.groupby("action", sort=False)):
            colour, shift = colours[action], 0.8 * (at + 0.5) / actions - 0.4
            x, wide = own["bin"].map(bins.index) + shift, min(0.8 / actions, 0.5)
            axes.bar(x, own["high"] - own["low"], wide, own["low"], color=colour, alpha=0.25)
            axes.hlines(own["predicted"], x - wide / 2, x + wide / 2, colour, lw=1.2)
            dot = 4.5 if actions < 3 else 2.8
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
    drawing.legend(made, *handles)
    return made


def people(estimation: Estimation) -> Figure | None:
    """Each person's share of an action, in rising order, beside the same in the replicates.

    It is None without replicates, or if most people made too few decisions to have a share.
    """
    tree = estimation.tree
    if "posterior_predictive" not in tree.children:
        return None
    person = tree["constant_data"]["person"].to_numpy()
    logged = tree["observed_data"]["action"].to_numpy()
    decisions = np.bincount(person)
    if np.median(decisions) < _LEAST_DECISIONS:
        return None
    drawn = tree["posterior_predictive"]["action"].to_numpy()[:, :_REPLICATES]
    every = np.vstack([logged, drawn.reshape(-1, len(logged))])
    labels = tree["constant_data"]["action_label"].to_numpy().tolist()
    actions, levels = _shown_actions(estimation.choices), np.linspace(0, 1, 101)
    share = f"{100 * (1 - 2 * estimation.delta):g}% of the replicates"
    made, panels = drawing.new_panels(len(actions), 2 if len(actions) == 4 else 3, 2.3)
    for axes, action in zip(panels, actions, strict=True):
        shares = [np.bincount(person, own) / decisions for own in every == labels.index(action)]
        ranked = np.quantile(shares, levels, axis=1)
        band = np.quantile(ranked[:, 1:], [estimation.delta, 1 - estimation.delta], axis=1)
        axes.plot(100 * levels, ranked[:, 0], color=INK, lw=1.2, label="logged")
        axes.fill_between(100 * levels, *band, color=BLUE, alpha=0.3, lw=0, label=share)
        axes.set_title(f"action {short(action)}", fontsize="medium", loc="left", **PLAIN)
        axes.set(xlabel="percentile of the people", ylabel="share of their decisions")
    drawing.legend(made)
    return made


def parameters(estimation: Estimation) -> Figure:
    """Each parameter's posterior and prior on one scale, over its interval and its maximum."""
    table, tree = estimation.table.iloc[:_MOST_PANELS], estimation.tree
    made, panels = drawing.new_panels(len(table), 3, 2.0)
    for axes, (name, row) in zip(panels, table.iterrows(), strict=True):
        axes.set(yticks=[], ylim=(-0.18, 1.05))
        axes.spines["left"].set_visible(False)
        axes.set_xlabel(short(name), **PLAIN)
        if np.isinf(row[["lower", "upper"]].to_numpy(float)).any():
            words = f"no interval:\n{figure(row['lower'])} to {figure(row['upper'])}"
            axes.text(0.5, 0.5, words, ha="center", va="center", transform=axes.transAxes)
            axes.set_xticks([])
            continue
        draws = tree["posterior"][name].to_numpy().ravel()
        counts, edges = np.histogram(draws, 30, tuple(np.quantile(draws, [0.002, 0.998])))
        axes.stairs(counts / counts.max(), edges, fill=True, color=GREY, lw=0, label="posterior")
        if "prior" in tree.children:
            prior = tree["prior"][name].to_numpy().ravel()
            heights = np.histogram(prior, edges[::5])[0] / 5 / counts.max()
            axes.stairs(heights, edges[::5], baseline=None, color=PALETTE[1], lw=1.5, label="prior")
            low, high = np.quantile(prior, [estimation.delta, 1 - estimation.delta])
            words = f"prior: {figure(low, 2)} to {figure(high, 2)}"
            axes.set_title(words, fontsize="small", color=PALETTE[1])
        _interval(axes, -0.08, row["lower"], row["median"], row["upper"])
        axes.axvline(row["mle"], color=INK, ls="--", lw=1, label="maximum likelihood")
        _few_figures(axes)
    drawing.legend(made, columns=5)
    return made


def intervals(table: pd.DataFrame, from_zero: bool = False) -> Figure:
    """A panel for each parameter, with a row for each type or group, or else one row.

    The parameter is the index's last level. Of many rows, evenly spaced ranks are shown.
    """
    table = table.assign(median=table["median"].fillna(table["mle"]))
    if table.index.nlevels == 1:
        table = pd.concat({"": table})
    parts = [(name, own.droplevel(-1)) for name, own in table.groupby(level=-1, sort=False)]
    parts = parts[:_MOST_PANELS]
    rows = min(max(len(own) for _, own in parts), _MOST_INTERVALS)
    made, panels = drawing.new_panels(len(parts), 3, 0.7 + 0.22 * rows, margin=0.1)
    for axes, (name, own) in zip(panels, parts, strict=True):
        if len(own) > rows:
            axes.set_title(f"{rows} of {len(own):,}, in order", fontsize="small")
            own = own.sort_values("median").iloc[np.linspace(0, len(own) - 1, rows, dtype=int)]
        _interval(axes, range(len(own)), own["lower"], own["median"], own["upper"])
        drawing.name_rows(axes, own.index)
        axes.set_xlim(left=0 if from_zero else None)
        axes.set_ylabel(short(own.index.name or ""), **PLAIN)
        axes.set_xlabel(short(name), **PLAIN)
        _few_figures(axes)
    return made


def what_if(found: WhatIf, measure: str) -> Figure:
    """A row for each outcome: its level before and after, and its change against zero."""
    curves = found.table.index.nlevels > 1
    outcomes = found.table.index.unique("outcome")[:_MOST_PANELS]
    made, panels = drawing.new_panels(2 * len(outcomes), 2, 2.8 if curves else 1.5, margin=0.7)
    for name, level, change in zip(outcomes, panels[::2], panels[1::2], strict=True):
        rows = found.table[found.table.index.get_level_values("outcome").isin([name])]
        if curves:
            _curves(level, change, rows.droplevel("outcome"))
        else:
            _bars(level, change, rows.iloc[0])
        level.set_title(short(name), fontsize="medium", loc="left", **PLAIN)
    if curves:
        drawing.legend(made)
    made.suptitle(f"What if {short(found.change)}?\n({measure})", size="medium", **PLAIN)
    return made


def _bars(level: Axes, change: Axes, row: pd.Series) -> None:
    for axes, at, side in ((level, 0, "before"), (level, 1, "after"), (change, 0, "change")):
        lower, median, upper = row[[f"{side}_lower", side, f"{side}_upper"]]
        _interval(axes, at, lower, median, upper, GREY if side == "before" else BLUE)
        style: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "size": "small"}
        axes.annotate(figure(median), (median, at), (0, 6), **style)
    change.axvline(0, color=INK, ls="--", lw=1)
    for axes, names in ((level, ["before", "after"]), (change, ["change"])):
        drawing.name_rows(axes, names)
        axes.set_ylim(len(names) - 0.5, -0.9 if axes is level else -0.6)
        axes.margins(x=0.12)
        _few_figures(axes)


def _curves(level: Axes, change: Axes, rows: pd.DataFrame) -> None:
    """Curves along the index's last level, one for each value of the levels before it."""
    *others, along = range(rows.index.nlevels)
    names = short(tuple(rows.index.names[:-1]))
    parts = rows.groupby(level=others, sort=False) if others else [((), rows)]
    for (key, own), colour in zip(parts, cycle(PALETTE)):
        x = own.index.get_level_values(along)
        x = x if x.dtype.kind in "iuf" else x.map(short)
        level.plot(x, own["before"], color=INK, ls=":", label="before")
        label = f"after, {names} = {short(key)}" if others else "after"
        for axes, side in ((level, "after"), (change, "change")):
            axes.fill_between(x, own[f"{side}_lower"], own[f"{side}_upper"], fc=colour, alpha=0.25)
            axes.plot(x, own[side], color=colour, marker="o", ms=3, label=label)
    change.axhline(0, color=INK, ls="--", lw=1)
    change.set_title("change", fontsize="medium", loc="left")
    for axes in (level, change):
        axes.set_xlabel(short(rows.index.names[along]), **PLAIN)
        for text in axes.get_xticklabels():
            text.set(**PLAIN)
