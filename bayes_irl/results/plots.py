"""Plots of a result. Each function returns a new Matplotlib figure; `.savefig(path)` writes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float, Int
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator

from bayes_irl._util.errors import InputError, suggest
from bayes_irl._util.wording import figure
from bayes_irl.data.labels import sort_labels
from bayes_irl.results import drawing
from bayes_irl.results.drawing import COLOURS, GREY, INK, PLAIN, short
from bayes_irl.results.record import record_of
from bayes_irl.results.verdicts import kinds

if TYPE_CHECKING:
    from bayes_irl.results.result import Result

__all__ = ["checks", "coverage", "estimates", "grid", "losses", "thresholds"]

_MOST_NAMED = 40
_LINEAR_SPAN = 8  # in thresholds; a wider axis turns logarithmic
_MOST_BARS = 10
_MARKERS = {"compatible": "o", "undecided": "s", "incompatible": "X", "trivial": "D"}
_MOST_STATES = 400  # with more, a state is thinner than a pixel
_MOST_COLUMNS = 12
_UNLOGGED = "#f6d9a8"

Seen = Int[np.ndarray, "label action"]
Playable = Bool[np.ndarray, "label action"]


def _rows(result: Result, rewards: Any, each: float) -> tuple[Figure, Axes, pd.DataFrame]:
    """Axes with a row for each chosen reward, and the table's rows with their `position`."""
    table = result.table.assign(position=np.arange(len(result.table)))
    if rewards is not None:
        names = rewards if pd.api.types.is_list_like(rewards) else [rewards]
        table = table.iloc[[record_of(result).position(name) for name in names]]
    if not len(table):
        raise InputError("rewards is empty. Name at least one, or leave it out.")
    many = len(table) > _MOST_NAMED
    made, axes = drawing.new_axes(
        6 if many else 1.3 + max(each * min(len(table), 10), len(table) / 4)
    )
    if not many:
        drawing.name_rows(axes, table.index)
        return made, axes, table
    axes.set(ylim=(len(table), -1), yticks=[], ylabel=f"{len(table):,} rewards, least C first")
    return made, axes, table.sort_values("estimate", kind="stable")


def _name_of_c(result: Result) -> str:
    relative = result.settings.scale == "relative"
    return "noncompatibility C" + (" (1 is random play)" if relative else "")


def _scale_for_c(axes: Axes, values: Float[np.ndarray, "..."], threshold: float) -> float:
    """Fit the x axis to the finite values, and return its right edge, where infinity is drawn."""
    largest = max(values.max(where=np.isfinite(values), initial=0), threshold) or 1.0
    edge = 1.12 * largest
    if largest > _LINEAR_SPAN * threshold > 0:
        edge = 1.1 * largest * (largest / threshold) ** 0.05
        axes.set_xscale("symlog", linthresh=threshold)
        decades = np.arange(np.ceil(np.log10(threshold / 2)), np.log10(edge))
        steps = (1, 2, 5) if len(decades) <= 3 else (1,)
        ticks = np.outer(10 ** decades[:: len(decades) // 8 + 1], steps).ravel()
        axes.set_xticks([0, *ticks[ticks <= edge]])
        axes.minorticks_off()
    else:
        axes.xaxis.set_major_locator(MaxNLocator(7))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: figure(value)))
    axes.set_xlim(-0.015 * (edge if axes.get_xscale() == "linear" else 2 * threshold), edge)
    return edge


def _label_x(axes: Axes, text: str) -> None:
    bent = axes.get_xscale() != "linear"
    axes.set_xlabel(text + (", on a log scale beyond the threshold" if bent else ""))


def _threshold(axes: Axes, result: Result) -> None:
    threshold = result.settings.threshold
    axes.axvline(threshold, color=INK, ls="--", lw=1, label=f"threshold {threshold:g}")


def estimates(result: Result, rewards: Sequence[Any] | None = None) -> Figure:
    """Each reward's interval, estimate, distribution and CATY range, against the threshold.

    `rewards` picks some. More than 40 are sorted by C and drawn without their names.
    """
    made, axes, table = _rows(result, rewards, 0.5)
    values = table[["lower", "upper", "estimate", "caty_best", "caty_worst"]].to_numpy()
    edge = _scale_for_c(axes, values, result.settings.threshold)
    lower, upper, estimate, best, worst = np.minimum(values, edge).T
    row, named = np.arange(len(table)), len(table) <= _MOST_NAMED
    _threshold(axes, result)
    colours = kinds(table).map(COLOURS).tolist()
    thick, dot, below = (5, 5, 0.24) if named else (min(240 / len(table), 4), 1.5, 0)
    axes.hlines(row, lower, upper, colours, lw=thick, capstyle="round")
    if named:
        drawn = record_of(result).tree["posterior"]["noncompatibility"].to_numpy()
        for at, position in enumerate(table["position"]):
            _ridge(axes, at, drawn[..., position].ravel(), edge)
        axes.hlines(row + below, best, worst, INK, lw=1)
    marks: dict[str, Any] = {"color": INK, "ls": "", "clip_on": False, "in_layout": False}
    axes.plot([*best, *worst], [*row + below] * 2, marker="|", ms=1.4 * dot, **marks)
    axes.plot(estimate, row, marker="o", ms=dot, mfc="white", mew=dot / 5, **marks)
    endless = row[np.isinf(table["upper"].to_numpy())]
    axes.plot([edge] * len(endless), endless, marker=">", ms=1.4 * dot, **marks)
    _label_x(axes, _name_of_c(result))
    handles: list[Any] = [
        *(Line2D([], [], color=c, lw=5, label=name) for name, c in COLOURS.items() if c in colours),
        Line2D([], [], marker="o", mfc="white", label="estimate", **marks),
        Line2D([], [], color=INK, lw=1, marker="|", label="CATY, best to worst"),
    ]
    if len(endless):
        handles.append(Line2D([], [], marker=">", label="no upper bound", **marks))
    drawing.legend(made, *handles)
    return made


def _ridge(axes: Axes, row: int, draws: Float[np.ndarray, " draw"], edge: float) -> None:
    """A histogram above the row, in bins that are equally wide on the page."""
    scale = axes.xaxis.get_transform()
    span = scale.transform(np.array([0, edge]))
    counts, ends = np.histogram(scale.transform(draws[draws <= edge]), 120, tuple(span))
    tops = row - 0.05 - 0.42 * counts / max(counts.max(), 1)
    ends = scale.inverted().transform(ends)
    style: dict[str, Any] = {"fill": True, "color": GREY, "alpha": 0.5, "lw": 0, "zorder": 0}
    axes.stairs(tops, ends, baseline=row - 0.05, label="distribution of C", **style)


def thresholds(result: Result, rewards: Sequence[Any] | None = None) -> Figure:
    """The verdict that each reward would get at any other threshold."""
    made, axes, table = _rows(result, rewards, 0.35)
    values = table[["lower", "upper"]].to_numpy()
    edge = _scale_for_c(axes, values, result.settings.threshold)
    lower, upper = np.minimum(values, edge).T
    spans = {"incompatible": (0, lower), "undecided": (lower, upper), "compatible": (upper, edge)}
    spans |= {"trivial": (0, edge * table["trivial"].to_numpy())} if table["trivial"].any() else {}
    row, height = np.arange(len(table)), 0.7 if len(table) <= _MOST_NAMED else 1
    for verdict, ends in spans.items():
        left, right = (np.repeat(np.broadcast_to(end, row.shape), 4).astype(float) for end in ends)
        right[::4], right[3::4] = left[::4], left[3::4]  # one outline, pinched between the rows
        sides = (row[:, None] + height / 2 * np.array([-1, -1, 1, 1])).ravel()
        axes.fill_betweenx(sides, left, right, color=COLOURS[verdict], lw=0, label=verdict)
    axes.set_xlim(0, edge)
    _label_x(axes, "threshold on C")
    _threshold(axes, result)
    drawing.legend(made)
    return made


def losses(result: Result, reward: Any) -> Figure:
    """The decisions at which the expert loses most under one reward, on the mean model."""
    explanation = result.explain(reward)
    parts = record_of(result).labels_of("explanation")[0].nlevels
    rows = explanation.losses.query("loss > 0").head(_MOST_BARS)
    made, axes = drawing.new_axes(1.3 + 0.27 * max(len(rows), 2))
    amounts = rows["loss"].to_numpy()
    longest = amounts.max(where=np.isfinite(amounts), initial=0) or 1.0
    bars = axes.barh(range(len(rows)), np.minimum(amounts, longest), color=GREY)
    better = [
        f"{figure(loss)}  (best action: {short(best)})"
        for loss, best in zip(amounts, rows["best_action"], strict=True)
    ]
    axes.bar_label(bars, better, padding=4, fontsize="small", **PLAIN)
    columns = tuple(rows.index.names)
    drawing.name_rows(axes, [f"{short(p[:parts])} → {short(p[parts:])}" for p in rows.index])
    heading = f"{short(columns[:parts])} → {short(columns[parts:])}"
    if parts == 1:
        axes.set_ylabel(heading, **PLAIN)
    else:  # too long to stand on its side
        axes.set_title(f"Rows: {heading}", fontsize="small", loc="left", **PLAIN)
    axes.set(xlim=(0, 1.5 * longest), xlabel="loss, summed over the expert's visits")
    told = f"{figure(amounts.sum())}; the net shortfall is {figure(explanation.shortfall)}"
    told = f"these lose {told}" if len(rows) else "the expert loses nothing"
    made.suptitle(f"{short(explanation.reward)}: {told}", fontsize="medium", **PLAIN)
    return made


def _varying_parameters(result: Result) -> pd.DataFrame:
    """Each reward's grid values or weights, in the parameters that take several."""
    if "parameters" not in record_of(result).tree.children:
        return pd.DataFrame()
    values = record_of(result).tree["parameters"]["value"]
    found = pd.DataFrame(values.to_numpy(), columns=values["parameter"].to_numpy())
    return found.loc[:, found.nunique() > 1]


def grid(result: Result, x: str | None = None, y: str | None = None) -> Figure:
    """The estimate of C, and the verdict, over two parameters of a family of rewards.

    They are the first two that vary, unless named. Where several rewards share a cell, it shows
    the one with the least C among those with the most favourable verdict.
    """
    points, (x, y) = _grid_points(result, x, y)
    rank = points["verdict"].map(list(COLOURS).index)
    cells = points.assign(rank=rank).sort_values(["rank", "estimate"]).drop_duplicates(["x", "y"])
    (xs, across), (ys, up) = (np.unique(cells[side], return_inverse=True) for side in "xy")
    values = np.full((len(ys), len(xs)), np.nan)
    values[up, across] = cells["estimate"]
    made, axes = drawing.new_axes(float(np.clip(1.8 + 0.35 * len(ys), 3, 6)))
    greys = ListedColormap(colormaps["Greys"](np.linspace(0.04, 0.8, 64)))
    image = axes.imshow(values, greys, aspect="auto", origin="lower", interpolation="nearest")
    made.colorbar(image, label=f"{_name_of_c(result)}, estimate")
    for verdict in cells["verdict"].unique():
        own, marker = (cells["verdict"] == verdict).to_numpy(), _MARKERS[verdict]
        style: dict[str, Any] = {"ms": min(9, 170 / max(len(xs), len(ys))), "mec": "w", "mew": 0.6}
        axes.plot(across[own], up[own], marker, color=COLOURS[verdict], label=verdict, **style)
    drawing.name_cells(axes, "x", [f"{value:.6g}" for value in xs])
    drawing.name_cells(axes, "y", [f"{value:.6g}" for value in ys])
    axes.set_xlabel(short(x), **PLAIN)
    axes.set_ylabel(short(y), **PLAIN)
    if len(cells) < len(points):
        axes.set_title("Each cell shows the best of several rewards", fontsize="medium")
    drawing.legend(made)
    return made


def _grid_points(result: Result, x: str | None, y: str | None) -> tuple[pd.DataFrame, list[str]]:
    parameters = _varying_parameters(result)
    names = parameters.columns.tolist()
    for name in (x, y):
        if names and name is not None and name not in names:
            raise InputError(f"No parameter {name!r} varies. {suggest(name, names)}")
    for pair in ([a, b] for a in names if x in (a, None) for b in names if y in (b, None)):
        points = parameters[pair].set_axis(["x", "y"], axis=1).dropna()
        if pair[0] != pair[1] and len(points):
            found = result.table.assign(verdict=kinds(result.table))[["estimate", "verdict"]]
            return points.join(found.reset_index(drop=True)), pair
    raise InputError("This plot needs rewards that differ in two parameters. See reward_grid.")


def checks(result: Result) -> Figure:
    """How many of each check passed, and the log's means against those that the model simulates."""
    found = result.checks
    fit = found[found["check"].isin(["episode length", "return"])]
    half = (fit["high"] - fit["low"]) / 2
    fit = fit.assign(off=((fit["value"] - fit["low"] - half) / half).fillna(0).clip(-3, 3))
    total, fit = len(fit), fit.loc[fit["off"].abs().nlargest(_MOST_BARS).index].sort_index()
    counts = found.groupby("check", sort=False)["passed"].agg(["sum", "size"])
    heights = [0.6 + 0.25 * len(counts)]
    if total:
        heights.append(0.9 + 0.25 * len(fit))
    made = drawing.new_figure(sum(heights) + 0.2)
    panels = made.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    _tally(panels[0], counts)
    if total:
        _fit(panels[1], fit, total)
    return made


def _tally(axes: Axes, counts: pd.DataFrame) -> None:
    row, share = np.arange(len(counts)), (counts["sum"] / counts["size"]).to_numpy()
    axes.barh(row, share, color=COLOURS["compatible"])
    rest = axes.barh(row, 1 - share, left=share, color=COLOURS["incompatible"])
    axes.bar_label(rest, [f"{a:,} of {b:,} passed" for a, b in counts.to_numpy()], padding=4)
    drawing.name_rows(axes, counts.index)
    axes.set(xlim=(0, 1.35), xticks=[])
    axes.spines[:].set_visible(False)


def _fit(axes: Axes, fit: pd.DataFrame, total: int) -> None:
    colours = np.where(fit["passed"], COLOURS["compatible"], COLOURS["incompatible"])
    axes.axvspan(-1, 1, color=GREY, alpha=0.4, lw=0)
    axes.scatter(fit["off"], range(len(fit)), c=colours, zorder=3)
    returns = fit["check"] == "return"
    drawing.name_rows(axes, fit["check"].mask(returns, "return: " + fit["reward"].map(str)))
    axes.set_xticks([-3, 0, 3], ["far below", "the model's range", "far above"])
    axes.set_xlim(-3.2, 3.2)
    some = f" (the {len(fit)} furthest of {total:,})" if len(fit) < total else ""
    axes.set_title(f"Logged means against simulated logs{some}", fontsize="medium", loc="left")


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
    made, panels = drawing.new_panels(len(tables), 2, 0.8 + 0.15 * min(len(actions), 25), 1.3)
    scale = LogNorm(1, max(10, *(table[1].max() for table in tables)))
    for at, (axes, table) in enumerate(zip(panels, tables, strict=True)):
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
    return image


def _summarise(made: Figure, counts: xr.Dataset, seen: Seen, tables: list[tuple]) -> None:
    """One state to a cell needs only a legend. Otherwise the title counts the pairs."""
    pairs, logged = int(counts["playable"].sum()), np.count_nonzero(seen)
    label = f"uncovered: {pairs - logged:,} of {pairs:,} pairs"
    if len(tables) > 1 or "ruled" in counts:
        label, title = "never logged", f"The logs cover {logged:,} of {pairs:,} state-action pairs"
        if "ruled" in counts:
            ruled = int(counts["ruled"].sum())
            title += f", and the rules cover {'all ' if ruled == pairs else ''}{ruled:,}"
        made.suptitle(title, fontsize="medium")
    legal = all(table[2].all() for table in tables)
    illegal = [] if legal else [Patch(color=GREY, label="illegal")]
    drawing.legend(made, Patch(color=_UNLOGGED, label=label), *illegal)
