"""What `convert` notices of how the text lies."""

import numpy as np
import pytest
from PIL import Image
from support import codes, plain_records, read_json, render, stacked, succeeds, write

import glyphline
from glyphline.core.labels import reordered
from glyphline.images.preprocessing import Preprocessing

TEXTS = codes(16, length=6)
HEBREW = str.maketrans("ABCD", "\u05d0\u05d1\u05d2\u05dd")
ARABIC = str.maketrans("ABCD", "\u0628\u062a\u062c\u0629")


def two_rows(text):
    return stacked(render(text[:3]), render(text[3:]))


def chosen_for(images, labels=TEXTS, **params):
    glyphline.convert(list(zip(images, labels, strict=True)), "out", **params)
    return read_json("out/dataset.json")["preprocessing"]


def test_ordinary_lines_are_left_alone():
    assert Preprocessing(**chosen_for(map(render, TEXTS))) == Preprocessing()
    assert read_json("out/dataset.json")["format_version"] == 2
    squeezed = [render(text).resize((48, 64)) for text in TEXTS]
    assert not chosen_for(squeezed)["two_rows_below"]


@pytest.mark.parametrize("labels", [TEXTS, ["\u4eac" * 6] * 16], ids=["legible", "not"])
def test_two_rows_are_laid_side_by_side_and_single_rows_among_them_are_not(labels, caplog):
    images = [two_rows(text) if n % 3 else render(text) for n, text in enumerate(TEXTS)]
    assert 72 / 64 < chosen_for(images, labels)["two_rows_below"] < 132 / 32
    assert "convert.two_rows=false" in caplog.text
    assert all(3.5 < p.shape[1] / len(p) < 4.5 for _, p in plain_records("out").values())
    assert read_json("out/dataset.json")["format_version"] == 2
    assert not chosen_for(images, labels, two_rows=False)["two_rows_below"]


def test_tall_crops_are_turned(caplog):
    images = [render(t).rotate(0 if n % 4 else -90, expand=True) for n, t in enumerate(TEXTS)]
    assert chosen_for(images)["turns_tall"]
    assert "4 of 16 images" in caplog.text
    assert all(np.array_equal(p[..., 0], render(t)) for t, p in plain_records("out").values())
    assert not chosen_for(
        [render(t[0]).crop((6, 0, 26, 32)) for t in TEXTS], [t[0] for t in TEXTS]
    )["turns_tall"]


@pytest.mark.parametrize("size", [(10, 90), (40, 60), (70, 64), (129, 64), (1, 1), (300, 32)])
def test_laying_an_image_out_twice_changes_nothing(size):
    preprocessing = Preprocessing(turns_tall=True, two_rows_below=2.5)
    once = preprocessing.as_line(two_rows(TEXTS[0]).resize(size))
    assert preprocessing.as_line(once) is once


@pytest.mark.parametrize(
    ("label", "expected"), [("ABCD", True), ("AB 12", True), ("12A345", False), ("DCBA", False)]
)
@pytest.mark.parametrize("script", [HEBREW, ARABIC], ids=["hebrew", "arabic"])
def test_only_labels_in_reading_order_are_right_to_left(label, expected, script):
    labels = [label.translate(script)] * 16
    assert chosen_for(map(render, TEXTS), labels)["right_to_left"] == expected


@pytest.mark.parametrize(
    ("script", "read", "shown"),
    [
        (HEBREW, "AB CD", "DC BA"),
        (HEBREW, "AB 12.5% C", "C 12.5% BA"),
        (HEBREW, "AB 12-34 56", "56 12-34 BA"),
        (ARABIC, "AB 12-34", "34-12 BA"),
        (HEBREW, "A xy z2, B!", "!B ,xy z2 A"),
        (HEBREW, "12 34", "12 34"),
    ],
)
def test_numbers_and_latin_words_keep_their_own_direction(script, read, shown):
    assert reordered(read.translate(script)) == shown.translate(script)
    assert reordered(shown.translate(script)) == read.translate(script)


def test_a_cameras_dark_and_bright_frames_get_one_scale():
    for name, brightest in ("dark", 240), ("bright", 1000):
        values = np.full((32, 64), 200, np.uint16)
        values[0], values[1, 0] = brightest, 65535  # and a hot pixel
        Image.fromarray(values).save(write(f"set/{name}.png", b""))
    for option, grey in ("", 50), ("-S convert.bit_depth=12", 12):
        succeeds(f"convert set --out out {option}")
        assert {pixels[9, 9, 0] for _, pixels in plain_records("out").values()} == {grey}
