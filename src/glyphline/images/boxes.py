"""Where in a photograph a text lies, and cutting it out."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glyphline.core.errors import GlyphlineError
from glyphline.images.decoding import MAX_PIXELS, BadImageError

BoxLike: TypeAlias = Sequence[float] | Sequence[Sequence[float]]
_Points: TypeAlias = NDArray[np.float64]  # [count, 2]

_MAX_POINTS = 1000
_MIN_INSIDE = 0.5  # of a box's width, and of its height
_MAX_GROWTH = 4  # of a box's area on straightening it
_MAX_UNCHECKED_PIXELS = 2**20  # up to this size, any growth is allowed


class Box(NamedTuple):
    points: tuple[tuple[float, float], ...]  # round its edge
    relative: bool = False  # as shares of the image's size, and not in pixels
    ordered: bool = False  # four corners, known to run clockwise from the text's top left

    @classmethod
    def of(cls, numbers: object) -> "Box":
        """From left, top, right and bottom, or from the x and y of each point."""
        try:
            values = np.array(numbers, np.float64).ravel()
        except (TypeError, ValueError):
            values = np.zeros(0)
        if len(values) % 2 or not 2 <= len(values) / 2 <= _MAX_POINTS:
            raise GlyphlineError(
                "A box is four numbers (left, top, right, bottom), or the x and y of each corner."
            )
        if len(values) > 4:
            return cls(tuple((x, y) for x, y in values.reshape(-1, 2).tolist()))
        left, top, right, bottom = values.tolist()
        if right <= left or bottom <= top:
            raise GlyphlineError("A box's right and bottom must lie beyond its left and top.")
        return cls(((left, top), (right, top), (right, bottom), (left, bottom)))

    def lies_in(self, size: tuple[int, int]) -> bool:
        points = self._pixels(size)
        if not np.isfinite(points).all():
            return False
        inside, whole = (np.ptp(each, axis=0) for each in (points.clip(0, size), points))
        return bool((inside >= np.maximum(1, _MIN_INSIDE * whole)).all())

    @classmethod
    def typed(cls, text: str) -> "Box":
        """Numbers between commas or spaces."""
        return cls.of(text.replace(",", " ").split())

    def cut_from(self, image: Image.Image) -> Image.Image:
        """Straightened. A polygon without four corners gives the smallest rectangle round it."""
        if not self.lies_in(image.size):
            raise BadImageError("the box is empty, or lies outside the image")
        corners = self._pixels(image.size)
        if not self.ordered:
            corners = _from_top_left(corners if len(corners) == 4 else _min_area_rectangle(corners))
        (left, top), (right, _), (_, bottom), _ = upright = corners.clip(0, image.size).round()
        level = [[left, top], [right, top], [right, bottom], [left, bottom]]
        if upright.tolist() == level and left < right and top < bottom:
            return image.crop((left, top, right, bottom))
        sides = np.linalg.norm(np.roll(corners, -1, 0) - corners, axis=1)
        size = max(1, round(sides[::2].max())), max(1, round(sides[1::2].max()))
        x, y = corners.T
        area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
        if size[0] * size[1] > MAX_PIXELS:
            raise BadImageError(f"the box, straightened, is larger than {MAX_PIXELS:,} pixels")
        if size[0] * size[1] > max(_MAX_UNCHECKED_PIXELS, _MAX_GROWTH * area):
            raise BadImageError(f"the box is too skewed: it would grow over {_MAX_GROWTH} times")
        try:
            numbers = perspective(np.array(Box.of([0, 0, *size]).points), corners)
        except np.linalg.LinAlgError as error:
            raise BadImageError("the box has three corners in one line") from error
        return image.transform(
            size, Image.Transform.PERSPECTIVE, numbers, Image.Resampling.BILINEAR
        )

    def _pixels(self, size: tuple[int, int]) -> _Points:
        return np.array(self.points, np.float64) * (size if self.relative else 1)


def _from_top_left(corners: _Points) -> _Points:
    """Clockwise, from the side that reaches furthest rightwards."""
    x, y = (corners - corners.mean(0)).T
    clockwise = corners[np.argsort(np.arctan2(y, x))]
    rightwards = np.roll(clockwise[:, 0], -1) - clockwise[:, 0]
    return np.roll(clockwise, -int((rightwards - np.roll(rightwards, 2)).argmax()), 0)


def _min_area_rectangle(points: _Points) -> _Points:
    angles = np.radians(np.arange(0, 90, 0.5))
    cos, sin = np.cos(angles), np.sin(angles)
    turns = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)  # [angles, 2, 2]
    turn = turns[np.ptp(points @ turns, axis=1).prod(1).argmin()]
    (left, top), (right, bottom) = (points @ turn).min(0), (points @ turn).max(0)
    return np.asarray([[left, top], [right, top], [right, bottom], [left, bottom]] @ turn.T)


def perspective(made: _Points, given: _Points) -> list[float]:
    """Pillow's eight coefficients, which take four points of a new image to those of the old."""
    rows = []
    for (x, y), (u, v) in zip(made.tolist(), given.tolist(), strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return list(np.linalg.solve(rows, given.ravel()))
