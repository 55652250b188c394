"""What the reports share: templates that escape all text, and plots that travel in the page."""

import base64
import io
import os
import warnings
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from bayes_irl._util.files import replacing

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bayes_irl", "results"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, path: str | os.PathLike[str] | None, **values: Any) -> str:
    """The page, which is also written to `path` if one is given."""
    page = _TEMPLATES.get_template(template).render(**values)
    if path is not None:
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8", errors="replace")
    return page


def image(made: Figure) -> str:
    """An SVG whose text the browser sets, so it has the letters that Matplotlib's font lacks."""
    drawn = io.BytesIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "bayes_irl"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        made.savefig(drawn, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
