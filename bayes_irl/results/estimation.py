"""What `infer` and `what_if` found, as plain data, in 80 columns and in a notebook."""

from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.wording import figure

PREDICTED = "the predicted probability"
"""The name, in `Estimation.choices`, of the binning by an action's own probability."""

_WIDTH = 80
_MOST_GROUP_ROWS = 40
_MOST_IN_ANSWER = 3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimation:
    """`notes` has every sentence once. `tree` holds ArviZ's groups, and is empty without draws."""

    table: pd.DataFrame
    groups: pd.DataFrame | None
    checks: pd.DataFrame
    choices: pd.DataFrame
    log_likelihood: float
    notes: tuple[str, ...]
    about: dict[str, str]
    delta: float
    tree: xr.DataTree

    @property
    def sampled(self) -> bool:
        return "posterior" in self.tree.children

    def cells(self, table: pd.DataFrame) -> pd.DataFrame:
        """The figures of `table` or `groups`, as text."""
        shown = table[["lower", "median", "upper"] * self.sampled + ["mle", "se"]]
        return shown.map(lambda value: _figure(value, 4))

    def check_cells(self) -> pd.DataFrame:
        checks = self.checks.set_index("check")
        passed = checks["passed"].map({True: "yes", False: "no"})
        return checks[["value", "low", "high"]].map(_figure).assign(passed=passed.to_numpy())

    @property
    def answer(self) -> str:
        """A headline: the first few parameters, each with its range if it has one."""

        def said(name: Any, row: pd.Series) -> str:
            lower, upper, ends = row["lower"], row["upper"], row[["lower", "upper"]].astype(float)
            if np.isinf(ends).sum() == 1:
                bound = ("at least", lower) if np.isinf(upper) else ("at most", upper)
                return f"{name} is {bound[0]} {figure(bound[1])}"
            if np.isinf(row["se"]) and np.isnan(row["mle"]) and self.groups is None:
                return f"the log does not settle {name}"
            if not self.sampled:
                return f"{name} is about {figure(row['mle'])}"
            return f"{name} is {figure(row['median'])} ({figure(lower)} to {figure(upper)})"

        more = len(self.table) - _MOST_IN_ANSWER
        parts = [said(*each) for each in self.table.iloc[:_MOST_IN_ANSWER].iterrows()]
        return "; ".join(parts + [f"{more:,} more below"] * (more > 0))

    @property
    def legend(self) -> str:
        interval = (
            f"Each of lower and upper is wrong in about {100 * self.delta:g}% of logs, if the "
            "expert is soft-optimal for a reward of this form. "
        )
        return interval * self.sampled + (
            "mle is the maximum likelihood at the mean dynamics, and se its standard error, "
            "clustered by episode."
        )

    def blocks(self) -> list[Any]:
        """Paragraphs, tables and a list of notes."""
        head = f"Reward: {self.about['reward']}"
        fit = f"Log-likelihood {self.log_likelihood:,.3f} ({self.about['conditions']})"
        blocks: list[Any] = [head, fit, self.cells(self.table)]
        if self.groups is not None:
            blocks.append(self.cells(self.groups.iloc[:_MOST_GROUP_ROWS]))
            if len(self.groups) > _MOST_GROUP_ROWS:
                blocks.append(
                    f"These are {_MOST_GROUP_ROWS} of the {len(self.groups):,} in .groups."
                )
        return [*blocks, self.legend, list(self.notes)]


@dataclass(frozen=True, eq=False, repr=False)
class WhatIf:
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
    over: str
    delta: float

    def plot(self) -> Any:
        """A Matplotlib figure of each outcome before and after, with the change."""
        from bayes_irl.results.estimation_plots import what_if

        return what_if(self)

    def __repr__(self) -> str:
        return blocks_as_text(what_if_blocks(self))

    def _repr_html_(self) -> str:
        return blocks_as_html(what_if_blocks(self))


def what_if_blocks(found: WhatIf) -> list[Any]:
    table, sampled = found.table, found.table["after_lower"].notna().all()

    sides = ("before", "after", "change")
    ends = {"lower": "_lower", "median": "", "upper": "_upper"} if sampled else {"value": ""}
    cells = pd.DataFrame(
        {name: table[[x + end for x in sides]].to_numpy().ravel() for name, end in ends.items()},
        pd.MultiIndex.from_product([table.index.map(str), sides]),
    ).map(_figure)
    legend = (
        "sums over an episode" if found.over == "episode" else "means per decision in the long run"
    )
    wrong = f", and each end of an interval is wrong in about {100 * found.delta:g}% of logs"
    legend = f"These are expected {legend}{wrong if sampled else ', at the maximum likelihood'}."
    return [f"What if {found.change}?", cells, legend, table["note"].unique().tolist()]


def _figure(value: float, digits: int = 3) -> str:
    return "-" if pd.isna(value) else figure(value, digits)


def _as_text(block: Any) -> str:
    if isinstance(block, pd.DataFrame):
        shown = block.rename_axis([None] * block.index.nlevels)
        return shown.to_string(col_space=9)
    if isinstance(block, list):
        return "\n".join(
            fill(x, _WIDTH, initial_indent="- ", subsequent_indent="  ") for x in block
        )
    return fill(block, _WIDTH)


def blocks_as_text(blocks: list[Any]) -> str:
    return "\n\n".join(filter(None, map(_as_text, blocks)))


def _as_html(block: Any) -> str:
    if isinstance(block, pd.DataFrame):
        return block.to_html()
    if isinstance(block, list):
        return f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in block)}</ul>"
    return f"<p>{escape(block)}</p>"


def blocks_as_html(blocks: list[Any]) -> str:
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_as_html, blocks))}</div>'
