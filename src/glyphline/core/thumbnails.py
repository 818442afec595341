"""Tiny grey copies of images, by which near copies are found."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glyphline.core.images import Pixels, to_image

WIDTH, HEIGHT = 48, 12
SIZE = WIDTH * HEIGHT
NEAR_COPY = 0.997  # the correlation of thumbnails that only resizing or JPEG has set apart

Thumbnail = NDArray[np.float32]


def thumbnail(pixels: Pixels) -> Thumbnail:
    """Flat, of zero mean and unit length, so that the product of two is their correlation."""
    values = small_grey(pixels).ravel()
    values -= values.mean()
    return values / (np.linalg.norm(values) + np.float32(1e-6))


def small_grey(pixels: Pixels) -> NDArray[np.float32]:
    """[`HEIGHT`, `WIDTH`], in grey levels."""
    small = to_image(pixels).convert("F").resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)
    return np.array(small, np.float32)
