"""The report: one HTML page with no script, which asks the network for nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import figure
from bayes_irl.results import plots, prose
from bayes_irl.results.record import record_of
from bayes_irl.results.rendering import image, render
from bayes_irl.results.text import brief_table, conditions, grouped_notes
from bayes_irl.rewards.objectives import Entropy

if TYPE_CHECKING:
    from bayes_irl.results.result import Result

_MOST_EXPLAINED = 3


class _Section(NamedTuple):
    title: str
    caption: str
    images: list[str]


def report(result: Result, path: str | os.PathLike[str] | None = None) -> str:
    """The page, which is also written to `path` if one is given."""
    about, table = dict(record_of(result).about), result.table
    formulas, versions = about.pop("rewards", {}), about.pop("versions", {})
    rows = brief_table(result).assign(verdict=prose.kinds(table).to_numpy())
    failed = result.checks.query("not passed")
    return render(
        "page.html",
        path,
        answer=prose.answer(result),
        findings=prose.findings(result),
        next_step=prose.next_step(result),
        definition=prose.definition(result.settings),
        conditions=conditions(result.settings),
        failed=failed["check"].unique().tolist(),
        rows=rows.iloc[table["estimate"].to_numpy().argsort(kind="stable")],
        sections=list(_sections(result)),
        warnings=grouped_notes(result),
        assumptions=prose.assumptions(result.settings),
        about=_texts(about),
        settings=_texts(vars(result.settings)),
        pac={key: value for key, value in _texts(result.pac).items() if "accepted" not in key},
        versions=_texts(versions),
        formulas=_texts(formulas),
        everything=table.map(_cell),
    )


def _cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return figure(value) if isinstance(value, float) else str(value)


def _texts(values: Any) -> dict[str, str]:
    def text(value: Any) -> str:
        if isinstance(value, Mapping):
            return "; ".join(f"{key}: {part}" for key, part in _texts(value).items())
        if isinstance(value, list | tuple):
            return ", ".join(map(text, value))
        if isinstance(value, Entropy):
            return f"entropy, temperature {text(value.temperature)}"
        return f"{value:.10g}" if isinstance(value, float) else str(value)

    return {str(key): text(value) for key, value in values.items() if value is not None}


def _sections(result: Result) -> Iterator[_Section]:
    """The plots that this result has the numbers for."""
    yield _Section(
        "How far the expert falls short",
        "The coloured bar runs from lower to upper, and it alone decides the verdict: wholly left "
        "of the threshold is compatible, wholly right of it incompatible. The dot is the "
        "best single figure. The posterior and CATY, a frequentist method, are two more opinions.",
        [image(plots.estimates(result))],
    )
    with suppress(InputError):  # no two parameters vary
        caption = "The lighter a cell, the closer the expert is to optimal for its reward."
        yield _Section("Over the parameters", caption, [image(plots.grid(result))])
    caption = "Read along a row for the verdict that each threshold would give."
    yield _Section("At other thresholds", caption, [image(plots.thresholds(result))])
    groups = record_of(result).tree.children if record_of(result).labels is not None else {}
    if "explanation" in groups and (doubted := _doubted(result)):
        yield _Section(
            "Where the expert loses",
            "The decisions that cost the expert most on the mean model, and the best action "
            f"there, for up to {_MOST_EXPLAINED} of the rewards that fit worst.",
            [image(plots.losses(result, name)) for name in doubted],
        )
    if "coverage" in groups:
        caption = "The logs cannot show where an uncovered pair leads."
        yield _Section("What the logs cover", caption, [image(plots.coverage(result))])
    caption = (
        "These are rules of thumb, and each failure has a warning below. A logged mean outside "
        "the model's range shows a bad fit, as when the state leaves out something that matters."
    )
    yield _Section("Checks", caption, [image(plots.checks(result))])


def _doubted(result: Result) -> list[Any]:
    """The rewards with the highest lower bounds, among those that are not compatible."""
    open_or_out = result.table.query("verdict != 'compatible'")
    return open_or_out["lower"].nlargest(_MOST_EXPLAINED).index.tolist()
