import io
import warnings

import matplotlib.font_manager as fonts
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from bayes_irl._util.wording import width
from bayes_irl.results import drawing


def install_font(path, letter, monkeypatch):
    """A font of one letter, under the name of one that a system might have."""
    names, font = [".notdef", "letter"], FontBuilder(1000, isTTF=True)
    font.setupGlyphOrder(names)
    font.setupCharacterMap({ord(letter): "letter"})
    font.setupGlyf({name: TTGlyphPen(None).glyph() for name in names})
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "IPAexGothic", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    monkeypatch.setattr(fonts.fontManager, "ttflist", list(fonts.fontManager.ttflist))
    fonts.fontManager.addfont(path)


def test_a_plot_takes_east_asian_letters_from_an_installed_font(tmp_path, monkeypatch):
    install_font(tmp_path / "one.ttf", "零", monkeypatch)
    made, axes = drawing.new_axes(2)
    drawing.name_rows(axes, ["零 θ"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        made.savefig(io.BytesIO(), format="png")
    assert [str(warning.message) for warning in caught if "Glyph" in str(warning.message)] == []


def test_wide_letters_count_double_when_a_label_is_cut():
    assert drawing.short("a" * 44) == "a" * 44
    cut = drawing.short("始" + "中" * 30 + "終")
    assert (cut[0], cut[-1]) == ("始", "終")
    assert 40 <= width(cut) <= 44
