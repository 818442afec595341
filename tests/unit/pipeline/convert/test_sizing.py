"""What `convert` chooses from the data."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import read_json, render, succeeds

pytestmark = pytest.mark.usefixtures("empty_store")


def converted(paint, text="1234", options=""):
    """The height and channels that `convert` gives images made by `paint(grey pixels, number)`."""
    Path("images").mkdir(exist_ok=True)
    for number in range(200):
        paint(render(f"{number:04}", number), number).save(f"images/{text}_{number:03}.png")
    result = succeeds(f"convert images --out records -S convert.name_pattern=(.+)_ {options}")
    manifest = read_json("records/dataset.json")
    return manifest["height"], manifest["channels"], result.stderr


def tinted(image, ink, paper):
    shade = np.asarray(image)[..., None] / 255
    return Image.fromarray((shade * paper + (1 - shade) * np.array(ink)).astype(np.uint8))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "text", "height"),
    [
        ((60, 20), "1234", 20),
        ((240, 60), "1234", 32),
        ((128, 64), "1234", 48),
        ((80, 40), "1234", 40),
        ((640, 64), "12345678901234567890", 32),
        ((240, 60), "山水日月", 48),
    ],
    ids=["low", "roomy", "crowded", "never enlarged", "a long line", "fine strokes"],
)
def test_the_height_follows_the_detail(size, text, height):
    chosen, _, said = converted(lambda image, _: image.resize(size), text)
    assert chosen == height
    assert f"Chose convert.height={height}: " in said


def test_small_text_in_wide_margins_gets_more_height():
    height, _, said = converted(lambda image, _: ImageOps.expand(image, (200, 30), 240))
    assert height == 48
    assert "pixels high" in said


@pytest.mark.parametrize(
    ("ink", "paper", "channels"),
    [((0, 0, 200), (255, 255, 255), 1), ((255, 0, 0), (0, 130, 0), 3)],
    ids=["blue on white", "red on an equally bright green"],
)
def test_colour_is_kept_where_grey_would_hide_the_text(ink, paper, channels):
    assert converted(lambda image, _: tinted(image, ink, paper))[1] == channels


def test_colour_is_kept_where_only_hue_tells_some_characters_from_others():
    def paint(image, _):
        red, green = (
            np.asarray(tinted(image, ink, (255,) * 3)) for ink in [(230, 20, 20), (0, 140, 0)]
        )
        return Image.fromarray(np.hstack([red, green]))

    assert converted(paint)[1] == 3


def test_images_late_in_the_source_count_too():
    def paint(image, number):
        return tinted(image, (255, 0, 0), (0, 130, 0)) if number > 140 else image

    assert converted(paint)[1] == 3


def test_given_sizes_are_kept_and_not_announced():
    def paint(image, _):
        return tinted(image.resize((128, 64)), (255, 0, 0), (0, 130, 0))

    *size, said = converted(paint, options="-S convert.height=24 -S convert.color=false")
    assert size == [24, 1]
    assert "Chose" not in said


@pytest.mark.slow
def test_a_grey_32_pixel_model_is_still_scored_on_records_that_were_given_more_detail():
    def paint(image, _):
        return tinted(image.resize((128, 64)), (255, 0, 0), (0, 130, 0))

    converted(paint, options="-S convert.height=32 -S convert.color=false")
    succeeds("train records --out keras -S train.steps=1 -S train.start_from=scratch")
    succeeds("export keras --records records --out model.onnx -S export.check_images=1")
    assert converted(paint)[:2] == (48, 3)
    assert "resized a second time" in succeeds("evaluate model.onnx --records records").stderr
