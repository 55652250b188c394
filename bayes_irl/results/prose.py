"""The report's sentences: the answer, and what it assumes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from bayes_irl.results.record import record_of
from bayes_irl.results.settings import Settings
from bayes_irl.rewards.objectives import Entropy

if TYPE_CHECKING:
    from bayes_irl.results.result import Result

_MOST_NAMES = 8
_UNCOVERED = {
    "bound": "An action that the logs never show in a state may lead to any outcome that the "
    "model allows.",
    "prior": "Where the logs never show an action in a state, the model's guess is trusted.",
    "forbid": "The expert is compared only with policies that keep to logged actions.",
}


class Finding(NamedTuple):
    """The rewards of one kind, least C first, and how many `more` are not named."""

    kind: str
    names: list[str]
    more: int
    meaning: str


def kinds(table: pd.DataFrame) -> pd.Series:
    """Verdicts, with trivial rewards set apart: theirs is no finding."""
    return table["verdict"].mask(table["trivial"], "trivial")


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
            found.append(Finding(kind, names[:_MOST_NAMES], len(names[_MOST_NAMES:]), meaning))
    return found


def next_step(result: Result) -> str:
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
        ahead = f"for {settings.horizon:,} decision{'s' * (settings.horizon > 1)}"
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
