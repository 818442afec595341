"""Finding the padding that a program has put round a crop: one colour, or the repeated edge."""

import numpy as np

from glyphline.core.images import Pixels

WHOLE = slice(None), slice(None)

_LEAST = 0.06  # of the height, on every side
_MOST_MEAN, _MOST_PEAK = 0.5, 16  # grey levels between two lines that are alike but for JPEG


def unpadded(pixels: Pixels) -> tuple[slice, slice]:
    """The rows and columns within the padding. `WHOLE`, unless all four sides have some."""
    least, inside = max(2, _LEAST * len(pixels)), []
    if _repeats_of_the_first(pixels[:2]) < 2:  # as in most images
        return WHOLE
    for lines in pixels, pixels.swapaxes(0, 1):
        start = _repeats_of_the_first(lines)
        stop = len(lines) - _repeats_of_the_first(lines[start:][::-1]) if start < len(lines) else 0
        if min(start, stop - start, len(lines) - stop) < least:
            return WHOLE
        inside.append(slice(start, stop))
    return inside[0], inside[1]


def _repeats_of_the_first(lines: Pixels) -> int:
    first = lines[0].astype(np.int16)
    for count in range(1, len(lines)):
        apart = np.abs(lines[count] - first)
        if apart.sum() > _MOST_MEAN * apart.size or apart.max() > _MOST_PEAK:
            return count
    return len(lines)
