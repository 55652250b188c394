"""What `infer` and `what_if` found, as plain data, and the blocks that show it.

A field of `Estimation` or `WhatIf` is saved with it, and needs a default if older files lack it.
A table whose field has a title is also printed, reported and exported.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.checks import failed_names, failures
from bayes_irl._util.wording import figure
from bayes_irl.results.rendering import (
    Block,
    Notes,
    Pairs,
    Plot,
    Shown,
    Table,
    Text,
    as_page,
    caution,
    section,
)

PREDICTED = "the predicted probability"
"""The name, in `Estimation.choices`, of the binning by an action's own probability."""

_SIDES = ("before", "after", "change")
_INTERVAL = ["lower", "median", "upper"]
_MOST_ROWS = 40
_MOST_IN_ANSWER = 3
_ASSUMPTIONS = (
    "The expert is soft-optimal (logit): it plans for this reward, and each choice carries its own "
    "random shock.",
    "The state holds all that the expert minds, and the expert knows the true dynamics.",
    "Episodes, or their clusters if any are declared, are independent of each other.",
)


class Estimates(NamedTuple):
    """A further table with the columns of `table`. `quantity` names a row of it in a CSV file."""

    name: str
    frame: pd.DataFrame
    title: str
    quantity: str = "{}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimation:
    """`checks` is a `check_table`. `tree` holds ArviZ's groups, and is empty without draws.

    `about` has the data and the settings in words. It must have the `reward`, the `expert` and the
    `conditions`. It may have the `priors` by parameter, and what a `cluster` is.
    """

    table: pd.DataFrame
    spread: pd.DataFrame | None = field(
        default=None, metadata={"title": "The standard deviation over people", "quantity": "{} sd"}
    )
    types: pd.DataFrame | None = field(default=None, metadata={"title": "Each type"})
    groups: pd.DataFrame | None = field(default=None, metadata={"title": "Each group"})
    membership: pd.DataFrame | None = None
    checks: pd.DataFrame
    choices: pd.DataFrame
    log_likelihood: float
    notes: tuple[str, ...]
    about: dict[str, Any]
    delta: float
    tree: xr.DataTree

    @property
    def sampled(self) -> bool:
        return "posterior" in self.tree.children

    @property
    def warnings(self) -> list[str]:
        """Every note, and the message of every failed check, once."""
        return list(dict.fromkeys([*self.notes, *failures(self.checks)["message"]]))

    @property
    def answer(self) -> str:
        """A headline: the first few parameters, each with its range if it has one."""
        parts = [self._said(*each) for each in self.table.iloc[:_MOST_IN_ANSWER].iterrows()]
        if len(self.table) > _MOST_IN_ANSWER:
            parts.append(f"{len(self.table) - _MOST_IN_ANSWER:,} more below")
        return "; ".join(parts)

    def _said(self, name: Any, row: pd.Series) -> str:
        lower, upper = row["lower"], row["upper"]
        if np.isinf(lower) != np.isinf(upper):
            side, bound = ("at least", lower) if np.isinf(upper) else ("at most", upper)
            return f"{name} is {side} {figure(bound)}"
        if np.isinf(row["se"]) and np.isnan(row["mle"]) and self.groups is None:
            return f"the log does not settle {name}"
        if not self.sampled:
            return f"{name} is about {figure(row['mle'])}"
        return f"{name} is {figure(row['median'])} ({figure(lower)} to {figure(upper)})"

    @property
    def legend(self) -> str:
        maximum = (
            "mle is the maximum likelihood at the mean dynamics, and se its standard error, "
            f"clustered by {self.about.get('cluster', 'episode')}."
        )
        if not self.sampled:
            return maximum
        return (
            f"Each of lower and upper is wrong in about {100 * self.delta:g}% of logs, if the "
            f"expert is soft-optimal for a reward of this form. {maximum}"
        )

    def shown(self, frame: pd.DataFrame) -> Table:
        """The interval, if there are draws, and then the other figures."""
        others = [name for name in frame if name not in (*_INTERVAL, "note")]
        return Table(frame[_INTERVAL + others if self.sampled else others], digits=4)

    def blocks(self) -> Iterator[Block]:
        used = f", fitted to {self.about['decisions']}" if "decisions" in self.about else ""
        yield f"Reward{used}: {self.about['reward']}"
        yield f"Log-likelihood {self.log_likelihood:,.3f} ({self.about['conditions']})"
        yield self.shown(self.table)
        for name, frame, title, _ in further_tables(self):
            cut = f" ({_MOST_ROWS} of the {len(frame):,} rows of .{name})"
            yield f"{title}{cut if len(frame) > _MOST_ROWS else ''}:"
            yield self.shown(frame.head(_MOST_ROWS))
        yield self.legend
        yield failed_names(self.checks)
        yield Notes(self.warnings)


def further_tables(found: Any) -> list[Estimates]:
    """Those that an `Estimation` has, or an `Inference`, whose attributes have the same names."""
    return [
        Estimates(each.name, frame, **each.metadata)
        for each in fields(Estimation)
        if each.metadata and (frame := getattr(found, each.name)) is not None
    ]


@dataclass(frozen=True, eq=False, repr=False)
class WhatIf(Shown):
    """Outcomes before and after a change. `Inference.what_if` makes one.

    Attributes:
        table: One row for each outcome, with the posterior medians `before`, `after` and `change`,
            the ends of each one's interval (as `change_lower` and `change_upper`), and a `note`.
        change: What was changed, in words.
        over: "episode" for sums over an episode, or "long-run" for means per decision.
        delta: The probability of error allowed at each end of an interval.
    """

    table: pd.DataFrame
    change: str
    over: str | int
    delta: float

    def plot(self) -> Any:
        """A Matplotlib figure of each outcome before and after, with the change."""
        from bayes_irl.results.estimation_plots import what_if

        return what_if(self)

    def _blocks(self) -> list[Block]:
        return [f"What if {self.change}?", *_what_if_body(self)]


def measure(over: str | int) -> str:
    """What a what-if's figures are."""
    if not isinstance(over, str):
        return f"sums over {over:,} decisions"
    return {
        "episode": "sums over an episode",
        "long-run": "means per decision in the long run",
        "log": "means per decision along the log",
    }[over]


def by_side(found: WhatIf) -> pd.DataFrame:
    """A row for each side of each row of its table. A column `after_x` becomes the column `x`."""
    table = found.table
    ends = [name.removeprefix("after") for name in table if name.startswith("after")]
    columns = {
        end.lstrip("_") or "median": table[[side + end for side in _SIDES]].to_numpy().ravel()
        for end in ends
    }
    rows = table.index.repeat(len(_SIDES))
    levels = [rows.get_level_values(at) for at in range(rows.nlevels)]
    index = pd.MultiIndex.from_arrays([*levels, pd.Index(_SIDES * len(table))])
    return pd.DataFrame(columns, index).assign(note=table["note"].to_numpy().repeat(len(_SIDES)))


def _what_if_body(found: WhatIf) -> list[Block]:
    sides = by_side(found)
    if sides["lower"].notna().any():
        sure = f"and each end of an interval is wrong in about {100 * found.delta:g}% of logs"
        shown = sides[[*_INTERVAL, *sides.columns.difference([*_INTERVAL, "note"])]]
    else:
        sure, shown = "at the maximum likelihood", sides[["median"]].set_axis(["value"], axis=1)
    notes = [note for note in sides["note"].unique() if note]
    return [Table(shown), f"These are expected {measure(found.over)}, {sure}.", Notes(notes)]


def report(
    estimation: Estimation, what_ifs: Mapping[str, WhatIf], path: str | os.PathLike[str] | None
) -> str:
    question = "Which reward was this expert optimising, and how sure is that?"
    return as_page(question, estimation.answer, _report(estimation, what_ifs), path)


def _report(estimation: Estimation, what_ifs: Mapping[str, WhatIf]) -> Iterator[Block]:
    from bayes_irl.results import estimation_plots as plots  # Matplotlib is slow to import

    about, checks = dict(estimation.about), estimation.checks
    yield f"The reward is {about['reward']}."
    yield from caution(checks)
    yield Text(f"{about['expert']}. Conditions: {about['conditions']}.", "aside")
    yield from section(
        "The parameters",
        f"{estimation.legend} The greatest log-likelihood is {estimation.log_likelihood:,.3f}.",
        estimation.shown(estimation.table),
    )
    if estimation.sampled:
        yield Plot(plots.parameters(estimation), "the parameters' posterior")
    for _, frame, title, _ in further_tables(estimation):
        yield from section(title, estimation.shown(frame))
        if len(frame):
            yield Plot(plots.intervals(frame), title)
    if priors := about.pop("priors", None):
        yield from section("Priors", priors if isinstance(priors, str) else Pairs(priors))
    yield from section("Warnings", Notes(estimation.warnings or ["There are none."]))
    for name, found in what_ifs.items():
        title = f"What if {found.change}?"
        named = not name.isdigit() and not name.startswith(found.change)
        yield from section(f"{name}: {title}" if named else title, *_what_if_body(found))
        yield Plot(plots.what_if(found), title)
    yield from section(
        "Predicted and logged choices",
        "If the reward has the right form, most dots lie in their bars. A run of dots on one side "
        "points to a missing term.",
        Plot(plots.choices(estimation), "predicted and logged choices"),
    )
    yield from section(
        "Checks", Table(checks.set_index("check")[["value", "low", "high", "passed"]])
    )
    assumptions = list(_ASSUMPTIONS)
    if what_ifs:
        assumptions.append("After a change the expert plans again, and all else stays as it was.")
    yield from section("Assumptions", Notes(assumptions))
    yield from section("Data and settings", Pairs(about))
