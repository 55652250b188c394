"""A result in 80 columns, and in a notebook."""

from __future__ import annotations

from html import escape
from textwrap import fill
from typing import TYPE_CHECKING

import pandas as pd

from bayes_irl._util.wording import figure
from bayes_irl.results.prose import next_step
from bayes_irl.results.record import record_of
from bayes_irl.results.settings import Settings
from bayes_irl.rewards.objectives import Entropy

if TYPE_CHECKING:
    from bayes_irl.results.result import Result

WIDTH = 80
_MOST_ROWS = 40
_MOST_NOTES = 12
_MOST_NAMES = 4
_LEGEND = (
    "C is how far the expert falls short of the best policy for a reward. Quote estimate for it; "
    "verdicts come from lower and upper. CATY is the frequentist best to worst."
)


def headline(result: Result) -> str:
    counts = result.table["verdict"].value_counts()
    kinds = [
        f"{counts[v]:,} {v}" for v in ("compatible", "undecided", "incompatible") if v in counts
    ]
    return f"{', '.join(kinds)} at threshold {result.settings.threshold:g}"


def conditions(settings: Settings) -> str:
    """The settings that a reader needs to make sense of C."""
    objective = settings.objective
    named = f"entropy at {objective.temperature:g}" if isinstance(objective, Entropy) else objective
    parts = {
        f"horizon {settings.horizon}": settings.horizon is not None,
        f"discount {settings.discount:g}": settings.discount != 1 or settings.horizon is None,
        "suboptimality {:g} to {:g}".format(*settings.suboptimality): any(settings.suboptimality),
        "relative scale": settings.scale == "relative",
        f"objective {named}": objective != "return",
        f"uncovered {settings.uncovered}": settings.uncovered != "bound",
        f"delta {settings.delta:g}": True,
    }
    return ", ".join(text for text, shown in parts.items() if shown)


def brief_table(result: Result) -> pd.DataFrame:
    """The main columns, as text."""
    table = result.table
    best, worst = table["caty_best"].map(figure), table["caty_worst"].map(figure)
    columns = {
        "verdict": table["verdict"] + table["trivial"].map({True: "*", False: ""}),
        **{name: table[name].map(figure) for name in ("estimate", "lower", "upper")},
        "CATY": best.where(best == worst, best + " to " + worst),
    }
    return pd.DataFrame(columns).set_axis([str(name) for name in table.index])


def grouped_notes(result: Result) -> list[str]:
    """Each sentence once, after the names of the rewards that it concerns."""
    names, about = [str(name) for name in result.table.index], {}  # type: ignore[var-annotated]
    for name, sentences in zip(names, record_of(result).notes, strict=True):
        for sentence in sentences:
            about.setdefault(sentence, []).append(name)

    def whose(some: list[str]) -> str:
        rest = f" and {len(some) - _MOST_NAMES:,} more" if len(some) > _MOST_NAMES else ""
        return "" if len(some) == len(names) else f"{'; '.join(some[:_MOST_NAMES])}{rest}: "

    ordered = sorted(about.items(), key=lambda item: len(item[1]) < len(names))
    return [whose(some) + sentence for sentence, some in ordered]


def _shown(result: Result) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The rows, the lines under them and the notes, each cut to a readable length."""
    rows, notes, under = brief_table(result), grouped_notes(result), [_LEGEND]
    if len(rows) > _MOST_ROWS:
        under.insert(0, f"These are the {_MOST_ROWS} of {len(rows):,} rewards with the least C.")
        rows = rows.iloc[result.table["estimate"].to_numpy().argsort(kind="stable")[:_MOST_ROWS]]
    if result.table["trivial"].any():
        under.append("* marks a trivial reward.")
    if (result.table["verdict"] == "undecided").any():
        under.append("Undecided means that the logs allow either answer.")
    under += filter(None, [next_step(result)])
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more are in the note column."]
    return rows, under, notes


def columns_of(rows: pd.DataFrame, left: int = 1) -> list[str]:
    """Aligned lines of text cells. The first `left` columns are words, and the rest numbers."""
    widths = [max(len(str(name)), *map(len, rows[name])) for name in rows]
    names = ["reward", *(" ".join(name.split()) for name in rows.index)]
    room = min(max(map(len, names)), max(WIDTH - sum(widths) - 2 * len(widths), 6))
    lines = []
    for name, cells in zip(names, [list(rows), *rows.to_numpy().tolist()], strict=True):
        if len(name) > room:  # a name of its own line is never cut, so two never look alike
            lines.append(fill(name, WIDTH))
        padded = [
            f"{cell:{'<' if at < left else '>'}{width}}"
            for at, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ]
        lines.append("  ".join([f"{name if len(name) <= room else '':<{room}}", *padded]))
    return lines


def as_text(result: Result) -> str:
    rows, under, notes = _shown(result)
    blocks = [
        fill(f"{headline(result)} ({conditions(result.settings)})", WIDTH),
        "\n".join(columns_of(rows)),
        fill(" ".join(under), WIDTH),
        "\n".join(fill(note, WIDTH, initial_indent="- ", subsequent_indent="  ") for note in notes),
    ]
    return "\n\n".join(block for block in blocks if block)


def as_html(result: Result) -> str:
    rows, under, notes = _shown(result)
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(headline(result))}</b> '
        f"({escape(conditions(result.settings))})</p>{rows.to_html()}"
        f"<p>{escape(' '.join(under))}</p><ul>{items}</ul></div>"
    )
