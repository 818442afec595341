"""How a set's text lies in its images, and bringing an image to one level line."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glyphline.images.decoding import MAX_PIXELS, USUAL_HEIGHT, BadImageError, Pixels

# MERGED core.preprocessing: How a set's text lies in its images, and bringing an image to one level line.
TALL = 1.25  # an image's height over its width, from which it is turned

_ROWS = 48
_BETWEEN_ROWS = slice(16, 31)  # of `_ROWS`
_OVERLAP = 0.04  # of the height, which each row takes from the other
_GAP = 0.4  # of the edges of the weaker row, that the gap between two has at most


@dataclass(frozen=True)
class Preprocessing:
    """`convert` finds it, and records and models carry it."""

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
            if image.width < (least := math.ceil(1.05 * self.two_rows_below * image.height)):
                if least * image.height > MAX_PIXELS:
                    raise BadImageError(f"larger than {MAX_PIXELS:,} pixels as one line")
                image = image.resize((least, image.height), Image.Resampling.BILINEAR)
        return image


PLAIN = Preprocessing()


def is_tall(image: Image.Image) -> bool:
    return image.height >= TALL * image.width


def has_two_rows(image: Image.Image) -> bool:
    """Whether a gap runs across its middle, with much above it and below."""
    edges = _edges_by_row(image)
    gap = _gap(edges)
    above, below = (np.sort(part)[-len(part) // 4] for part in (edges[:gap], edges[gap:]))
    return bool(edges[gap] < _GAP * min(above, below) and min(above, below) > edges.max() / 5)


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


# MERGED core.margins: Finding the padding that a program has put round a crop: one colour, or the repeated edge.
WHOLE = slice(None), slice(None)

_LEAST = 0.06  # of the height, on every side
_MAX_MEAN, _MAX_PEAK = 0.5, 16  # grey levels between two lines that are alike but for JPEG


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
        if apart.sum() > _MAX_MEAN * apart.size or apart.max() > _MAX_PEAK:
            return count
    return len(lines)


# MERGED core.text_size: How much of an image's height its text takes.
DETAILED_HEIGHT = 48
FEW_ROWS = 14  # of text at the usual height, below which it needs the detailed one

_MAX_EDGES, _MAX_COLUMNS = 0.8, 256


def text_rows(image: Image.Image) -> int:
    """How many rows hold most of the upright edges, at the usual height: few, in wide margins."""
    grey = image.convert("L").resize((min(image.width, _MAX_COLUMNS), USUAL_HEIGHT))
    by_row = np.abs(np.diff(np.asarray(grey, np.float64))).sum(1)
    running = np.sort(by_row)[::-1].cumsum()
    if not running[-1]:
        return USUAL_HEIGHT
    return int(np.searchsorted(running, _MAX_EDGES * running[-1])) + 1
