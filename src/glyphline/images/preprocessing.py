"""Bringing an image to one level line, and measuring its rows, its padding and its text's size."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glyphline.images.decoding import DEFAULT_HEIGHT, MAX_PIXELS, BadImageError, Pixels

WHOLE = slice(None), slice(None)  # the rows and columns of an image without padding
DETAILED_HEIGHT = 48  # in place of the usual height, for small or fine text
MIN_TEXT_ROWS = 14  # of text at the usual height, below which it needs the detailed one

_MIN_CAMERA_SIDE, _MAX_CAMERA_ASPECT = 200, 2.25
_MIN_TALLNESS = 1.25  # an image's height over its width, from which it is turned
_ROWS = 48  # the height at which a gap between two rows of text is sought
_BETWEEN_ROWS = slice(16, 31)  # of `_ROWS`
_OVERLAP = 0.04  # of the height, which each row takes from the other
_MAX_GAP_EDGES = 0.4  # of the edges of the weaker row, that the gap between two has at most
_MIN_PADDING = 0.06  # of the height, on every side
_MAX_MEAN_DIFFERENCE, _MAX_DIFFERENCE = 0.5, 16  # grey levels that JPEG puts between equal lines
_TEXT_EDGE_SHARE, _MAX_COLUMNS = 0.8, 256


@dataclass(frozen=True)
class Preprocessing:
    """What is done to every image of a set. `convert` chooses it; records and models store it."""

    right_to_left: bool = False
    turns_tall: bool = False
    two_rows_below: float | None = None  # the width over height, below which an image has two
    bit_depth: int | None = None  # the fewest bits that a 16-bit image is taken to use

    def as_line(self, image: Image.Image) -> Image.Image:
        """Doing this twice changes nothing, so a reader may be given records' pixels."""
        if self.turns_tall and is_tall(image):
            image = image.transpose(Image.Transpose.ROTATE_90)
        if self.two_rows_below and image.width < self.two_rows_below * image.height:
            image = side_by_side(image)
            if image.width < (min_size := math.ceil(1.05 * self.two_rows_below * image.height)):
                if min_size * image.height > MAX_PIXELS:
                    raise BadImageError(f"larger than {MAX_PIXELS:,} pixels as one line")
                image = image.resize((min_size, image.height), Image.Resampling.BILINEAR)
        return image


PLAIN = Preprocessing()


def is_camera_shaped(width: float, height: float) -> bool:
    """Whether it could be a whole photograph. Some crops are as large."""
    shorter, longer = sorted([width, height])
    return shorter >= _MIN_CAMERA_SIDE and longer <= _MAX_CAMERA_ASPECT * shorter


def is_tall(image: Image.Image) -> bool:
    return image.height >= _MIN_TALLNESS * image.width


def has_two_rows(image: Image.Image) -> bool:
    """Whether a gap runs across its middle, with much above it and below."""
    edges = _edges_by_row(image)
    gap = _gap(edges)
    above, below = (np.sort(part)[-len(part) // 4] for part in (edges[:gap], edges[gap:]))
    return bool(
        edges[gap] < _MAX_GAP_EDGES * min(above, below) and min(above, below) > edges.max() / 5
    )


def side_by_side(image: Image.Image) -> Image.Image:
    """The upper row, then the lower, at one height."""
    (width, height), cut = image.size, (_gap(_edges_by_row(image)) + 0.5) / _ROWS
    spans = (0, (cut + _OVERLAP) * height), ((cut - _OVERLAP) * height, height)
    own_height = max(1, round((0.5 + _OVERLAP) * height))
    line = Image.new(image.mode, (2 * width, own_height))
    for at, (top, bottom) in enumerate(spans):
        row = image.resize((width, own_height), Image.Resampling.BILINEAR, (0, top, width, bottom))
        line.paste(row, (at * width, 0))
    return line


def unpadded(pixels: Pixels) -> tuple[slice, slice]:
    """The rows and columns within a crop's padding, which is one colour or the repeated edge.

    The result is `WHOLE` unless all four sides have some.
    """
    min_size, inside = max(2, _MIN_PADDING * len(pixels)), []
    if _repeats_of_the_first(pixels[:2]) < 2:  # as in most images
        return WHOLE
    for lines in pixels, pixels.swapaxes(0, 1):
        start = _repeats_of_the_first(lines)
        stop = len(lines) - _repeats_of_the_first(lines[start:][::-1]) if start < len(lines) else 0
        if min(start, stop - start, len(lines) - stop) < min_size:
            return WHOLE
        inside.append(slice(start, stop))
    return inside[0], inside[1]


def text_rows(image: Image.Image) -> int:
    """How many rows hold most of the upright edges, at the usual height: few, in wide margins."""
    grey = image.convert("L").resize((min(image.width, _MAX_COLUMNS), DEFAULT_HEIGHT))
    by_row = np.abs(np.diff(np.asarray(grey, np.float64))).sum(1)
    running = np.sort(by_row)[::-1].cumsum()
    if not running[-1]:
        return DEFAULT_HEIGHT
    return int(np.searchsorted(running, _TEXT_EDGE_SHARE * running[-1])) + 1


def _edges_by_row(image: Image.Image) -> NDArray[np.float64]:
    """Squared, so that strokes count for more than grain."""
    size = min(max(2, image.width), 2 * _ROWS), _ROWS
    grey = np.asarray(image.convert("L").resize(size, Image.Resampling.BILINEAR), np.float64)
    return np.convolve(np.square(np.diff(grey)).sum(1), [1, 2, 1], "same")


def _gap(edges: NDArray[np.float64]) -> int:
    """The middle of the quietest rows."""
    middle = edges[_BETWEEN_ROWS]
    quiet = np.flatnonzero(middle <= middle.min() + 0.05 * np.ptp(middle))
    return int(_BETWEEN_ROWS.start + quiet[len(quiet) // 2])


def _repeats_of_the_first(lines: Pixels) -> int:
    first = lines[0].astype(np.int16)
    for count in range(1, len(lines)):
        apart = np.abs(lines[count] - first)
        if apart.sum() > _MAX_MEAN_DIFFERENCE * apart.size or apart.max() > _MAX_DIFFERENCE:
            return count
    return len(lines)
