"""What the plots have in common: figures that pyplot never sees, colours, rows and scales."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bayes_irl._util.wording import figure, width

if TYPE_CHECKING:
    from bayes_irl.results.result import Result

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLUE, INK, GREY = PALETTE[0], "#222222", "#b4b4b4"
COLOURS = {"compatible": BLUE, "undecided": PALETTE[4], "incompatible": PALETTE[1], "trivial": GREY}
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # for all text that users wrote
MOST_NAMED = 40
_LONGEST = 44
_LINEAR_SPAN = 8  # in thresholds; a wider axis turns logarithmic
# Fonts for Chinese, Japanese and Korean that come with Linux, macOS and Windows.
_EAST_ASIAN_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Source Han Sans", "WenQuanYi Zen Hei"),
    *("WenQuanYi Micro Hei", "Droid Sans Fallback", "IPAexGothic", "IPAGothic", "NanumGothic"),
    *("Hiragino Sans", "Hiragino Sans GB", "Apple SD Gothic Neo", "Arial Unicode MS"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)


class _Figure(Figure):
    def add_subplot(self, *place: Any, **options: Any) -> Any:
        axes = super().add_subplot(*place, **options)
        axes.spines[["top", "right"]].set_visible(False)
        return axes

    def draw(self, renderer: Any) -> None:
        """Matplotlib's own font has no East Asian letters, so those fall back on the system's."""
        installed = set(fontManager.get_font_names())
        fonts = [name for name in _EAST_ASIAN_FONTS if name in installed]
        for text in self.findobj(Text):
            if width(text.get_text()) > len(text.get_text()):
                text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *fonts])))
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        """A notebook would show a figure by itself only after pyplot has been used."""
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def new_figure(height: float) -> Figure:
    return _Figure(figsize=(8, height), layout="constrained")


def new_axes(height: float) -> tuple[Figure, Axes]:
    made = new_figure(height)
    return made, made.add_subplot()


def new_panels(
    count: int, columns: int, height: float, margin: float = 0.5
) -> tuple[Figure, list[Axes]]:
    """`count` panels of this height, in rows of at most `columns`."""
    columns = min(columns, count)
    rows = -(-count // columns)
    made = new_figure(margin + height * rows)
    panels = [made.add_subplot(rows, columns, 1 + at) for at in range(count)]
    for axes in panels:
        axes.tick_params(labelsize="small")
    return made, panels


def legend(made: Figure, handles: list[Any], columns: int = 4) -> None:
    style: dict[str, Any] = {"ncols": columns, "frameon": False, "fontsize": "small"}
    for text in made.legend(handles=handles, loc="outside lower center", **style).get_texts():
        text.set(**PLAIN)


def short(label: Any) -> str:
    """One printable line, cut in the middle, since names often differ only at one end."""
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    half = _LONGEST // 2 * len(text) // max(width(text), 1)
    return text if width(text) <= _LONGEST else f"{text[: half - 1]}…{text[-half:]}"


def name_rows(axes: Axes, names: Iterable[Any]) -> None:
    """One name for each row, from the top down."""
    labels = [short(name) for name in names]
    axes.set_yticks(range(len(labels)), labels, **PLAIN)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def name_cells(axes: Axes, side: str, labels: Any, most: int = 12) -> None:
    """Evenly spaced labels along one side of an image."""
    at = range(0, len(labels), -(-len(labels) // most))
    names = [short(labels[i]) for i in at]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    crowded = side == "x" and len(names) * max(map(width, names)) > 60
    getattr(axes, f"set_{side}ticks")(at, names, **PLAIN, **(slant if crowded else {}))


def name_of_c(result: Result) -> str:
    relative = result.settings.scale == "relative"
    return "noncompatibility C" + (" (1 is random play)" if relative else "")


def scale_for_c(axes: Axes, values: Float[np.ndarray, "..."], threshold: float) -> float:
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


def label_x(axes: Axes, text: str) -> None:
    bent = axes.get_xscale() != "linear"
    axes.set_xlabel(text + (", on a log scale beyond the threshold" if bent else ""))
