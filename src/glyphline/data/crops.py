"""CNTK's ten crops of an image."""

import math

import numpy as np

from glyphline.errors import GlyphlineError
from glyphline.images import Pixels


def ten_crops(pixels: Pixels, side_ratio: float) -> Pixels:
    """[height, width, ...] to [10, side, side, ...].

    The crops are the top left, top right, bottom left, bottom right and centre, and then the same
    five mirrored. Mirrored text is other text, so those suit classifiers and not readers.
    """
    if not 0 < side_ratio <= 1:
        raise GlyphlineError(f"side_ratio must be above 0 and at most 1, not {side_ratio}.")
    pixels = np.asarray(pixels)
    height, width = pixels.shape[:2]
    side = max(1, math.floor(min(height, width) * side_ratio + 0.5))  # halves go up, as in C++
    bottom, right = height - side, width - side
    corners = (0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2)
    crops = np.stack([pixels[top : top + side, left : left + side] for top, left in corners])
    return np.concatenate([crops, crops[:, :, ::-1]])
