"""Rendered lines for symbols that the renderer's own fonts lack."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from glyphline.images.samples import Record
from glyphline.pipeline.train.replay import rendered_like

COMMON, RARE = "\U00030000", "\U00030001"  # Han characters that hardly any font has


def font_of_squares(file, symbols):
    pen, builder = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((100, 0))
    for corner in (100, 700), (800, 700), (800, 0):
        pen.lineTo(corner)
    pen.closePath()
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()}
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, symbols), "square"))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 100)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Squares", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(file)
    return str(file)


def rendered_texts():
    """For 20 plates, of which one has the rare symbol."""
    labels = [f"{RARE}1234", *[f"{COMMON}1234"] * 19]
    records = [
        Record(str(at), text, np.zeros((32, 96, 1), np.uint8)) for at, text in enumerate(labels)
    ]
    plan = SimpleNamespace(seed=0, synthetic=200, frame_width=4)
    return [line.text for line in rendered_like(records, (), f"1234{COMMON}{RARE}", 0, [96], plan)]


def test_an_installed_font_draws_a_rare_symbol_more_often_than_labels_have_it(
    installed_fonts, tmp_path, caplog
):
    installed_fonts.append(font_of_squares(tmp_path / "squares.ttf", COMMON + RARE))
    firsts = Counter(text[0] for text in rendered_texts())
    assert set(firsts) == {COMMON, RARE}
    assert firsts[RARE] > 0.12 * firsts.total()
    assert "No installed font" not in caplog.text


def test_without_a_font_the_symbol_is_left_out_of_the_label_too(installed_fonts, caplog):
    assert set("".join(rendered_texts())) == set("1234")
    assert "No installed font has 2 of the symbols" in caplog.text
