import io

import numpy as np
import pytest
from PIL import Image, JpegImagePlugin

from glyphline.images.boxes import rectangle
from glyphline.images.decoding import BadImageError, decode
from glyphline.images.pyramid import Pyramid


def large_jpeg(orientation):
    noise = np.random.default_rng(0).integers(0, 256, (40, 50), np.uint8)
    (exif := Image.Exif())[0x112] = orientation
    Image.fromarray(noise).resize((2001, 1603)).save(file := io.BytesIO(), "JPEG", exif=exif)
    return file.getvalue()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_reduced_decode_has_the_coordinates_of_the_image_as_it_is_shown(orientation):
    whole, pyramid = decode(content := large_jpeg(orientation)), Pyramid(content)
    assert pyramid.size == whole.size
    for height, size in (200, (600, 200)), (50, (150, 50)):
        crop = pyramid.cut(rectangle(900, 1200, 1500, 1400), height)
        assert crop.size == pytest.approx(size, abs=1)
        expected = whole.crop((900, 1200, 1500, 1400)).resize(crop.size)
        assert np.abs(np.asarray(crop, int) - expected).mean() < 8


def test_a_large_jpeg_is_decoded_in_full_only_when_that_is_needed(monkeypatch):
    content, widths, load = large_jpeg(1), set(), JpegImagePlugin.JpegImageFile.load

    def noting(image):
        widths.add(image.width)
        return load(image)

    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load", noting)
    (pyramid := Pyramid(content)).resized((300, 240))
    assert widths == {1001}
    pyramid.cut(rectangle(0, 0, 200, 50), 50)
    assert widths == {1001, 2001}


def test_a_cut_file_is_a_bad_image():
    with pytest.raises(BadImageError, match="cut short"):
        Pyramid(large_jpeg(1)[:20_000])
