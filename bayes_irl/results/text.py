"""A screen in words and blocks: what it prints, and its report."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayes_irl._util.checks import failed_names, failures
from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import figure
from bayes_irl.results.record import Settings, record_of
from bayes_irl.results.rendering import (
    Block,
    Finding,
    Folded,
    Notes,
    Pairs,
    Plot,
    Tabular,
    Text,
    as_page,
    caution,
    section,
)
from bayes_irl.results.verdicts import kinds
from bayes_irl.rewards.problem import Entropy

if TYPE_CHECKING:
    from bayes_irl.results.result import Result

_MOST_ROWS = 40
_MOST_NOTES = 12
_MOST_IN_NOTE = 4
_MOST_IN_FINDING = 8
_MOST_EXPLAINED = 3
_ROWS_IN_VIEW = 12  # of a report's table
_LEGEND = (
    "C is how far the expert falls short of the best policy for a reward. Quote estimate for it; "
    "verdicts come from lower and upper. CATY is the frequentist best to worst."
)
_UNCOVERED = {
    "bound": "An action that the logs never show in a state may lead to any outcome that the "
    "model allows.",
    "prior": "Where the logs never show an action in a state, the model's guess is trusted.",
    "forbid": "The expert is compared only with policies that keep to logged actions.",
}


def answer(result: Result) -> str:
    counts, total = kinds(result.table).value_counts(), len(result.table)
    verbs = {
        "compatible": ("fits the expert's decisions", "fit the expert's decisions"),
        "incompatible": ("is ruled out", "are ruled out"),
        "undecided": ("is undecided", "are undecided"),
        "trivial": ("cannot be tested", "cannot be tested"),
    }
    if total == 1:
        return f"The reward {verbs[counts.index[0]][0]}."
    if len(counts) == 1:
        return f"{'Both' if total == 2 else f'All {total:,}'} rewards {verbs[counts.index[0]][1]}."
    parts = [f"{n:,} {forms[int(n > 1)]}" for k, forms in verbs.items() if (n := counts.get(k))]
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"Of {total:,} rewards, {listed}."


def findings(result: Result) -> list[Finding]:
    settings = result.settings
    limit = f"{settings.threshold:,.10g}"
    limit += " on the relative scale" if settings.scale == "relative" else ""
    limit += " of the best return" if settings.objective == "ratio" else ""
    target = "its allowed shortfall" if any(settings.suboptimality) else "the best policy"
    meanings = {
        "compatible": f"The expert comes within {limit} of {target}. It could have been "
        "optimising such a reward, which does not prove that it was.",
        "incompatible": f"The expert misses {target} by more than {limit}.",
        "undecided": "The logs allow either answer. This is no evidence for the reward, and "
        "none against it.",
        "trivial": "All policies tie, so the verdict says nothing about the expert.",
    }
    table, found = result.table.sort_values("estimate", kind="stable"), []
    for kind, meaning in meanings.items():
        if names := [str(name) for name in table.index[kinds(table) == kind]]:
            found.append(
                Finding(kind, names[:_MOST_IN_FINDING], len(names[_MOST_IN_FINDING:]), meaning)
            )
    return found


def _next_step(result: Result) -> str:
    """A pointer to `rank`, where it applies and the threshold has left most rewards standing."""
    left = kinds(result.table).isin(["compatible", "undecided"]).sum()
    if left < 2 or 2 * left <= len(result.table) or "coverage" not in record_of(result).tree:
        return ""
    return "To choose among the rewards that are left, use birl.rank, which needs no threshold."


def definition(settings: Settings) -> str:
    """What C is, under these settings."""
    shortfall = "the return of the best policy for a reward, less the expert's return"
    if isinstance(settings.objective, Entropy):
        shortfall += f", each with {settings.objective.temperature:g} times its entropy added"
    elif settings.objective == "ratio":
        shortfall = "the share of the best policy's return that the expert misses"
    text = f"The shortfall is {shortfall}."
    if settings.scale == "relative":
        text += " It is scaled so that 0 is optimal and 1 is no better than random play."
    if any(settings.suboptimality):
        allowed = "{:g} to {:g}".format(*settings.suboptimality)
        return f"{text} C is its distance from the allowed range, {allowed}."
    return text.replace("The shortfall", "The shortfall, C,", 1)


def assumptions(settings: Settings) -> list[str]:
    ahead = "until the process ends" if settings.discount == 1 else "without a time limit"
    if settings.horizon is not None:
        ahead = "for 1 decision" if settings.horizon == 1 else f"for {settings.horizon:,} decisions"
    weighed = "no discount" if settings.discount == 1 else f"a discount of {settings.discount:.10g}"
    return [
        "The logged state holds all that the expert acted on and all that decides what happens "
        "next. If the expert saw more than the log shows, a verdict can be wrong.",
        "Episodes are independent, or their clusters are, and the dynamics are the same in all. If "
        "they come from different policies, C is their average.",
        f"The expert plans {ahead}, with {weighed}.",
        "Nothing is earned after an ending. An episode that was only cut off goes on unseen.",
        _UNCOVERED[settings.uncovered],
        f"Each end of an interval is meant to be wrong in about {100 * settings.delta:g}% of logs, "
        "for each reward by itself. That rate comes from simulation and is no theorem. The "
        "certified bounds are proved, for all rewards at once, and are wider.",
    ]


def headline(result: Result) -> str:
    counts, settings = result.table["verdict"].value_counts(), result.settings
    parts = [
        f"{counts[v]:,} {v}" for v in ("compatible", "undecided", "incompatible") if v in counts
    ]
    return f"{', '.join(parts)} at threshold {settings.threshold:g} ({_conditions(settings)})"


def _objective(settings: Settings) -> str:
    objective = settings.objective
    return f"entropy at {objective.temperature:g}" if isinstance(objective, Entropy) else objective


def _conditions(settings: Settings) -> str:
    """The settings that a reader needs to make sense of C."""
    parts = {
        f"horizon {settings.horizon}": settings.horizon is not None,
        f"discount {settings.discount:g}": settings.discount != 1 or settings.horizon is None,
        "suboptimality {:g} to {:g}".format(*settings.suboptimality): any(settings.suboptimality),
        "relative scale": settings.scale == "relative",
        f"objective {_objective(settings)}": settings.objective != "return",
        f"uncovered {settings.uncovered}": settings.uncovered != "bound",
        f"delta {settings.delta:g}": True,
    }
    return ", ".join(text for text, shown in parts.items() if shown)


def brief_table(result: Result) -> pd.DataFrame:
    """The main columns."""
    table = result.table
    best, worst = table["caty_best"].map(figure), table["caty_worst"].map(figure)
    brief = table[["verdict", "estimate", "lower", "upper"]].assign(
        verdict=table["verdict"].mask(table["trivial"], table["verdict"] + "*"),
        CATY=best.where(best == worst, best + " to " + worst),
    )
    return brief.set_axis(pd.Index([str(name) for name in table.index], name="reward"))


def _grouped_notes(result: Result) -> dict[str, str]:
    """Each sentence once, and how it reads after the names of the rewards that it concerns."""
    names = [str(name) for name in result.table.index]
    about: dict[str, list[str]] = {}
    for name, sentences in zip(names, record_of(result).notes, strict=True):
        for sentence in sentences:
            about.setdefault(sentence, []).append(name)

    def whose(some: list[str]) -> str:
        rest = f" and {len(some) - _MOST_IN_NOTE:,} more" if len(some) > _MOST_IN_NOTE else ""
        return "" if len(some) == len(names) else f"{'; '.join(some[:_MOST_IN_NOTE])}{rest}: "

    ordered = sorted(about.items(), key=lambda item: len(item[1]) < len(names))
    return {sentence: whose(some) + sentence for sentence, some in ordered}


def _few_notes(result: Result) -> list[str]:
    """The first notes, and beyond them the first of each check that failed."""
    notes = _grouped_notes(result)
    kept = {
        *list(notes)[:_MOST_NOTES],
        *failures(result.checks).groupby("check")["message"].first(),
    }
    shown = [note for sentence, note in notes.items() if sentence in kept]
    if len(shown) < len(notes):
        shown.append(f"{len(notes) - len(shown):,} more are in the note column.")
    return shown


def blocks(result: Result) -> list[Block]:
    """What is printed, cut to a readable length."""
    rows, under = brief_table(result), [_LEGEND]
    if len(rows) > _MOST_ROWS:
        under.insert(0, f"These are the {_MOST_ROWS} of {len(rows):,} rewards with the least C.")
        rows = rows.sort_values("estimate", kind="stable").head(_MOST_ROWS)
    if result.table["trivial"].any():
        under.append("* marks a trivial reward.")
    if (result.table["verdict"] == "undecided").any():
        under.append("Undecided means that the logs allow either answer.")
    legend = " ".join([*under, _next_step(result)])
    failed = failed_names(result.checks)
    return [headline(result), Tabular(rows), legend, failed, Notes(_few_notes(result))]


def report(result: Result, path: str | os.PathLike[str] | None = None) -> str:
    question = "Which rewards could this expert have been optimising?"
    return as_page(question, answer(result), _report(result), path)


def _report(result: Result) -> Iterator[Block]:
    about, settings = dict(record_of(result).about), result.settings
    formulas, versions = about.pop("rewards", {}), about.pop("versions", {})
    yield from findings(result)
    yield _next_step(result)
    yield caution(result.checks)
    source = f"From {about['expert']}. " if "expert" in about else ""
    yield Text(f"{source}Conditions: {_conditions(settings)}.", "aside")

    rows = brief_table(result).assign(verdict=kinds(result.table).to_numpy())
    legend = f"{definition(settings)} Lower and upper are the ends of an interval for C."
    if len(rows) > _ROWS_IN_VIEW:
        legend += f" The table scrolls through all {len(rows):,} rewards, least C first."
    yield from section("The numbers", legend, Tabular(rows.sort_values("estimate", kind="stable")))
    for title, caption, *figures in _plots(result):
        yield from section(title, caption, *(Plot(made, title) for made in figures))
    yield from section("Warnings", Notes([*_grouped_notes(result).values()] or ["There are none."]))
    yield from section("Assumptions", Notes(assumptions(settings)))

    options = vars(settings) | {"objective": _objective(settings)}
    yield from section("Data and settings", Pairs(about), Pairs(options))
    if formulas:
        yield Folded("The rewards' formulas", [Pairs(formulas)], len(formulas) <= _ROWS_IN_VIEW)
    seeds = result.checks.query("check == 'monte carlo'").set_index("reward")
    error = "The end that is nearest to deciding, and the range in which other seeds would put it."
    yield Folded("Monte Carlo error", [error, Tabular(seeds[["value", "low", "high"]])])
    yield Folded("Every column of the table", [Tabular(result.table)])
    thresholds = (
        "If CATY errs by at most epsilon, the strict threshold accepts no incompatible reward, and "
        "the lenient one rejects no compatible one."
    )
    pac = {key: value for key, value in result.pac.items() if "accepted" not in key}
    yield Folded("PAC thresholds for CATY's estimates", [thresholds, Pairs(pac)])
    yield Text(f"Screened with {', '.join(map(' '.join, versions.items()))}.", "aside")


def _plots(result: Result) -> Iterator[tuple[Any, ...]]:
    """A title, a caption and figures, for each plot that this result has the numbers for."""
    from bayes_irl.results import plots  # Matplotlib is slow to import

    yield (
        "How far the expert falls short",
        "The coloured bar runs from lower to upper, and it alone decides the verdict: wholly left "
        "of the threshold is compatible, wholly right of it incompatible. The dot is the "
        "best single figure, and the grey shape the whole distribution. CATY, a frequentist "
        "method, is a second opinion.",
        plots.estimates(result),
    )
    with suppress(InputError):  # no two parameters vary
        caption = "The lighter a cell, the closer the expert is to optimal for its reward."
        yield "Over the parameters", caption, plots.grid(result)
    caption = "Read along a row for the verdict that each threshold would give."
    yield "At other thresholds", caption, plots.thresholds(result)
    groups = record_of(result).tree.children
    if "explanation" in groups and (doubted := _doubted(result)):
        yield (
            "Where the expert loses",
            "The decisions that cost the expert most on the mean model, and the best action "
            f"there, for up to {_MOST_EXPLAINED} of the rewards that fit worst.",
            *(plots.losses(result, name) for name in doubted),
        )
    if "coverage" in groups:
        caption = "The logs cannot show where an uncovered pair leads."
        yield "What the logs cover", caption, plots.coverage(result)
    caption = (
        "These are rules of thumb, and each failure has a warning below. A logged mean outside "
        "the model's range shows a bad fit, as when the state leaves out something that matters."
    )
    yield "Checks", caption, plots.checks(result)


def _doubted(result: Result) -> list[Any]:
    """The rewards with the highest lower bounds, among those that are not compatible."""
    open_or_out = result.table.query("verdict != 'compatible'")
    return open_or_out["lower"].nlargest(_MOST_EXPLAINED).index.tolist()
