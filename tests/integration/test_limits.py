"""What would cost seconds or gigabytes is refused, and what users bring is not."""

import io

import pytest
from PIL import Image
from support import render

from glyphline import GlyphlineError, Reader
from glyphline.images.preprocessing import Preprocessing


def file_of(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def test_a_photograph_from_a_50_megapixel_phone_is_read(model):
    (photograph := Image.new("L", (8160, 6144), 235)).paste(render("100"), (500, 500))
    assert Reader(model).read(file_of(photograph, "JPEG"), (500, 500, 572, 532)).text == "100"


@pytest.mark.parametrize("size", [(1, 1_000_000), (1_000_000, 1)])
def test_an_endless_strip_is_refused_before_it_is_decoded(model, size):
    with pytest.raises(GlyphlineError, match="32,768 pixels"):
        Reader(model).read(file_of(Image.new("L", size))[:200])


def test_a_box_may_not_grow_out_of_all_proportion(model):
    strip = Image.new("L", (16_000, 100))
    with pytest.raises(GlyphlineError, match="box, straightened, is larger"):
        Reader(model).read(strip, [0, 0, 16_000, 0, 16_000, 100, 15_990, 100])
    with pytest.raises(GlyphlineError, match="too skewed"):
        Reader(model).read(strip, [0, 0, 9000, 0, 9000, 100, 8990, 100])


def test_two_rows_are_not_stretched_into_gigabytes():
    with pytest.raises(GlyphlineError, match="as one line"):
        Preprocessing(two_rows_below=2.5).as_line(Image.new("L", (2, 30_000)))
