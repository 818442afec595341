"""How a set's text lies in its images, and bringing an image to one level line."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glyphline.core.images import MAX_PIXELS, BadImageError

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
