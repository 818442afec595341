"""Finding a known text with the built-in base and locator."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from streets import Plate, is_on, street

from glyphline.images.boxes import holds, rectangle, sides
from glyphline.images.pyramid import Pyramid
from glyphline.model.base import Base, BaseReader, base_locator
from glyphline.reading.spotting import LineReader, Spotter

PLATE = Plate("40213", degrees=7)


@pytest.fixture(scope="module")
def spotter():
    base = BaseReader(Base.load())
    return Spotter(base_locator(), LineReader(base.alphabet, base.scores))


def with_lines(*lines):
    """A street with a white sign. Each line is its text, its centre and its size."""
    pen = ImageDraw.Draw(image := street())
    pen.rectangle((110, 95, 370, 225), "white")
    for text, centre, size in lines:
        pen.text(centre, text, "black", ImageFont.load_default(size), "mm")
    return Pyramid(image)


@pytest.mark.parametrize("degrees", [0, 35, 90, 180, -90])
def test_a_text_is_found_at_any_angle_and_the_right_way_up(spotter, degrees):
    plate = PLATE._replace(degrees=degrees)
    assert is_on(spotter.search(Pyramid(street(plate)), plate.text, False).corners, plate)


def test_the_label_decides_among_texts_and_a_wrong_one_is_not_found(spotter):
    other = Plate("77561", (100, 70))
    image = Pyramid(street(PLATE, other))
    for plate in PLATE, other:
        assert is_on(spotter.search(image, plate.text, False).corners, plate)
    assert [spotter.search(image, text, True) for text in ("98765", "4", "?!", "აბგ")] == [None] * 4


def test_a_text_that_is_shown_twice_gets_a_place_that_is_not_taken(spotter):
    image = Pyramid(street(PLATE, twin := PLATE._replace(centre=(100, 70))))
    assert is_on(spotter.search(image, PLATE.text, False, [PLATE.corners]).corners, twin)


def test_small_text_is_found_in_a_large_photograph(spotter):
    image = Image.new("RGB", (3000, 2000), "grey")
    image.paste(street(PLATE), (1700, 900))
    assert is_on(spotter.search(Pyramid(image), PLATE.text, False).corners - (1700, 900), PLATE)


def test_a_line_of_its_own_beats_the_same_characters_within_a_serial_number(spotter):
    image = with_lines(("9940213887", (240, 120), 40), ("40213", (240, 195), 26))
    assert spotter.search(image, "40213", False).corners[:, 1].min() > 170


@pytest.mark.parametrize(
    ("shown", "typed"),
    [("ab-12.5", "AB125"), ("00125", "125"), ("#K1234", "京K1234"), ("AB 1234", "AB 1234")],
    ids=["case and punctuation", "leading zeros", "an unknown first character", "a space"],
)
def test_the_box_holds_the_whole_text_however_that_was_typed(spotter, shown, typed):
    corners = spotter.search(with_lines((shown, (240, 160), 40)), typed, False).corners
    half = ImageFont.load_default(40).getlength(shown) / 2
    np.testing.assert_allclose(corners[:, 0], 240 + half * np.array([-1, 1, 1, -1]), atol=14)


def test_only_the_labelled_part_of_a_line_is_boxed(spotter):
    image = with_lines(("No.", (150, 160), 36), ("58214", (240, 160), 36), ("kg", (325, 160), 36))
    corners = spotter.search(image, "58214", False).corners
    assert holds(corners, np.array([[195, 160], [285, 160], [160, 160], [320, 160]])).tolist() == [
        *(True, True, False, False)
    ]


@pytest.mark.parametrize("rows", [("KA05", "MH4821"), ("AB12", "3456"), ("BXT59", "72")])
def test_two_rows_get_one_box(spotter, rows):
    image = with_lines((rows[0], (240, 140), 40), (rows[1], (240, 180), 40))
    spot = spotter.search(image, "".join(rows), True)
    half = max(map(ImageFont.load_default(40).getlength, rows)) / 2
    np.testing.assert_allclose(spot.corners, rectangle(240 - half, 120, 240 + half, 200), atol=15)


def test_a_box_round_a_whole_plate_is_tightened_to_its_line(spotter):
    lines = ("Open Road", (240, 110), 18), ("7KPX214", (240, 160), 48), ("2026", (240, 210), 18)
    spot = spotter.tightened(with_lines(*lines), "7KPX214", rectangle(110, 95, 370, 225), False)
    assert sides(spot.corners)[1] < 60
    np.testing.assert_allclose(spot.corners.mean(0), (240, 160), atol=8)
