from pathlib import Path

import numpy as np
import pytest
from support import image_folder, labels_in, plain_records, render, snapshot, succeeds, write_idx

from glyphline.images.samples import Record
from glyphline.pipeline.convert import compose as composing
from glyphline.pipeline.convert.compose import ComposeSettings, compose

COMPOSE = "-S convert.compose.enabled=true " + " ".join(
    f"-S convert.compose.{split}_count=200" for split in ("train", "val", "test")
)
PLAIN = {"rotation": 0, "scale": 0, "strokes": 0, "noise": 0, "variety": 0}


def glyphs_in(key):
    return key.partition(":")[2].split("+")


def blocks(**settings):
    """Captchas of solid blocks, 12 pixels wide for `a` and 16 for `b`."""
    glyphs = []
    for text, width in ("a", 12), ("b", 16):
        pixels = np.zeros((28, 28, 1), np.uint8)
        pixels[4:24, 14 - width // 2 : 14 + width // 2] = 255
        glyphs.append(Record(text, text, pixels))
    settings = ComposeSettings(**{**PLAIN, "train_count": 40, "width": 160, **settings})
    return list(compose(glyphs, "train", 32, settings))


def inked_runs(record):
    """The widths of the stretches of dark columns, and of the gaps between them."""
    edges = np.flatnonzero(
        np.diff((record.pixels[16, :, 0] < 128).astype(int), prepend=0, append=0)
    )
    return np.diff(edges)[::2].tolist(), np.diff(edges)[1::2].tolist()


def test_no_glyph_crosses_splits_and_the_test_set_stays_the_test_set():
    _, train_labels = write_idx("raw", "train", 150)
    _, test_labels = write_idx("raw", "t10k", 30, seed=1)
    succeeds(f"convert raw --out out {COMPOSE}")
    used = {
        split: {glyph for key in labels_in("out", split) for glyph in glyphs_in(key)}
        for split in ("train", "val", "test")
    }
    assert used["test"] == {f"t10k/{index:08}" for index in range(30)}
    assert all(glyph.startswith("train/") for glyph in used["train"] | used["val"])
    assert used["val"]
    assert not used["train"] & used["val"]

    digits = {"train": train_labels, "t10k": test_labels}
    stored = plain_records("out")
    assert len(stored) == 600
    for key, (text, pixels) in stored.items():
        places = (glyph.split("/") for glyph in glyphs_in(key))
        assert text == "".join(str(digits[part][int(index)]) for part, index in places)
        assert pixels.shape == (32, 128, 1)
    assert {len(text) for text, _ in stored.values()} == {3, 4, 5, 6}


def test_glyphs_appear_in_the_labels_order_at_the_chosen_gap():
    for record in blocks(min_gap=5, max_gap=5):
        widths, gaps = inked_runs(record)
        assert "".join({12: "a", 16: "b"}[width] for width in widths) == record.text
        assert set(gaps) == {5}


def test_glyphs_touch_at_a_gap_of_zero():
    assert all(inked_runs(record)[1] == [] for record in blocks(min_gap=0, max_gap=0))


def test_a_line_too_long_for_the_width_is_squeezed_and_not_cut():
    for record in blocks(min_gap=8, max_gap=8, min_length=6, width=80):
        assert len(inked_runs(record)[0]) == 6


@pytest.mark.parametrize(
    "change",
    [{"rotation": 20}, {"scale": 0.3}, {"strokes": 1}, {"noise": 0.1}, {"variety": 1}, {"seed": 1}],
    ids=str,
)
def test_each_setting_changes_the_pictures(change):
    pairs = zip(blocks(), blocks(**change), strict=True)
    assert not any(np.array_equal(plain.pixels, changed.pixels) for plain, changed in pairs)


@pytest.mark.slow
def test_the_bytes_do_not_depend_on_the_core_count(monkeypatch):
    write_idx("raw", "train", 60)
    line = f"convert raw {COMPOSE} -S convert.compose.train_count=600"
    succeeds(f"{line} --out parallel")
    monkeypatch.setattr(composing.joblib, "cpu_count", lambda: 1)
    succeeds(f"{line} --out serial")
    assert snapshot("parallel") == snapshot("serial")


def test_a_folder_of_dark_glyphs_on_paper_composes_too():
    Path("glyphs").mkdir()
    for number in range(60):
        render("xy"[number % 2], number).save(f"glyphs/{'xy'[number % 2]}_{number}.png")
    succeeds(f"convert glyphs --out out {COMPOSE}")
    for text, pixels in plain_records("out").values():
        assert set(text) <= {"x", "y"}
        assert 0.01 < (pixels < 128).mean() < 0.3


def test_whole_strings_skip_composing_and_say_so():
    image_folder("images", ["ab12.png", "7.png"])
    assert "Skipping convert.compose" in succeeds(f"convert images --out out {COMPOSE}").stderr
    assert labels_in("out") == {"ab12.png": "ab12", "7.png": "7"}
