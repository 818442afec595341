import random
import re
import shutil
from collections import Counter
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glyphline import GlyphlineError
from glyphline.render import typefaces
from glyphline.render.layout import STYLES
from glyphline.render.renderer import Renderer
from glyphline.render.texts import PRINTABLE, PatternTexts, everyday_text

RENDERER = Renderer()


@settings(deadline=None, max_examples=200)
@given(
    st.text(PRINTABLE + " éЖ", min_size=1, max_size=12) | st.text("0123456789.:- ", min_size=1),
    st.integers(0, 10**6),
    st.sampled_from([4, 16, 32, 64]),
    st.sampled_from([1, 3]),
)
def test_any_text_is_drawn_at_any_height_and_the_same_from_a_seed(text, seed, height, channels):
    text = text.strip() or "0"
    first, again = (RENDERER.draw(text, random.Random(seed), height, channels) for _ in range(2))
    assert (first.height, len(first.getbands())) == (height, channels)
    assert first.tobytes() == again.tobytes()


def test_a_style_is_used_only_for_texts_that_it_can_show():
    assert set(RENDERER.styles_for("012.5")) == set(STYLES)
    assert set(RENDERER.styles_for("12:30")) == set(STYLES) - {"drum"}
    assert set(RENDERER.styles_for("Жук")) == {"printed", "plate", "jumbled"}


def test_both_polarities_and_many_widths_come():
    images = [np.asarray(RENDERER.draw("H1", random.Random(n), 32, 1), float) for n in range(200)]
    assert 60 < sum(((pixels - pixels.mean()) ** 3).mean() > 0 for pixels in images) < 140
    assert len({pixels.shape[1] for pixels in images}) > 30


def test_a_users_font_is_used_for_most_lines():
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/cmtt10.ttf"), "Mine.TTF")
    Path("._Mine.TTF").write_bytes(b"what macOS leaves beside a file")
    fonts, rng = typefaces.Typefaces([Path()]), random.Random(0)
    assert Counter(fonts.pick(rng, "abc").family for _ in range(100))["cmtt10"] > 60


def test_what_is_no_font_is_named():
    with pytest.raises(GlyphlineError, match=r"holds no \.ttf"):
        Renderer([Path()])
    Path("a.ttf").write_text("text")
    with pytest.raises(GlyphlineError, match=r"a\.ttf is not a TrueType"):
        Renderer([Path()])
    with pytest.raises(GlyphlineError, match="no font or folder of fonts at gone"):
        Renderer([Path("gone")])


def test_every_font_in_the_package_is_credited():
    folder = Path(typefaces.__file__).with_name("fonts")
    patterns = re.findall(r"(?m)^  (\S+\.[ot]tf) ", (folder / "LICENSE.txt").read_text())
    assert {file for glob in patterns for file in folder.glob(glob)} == set(folder.glob("*.?tf"))


@pytest.mark.parametrize(
    ("pattern", "lengths"),
    [(r"[A-C]{2}-\d{1,3}", {4, 5, 6}), (r"ON|OFF|\d\.\d", {2, 3}), (r"\d+", set(range(1, 9)))],
)
def test_texts_fit_their_pattern_and_come_in_every_length_alike(pattern, lengths):
    source, rng = PatternTexts(pattern, PRINTABLE), random.Random(0)
    texts = [source.draw(rng) for _ in range(800)]
    assert all(re.fullmatch(pattern, text) for text in texts)
    counts = Counter(map(len, texts))
    assert set(counts) == lengths
    assert min(counts.values()) > 0.6 * len(texts) / len(lengths)


def test_the_bases_texts_use_all_of_its_alphabet_and_no_more():
    rng = random.Random(0)
    assert {s for _ in range(20_000) for s in everyday_text(rng, ["word"])} == set(PRINTABLE)
