"""Tiny grey copies of images, by which near copies are found."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glyphline.images.decoding import Pixels, to_image

_WIDTH, _HEIGHT = 48, 12
SIZE = _WIDTH * _HEIGHT
NEAR_COPY = 0.997  # the correlation of thumbnails that only resizing or JPEG has set apart

Thumbnail = NDArray[np.float32]


def thumbnail(pixels: Pixels) -> Thumbnail:
    """Flat, of zero mean and unit length, so that the product of two is their correlation."""
    return normalised(small_grey(pixels).ravel())


def normalised(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each row with zero mean and unit length."""
    values = values - values.mean(-1, keepdims=True)
    return np.asarray(values / (np.linalg.norm(values, axis=-1, keepdims=True) + np.float32(1e-6)))


def small_grey(pixels: Pixels, size: tuple[int, int] = (_WIDTH, _HEIGHT)) -> NDArray[np.float32]:
    """[height, width], in grey levels. `size` is the width and the height."""
    small = to_image(pixels).convert("F").resize(size, Image.Resampling.BILINEAR)
    return np.array(small, np.float32)
