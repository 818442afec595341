import io

import numpy as np
import pytest
from PIL import Image

from glyphline.images.preprocessing import WHOLE, unpadded

PHOTO = np.random.default_rng(0).integers(0, 200, (24, 80, 3), np.uint8)
MARGIN = [(8, 5), (16, 11), (0, 0)]


@pytest.mark.parametrize("colour", [0, 255])
def test_padding_of_one_colour_is_found_exactly(colour):
    padded = np.pad(PHOTO, MARGIN, constant_values=colour)
    np.testing.assert_array_equal(padded[unpadded(padded)], PHOTO)


def test_a_repeated_edge_goes_with_its_repeats():
    padded = np.pad(PHOTO, MARGIN, "edge")
    np.testing.assert_array_equal(padded[unpadded(padded)], PHOTO[1:-1, 1:-1])


def test_padding_is_found_through_jpeg():
    Image.fromarray(np.pad(PHOTO[..., 0], 16, constant_values=255)).save(f := io.BytesIO(), "JPEG")
    assert unpadded(np.atleast_3d(Image.open(f))) == (slice(16, 40), slice(16, 96))


@pytest.mark.parametrize(
    "pixels",
    [PHOTO, PHOTO * 0, PHOTO[:1, :1], np.pad(PHOTO, [(8, 8), (16, 0), (0, 0)])],
    ids=["photograph", "blank", "one pixel", "three sides"],
)
def test_other_images_stay_whole(pixels):
    assert unpadded(pixels) == WHOLE
