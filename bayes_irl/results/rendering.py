"""From blocks of plain data to 80 columns of text, a notebook's HTML, or a report.

A result lists its blocks, and knows nothing of how they look. A plain string is a paragraph. The
template escapes all text. A report has no script, and asks the network for nothing.
"""

import base64
import io
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any, Literal

import jinja2
import numpy as np
import pandas as pd

from bayes_irl._util.checks import failed_names
from bayes_irl._util.files import FileKind, refuse_other_kinds, replacing
from bayes_irl._util.wording import WIDTH, figure, width

REPORT = FileKind("a report", rb"\s*<!DOCTYPE html>.*default-src 'none'")
_LEAST_ROOM = 6  # for a row's name
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bayes_irl", "results"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass
class Text:
    words: str
    style: Literal["title", "heading", "aside", "caution"]


@dataclass
class Tabular:
    """A frame, with its numbers to `digits` significant digits."""

    frame: pd.DataFrame
    digits: int = 3

    @property
    def levels(self) -> int:
        return self.frame.index.nlevels

    @property
    def head(self) -> list[str]:
        names = [*self.frame.index.names, *self.frame.columns]
        return ["" if name is None else str(name) for name in names]

    @property
    def left(self) -> list[bool]:
        """Which columns hold labels or words."""
        return [at < self.levels or x in ("verdict", "note") for at, x in enumerate(self.head)]

    @property
    def rows(self) -> list[list[str]]:
        """Each row's labels, then its cells."""
        index = self.frame.index
        labels = index.tolist() if isinstance(index, pd.MultiIndex) else zip(index.tolist())
        values = self.frame.itertuples(index=False, name=None)
        return [
            [*map(str, own), *(_cell(value, self.digits) for value in row)]
            for own, row in zip(labels, values, strict=True)
        ]


@dataclass
class Notes:
    sentences: Sequence[str]


@dataclass
class Pairs:
    """Names and values, in a report alone, as are the blocks below."""

    values: Mapping[Any, Any]

    @property
    def texts(self) -> dict[str, str]:
        return {str(key): _words(value) for key, value in self.values.items() if value is not None}


@dataclass
class Finding:
    """The rewards that got one verdict, how many `more` are not named, and what it means."""

    kind: str
    names: list[str]
    more: int
    meaning: str


@dataclass
class Plot:
    figure: Any
    title: str

    @property
    def image(self) -> str:
        """An SVG whose text the browser sets, so it has letters that Matplotlib's font lacks."""
        import matplotlib  # is slow to import

        drawn = io.BytesIO()
        style: Any = {"svg.fonttype": "none", "svg.hashsalt": "bayes_irl"}
        with matplotlib.rc_context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            self.figure.savefig(drawn, format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"


@dataclass
class Folded:
    """Blocks that show once the reader opens them."""

    title: str
    blocks: Sequence["Block"]
    opened: bool = False


Block = str | Text | Tabular | Notes | Pairs | Finding | Plot | Folded


class Shown:
    """A result that prints, and shows in a notebook, as its `_blocks`."""

    def _blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        module: Any = _TEMPLATES.get_template("page.html").make_module({"blocks": [], "title": ""})
        return f'<div class="tex2jax_ignore mathjax_ignore">{module.show(self._blocks())}</div>'


def section(title: str, *blocks: Block) -> list[Block]:
    return [Text(title, "heading"), *blocks]


def caution(checks: pd.DataFrame) -> Block:
    """What a report says under its answer if any of these checks failed."""
    failed = failed_names(checks)
    advice = "Read the warnings below before you rely on this answer."
    return Text(f"{failed} {advice}", "caution") if failed else ""


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value) is True:
        return "-"
    return figure(value, digits) if isinstance(value, float) else str(value)


def _words(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {text}" for key, text in Pairs(value).texts.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_words, value))
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block_text, blocks)))


def _block_text(block: Block) -> str:
    if isinstance(block, Tabular):
        return "\n".join(_table_lines(block))
    if isinstance(block, Notes):
        indents: Any = {"initial_indent": "- ", "subsequent_indent": "  "}
        return "\n".join(fill(note, WIDTH, **indents) for note in block.sentences)
    assert isinstance(block, str | Text), "the other blocks are for reports"
    return fill(block if isinstance(block, str) else block.words, WIDTH)


def _table_lines(table: Tabular) -> list[str]:
    """A first label that is too long gets a line of its own. If cut, two might look alike."""
    rows = [[" ".join(text.split()) for text in row] for row in (table.head, *table.rows)]
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    room = WIDTH - sum(widths[1:]) - 2 * len(widths[1:])
    if room >= _LEAST_ROOM:
        widths[0] = min(widths[0], room)
    lines, above = [], None
    for row in rows:
        repeated = _shared_labels(above, row, table.levels - 1)
        cells, above = [""] * repeated + row[repeated:], row
        if width(cells[0]) > widths[0]:
            lines.append(fill(cells[0], WIDTH))
            cells[0] = ""
        lines.append("  ".join(map(_padded, cells, widths, table.left)).rstrip())
    return lines


def _shared_labels(above: list[str] | None, row: list[str], most: int) -> int:
    shared = 0
    while above and shared < most and above[shared] == row[shared]:
        shared += 1
    return shared


def _padded(text: str, columns: int, left: bool) -> str:
    space = " " * (columns - width(text))
    return text + space if left else space + text


def as_page(
    question: str, answer: str, blocks: Iterable[Block], path: str | os.PathLike[str] | None
) -> str:
    """The report, which is also written to `path` if one is given."""
    if path is not None:
        refuse_other_kinds(path, REPORT)
    blocks = [Text(question, "aside"), Text(answer, "title"), *blocks]
    page = _TEMPLATES.get_template("page.html").render(title=answer, blocks=blocks)
    if path is not None:
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8", errors="replace")
    return page
