"""What the plots have in common: figures that pyplot never sees, colours, legends and labels."""

import io
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

from bayes_irl._util.wording import width

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLUE, INK, GREY = PALETTE[0], "#222222", "#b4b4b4"
COLOURS = {"compatible": BLUE, "undecided": PALETTE[4], "incompatible": PALETTE[1], "trivial": GREY}
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # for all text that users wrote
_LONGEST = 44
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


def legend(made: Figure, *first: Any, columns: int = 4) -> None:
    """The `first` handles, and then all that was drawn with a label, each label once."""
    drawn = [handle for axes in made.axes for handle in axes.get_legend_handles_labels()[0]]
    handles = {handle.get_label(): handle for handle in (*first, *drawn)}
    style: dict[str, Any] = {"ncols": columns, "frameon": False, "fontsize": "small"}
    box = made.legend(handles=list(handles.values()), loc="outside lower center", **style)
    for text in box.get_texts():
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
