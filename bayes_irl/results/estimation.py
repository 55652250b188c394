"""What `infer` and `what_if` found, as plain data, and the blocks that show it.

A field of `Estimation` or `WhatIf` is saved with it, and needs a default if older files lack it.
A table whose field has a title is also printed, reported and exported.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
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
    Tabular,
    Text,
    as_page,
    caution,
    section,
)

PREDICTED = "the predicted probability"
"""The name, in `Estimation.choices`, of the binning by an action's own probability."""

_SIDES = ("before", "after", "change")
_INTERVAL = ["lower", "median", "upper"]
_MOST_PRINTED, _MOST_REPORTED = 40, 500  # rows of a further table
_DIFFERENCE_ENDS = ["difference_lower", "difference_upper"]
_MOST_IN_ANSWER = 3
_PLAIN_ASSUMPTIONS = (
    "The expert is soft-optimal (logit): it plans for this reward, and each choice carries its own "
    "random shock.",
    "The state holds all that the expert minds, and the expert knows the true dynamics.",
    "Episodes, or their clusters if any are declared, are independent of each other.",
)


def sentences(*texts: str) -> list[str]:
    return [own for text in texts for own in re.split(r"(?<=\.) (?=\S)", text) if own]


def said_once(notes: Iterable[str], said: Iterable[str] = ()) -> list[str]:
    """The notes, less the sentences that an earlier one has, or that have been `said`."""
    known, found = set(sentences(*said)), []
    for own in map(sentences, notes):
        if new := [sentence for sentence in own if sentence not in known]:
            found.append(" ".join(new))
        known.update(own)
    return found


class FurtherTable(NamedTuple):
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
    derived: pd.DataFrame | None = field(default=None, metadata={"title": "Derived quantities"})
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
    assumptions: tuple[str, ...] = _PLAIN_ASSUMPTIONS
    about: dict[str, Any]
    delta: float
    tree: xr.DataTree

    @property
    def sampled(self) -> bool:
        return "posterior" in self.tree.children

    @property
    def warnings(self) -> list[str]:
        """Every note, and the message of every failed check, once."""
        found = list(dict.fromkeys([*self.notes, *failures(self.checks)["message"]]))
        further = (note for own in further_tables(self) for note in own.frame.get("note", ()))
        return [*found, *said_once(dict.fromkeys(further), found)]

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

    def shown(self, frame: pd.DataFrame) -> Tabular:
        """The interval, if there are draws, and then the other figures."""
        others = [name for name in frame if name not in (*_INTERVAL, "note")]
        return Tabular(frame[_INTERVAL + others if self.sampled else others], digits=4)

    def blocks(self) -> Iterator[Block]:
        used = f", fitted to {self.about['decisions']}" if "decisions" in self.about else ""
        yield f"Reward{used}: {self.about['reward']}"
        yield f"Log-likelihood {self.log_likelihood:,.3f} ({self.about['conditions']})"
        yield self.shown(self.table)
        for name, frame, title, _ in further_tables(self):
            if len(frame) > _MOST_PRINTED:
                yield f"{title}: see the {len(frame):,} rows of .{name}."
            else:
                yield f"{title}:"
                yield self.shown(frame.drop(columns=_DIFFERENCE_ENDS, errors="ignore"))
        yield self.legend
        yield failed_names(self.checks)
        yield Notes(self.warnings)


def further_tables(found: Any) -> list[FurtherTable]:
    """Those that an `Estimation` has, or an `Inference`, whose attributes have the same names."""
    return [
        FurtherTable(each.name, frame, **each.metadata)
        for each in fields(Estimation)
        if each.metadata and (frame := getattr(found, each.name)) is not None
    ]


@dataclass(frozen=True, eq=False, repr=False)
class WhatIf(Shown):
    """Outcomes before and after a change. `Inference.what_if` makes one.

    Attributes:
        table: One row for each outcome, and for each value of a sweep or of `by`. It has the
            medians `before`, `after` and `change`, the ends of each one's interval (as
            `change_lower` and `change_upper`), each one under the written model at its maximum (as
            `change_mle`), and a `note`.
        change: What was changed, in words.
        over: "episode" or a number of decisions for sums, and "long-run" or "log" for means.
        delta: The probability of error allowed at each end of an interval.
    """

    table: pd.DataFrame
    change: str
    over: str | int
    delta: float

    def plot(self) -> Any:
        """A Matplotlib figure of each outcome before and after, with the change."""
        from bayes_irl.results.estimation_plots import what_if

        return what_if(self, _measure(self.over))

    def _blocks(self) -> list[Block]:
        return what_if_blocks(self)


def what_if_blocks(found: WhatIf, checks: pd.DataFrame | None = None) -> list[Block]:
    """Under a fit that has shown its failed `checks`, they are named and not repeated."""
    sides = by_side(found)
    if sides["lower"].notna().any():
        sure = f"and each end of an interval is wrong in about {100 * found.delta:g}% of logs"
        shown = sides[[*_INTERVAL, *sides.columns.difference([*_INTERVAL, "note"])]]
    else:
        sure, shown = "at the maximum likelihood", sides[["median"]].set_axis(["value"], axis=1)
    said = [] if checks is None else failures(checks)["message"].tolist()
    notes = said_once(sides["note"].unique(), said)
    if said:
        notes.insert(0, "The checks that the fit failed cast doubt on this too.")
    legend = f"These are expected {_measure(found.over)}, {sure}."
    return [f"What if {found.change}?", Tabular(shown), legend, Notes(notes)]


def _measure(over: str | int) -> str:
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


def report(
    estimation: Estimation, what_ifs: Mapping[str, WhatIf], path: str | os.PathLike[str] | None
) -> str:
    question = "Which reward was this expert optimising, and how sure is that?"
    return as_page(question, estimation.answer, _report(estimation, what_ifs), path)


def _report(estimation: Estimation, what_ifs: Mapping[str, WhatIf]) -> Iterator[Block]:
    from bayes_irl.results import estimation_plots as plots  # Matplotlib is slow to import

    about, checks = dict(estimation.about), estimation.checks
    yield f"The reward is {about['reward']}."
    yield caution(checks)
    yield Text(f"{about['expert']}. Conditions: {about['conditions']}.", "aside")
    yield from section(
        "The parameters",
        f"{estimation.legend} The greatest log-likelihood is {estimation.log_likelihood:,.3f}.",
        estimation.shown(estimation.table),
    )
    if estimation.sampled:
        yield Plot(plots.parameters(estimation), "the parameters' posterior and prior")
    for name, frame, title, _ in further_tables(estimation):
        yield from section(title, estimation.shown(frame.head(_MOST_REPORTED)))
        if len(frame) > _MOST_REPORTED:
            yield Text(f"The CSV file and .{name} have all {len(frame):,} rows.", "aside")
        if len(frame) and name != "derived":
            yield Plot(plots.intervals(frame, from_zero=name == "spread"), title)
    if priors := about.pop("priors", None):
        yield from section("Priors", priors if isinstance(priors, str) else Pairs(priors))
    yield from section("Warnings", Notes(estimation.warnings or ["There are none."]))
    for name, found in what_ifs.items():
        question, *body = what_if_blocks(found, checks)
        title = str(question)
        named = not name.isdigit() and not name.startswith(found.change)
        yield from section(f"{name}: {title}" if named else title, *body)
        yield Plot(found.plot(), title)
    yield from section(
        "Predicted and logged choices",
        "If the reward has the right form, most dots lie in their bars. A run of dots on one side "
        "points to a missing term.",
        Plot(plots.choices(estimation), "predicted and logged choices"),
    )
    if (check := plots.people(estimation)) is not None:
        yield from section(
            "A posterior predictive check",
            "In each draw, every logged decision is made again in its own situation. The people "
            "are then ranked by how often they chose an action. A line that is steeper than its "
            "band means that people differ more than the model says.",
            Plot(check, "each person's logged and replicated choices"),
        )
    yield from section(
        "Checks", Tabular(checks.set_index("check")[["value", "low", "high", "passed"]])
    )
    assumptions = list(estimation.assumptions)
    if what_ifs:
        assumptions.append("After a change the expert plans again, and all else stays as it was.")
    yield from section("Assumptions", Notes(assumptions))
    yield from section("Data and settings", Pairs(about))
