"""A photograph at the resolutions that are asked of it. A large JPEG is decoded only as finely."""

import math

import numpy as np
from PIL import Image

from glyphline.images.boxes import Box, Points, sides
from glyphline.images.decoding import FULL_SIZE, ImageLike, decode

OUTSIDE = 128, 128, 128  # the colour beyond a photograph's edge


class Pyramid:
    """Coordinates are always pixels of the full image, as it is shown."""

    def __init__(self, source: ImageLike, bit_depth: int | None = None) -> None:
        self._source, self._bit_depth = source, bit_depth
        first = decode(source, bit_depth, max_reduction=math.inf)
        self.size: tuple[int, int] = first.info.pop(FULL_SIZE, first.size)
        self._first_reduction = round(self.size[0] / first.width)
        self._levels = {self._first_reduction: first}

    def level(self, max_reduction: float) -> Image.Image:
        """The image at 1, 1/2, 1/4 ... of its size: the smallest that is reduced no further."""
        reduction = 2 ** max(0, math.floor(math.log2(min(max_reduction, *self.size))))
        if reduction not in self._levels:
            if reduction > self._first_reduction:
                self._levels[reduction] = self.level(reduction / 2).reduce(2)
            else:
                self._levels[reduction] = decode(self._source, self._bit_depth, reduction)
        return self._levels[reduction]

    def resized(self, size: tuple[int, int]) -> Image.Image:
        return self.level(self.size[0] / size[0]).resize(size, Image.Resampling.BILINEAR)

    def warped(self, view: Points, size: tuple[int, int]) -> Image.Image:
        """An RGB window. The affine `view` [2, 3] takes its pixels to the photograph's."""
        level = self.level(1.4 * np.linalg.norm(view[:, :2], axis=0).min())
        numbers = (view * self._scale(level)[:, None]).ravel().tolist()
        fill = OUTSIDE if level.mode == "RGB" else OUTSIDE[0]
        window = level.transform(
            size, Image.Transform.AFFINE, numbers, Image.Resampling.BILINEAR, fillcolor=fill
        )
        return window if window.mode == "RGB" else window.convert("RGB")

    def cut(self, corners: Points, min_height: int) -> Image.Image:
        """Straightened, and that high at least if the photograph has the pixels."""
        level = self.level(min(sides(corners)) / min_height)
        return Box.of(corners * self._scale(level))._replace(ordered=True).cut_from(level)

    def _scale(self, level: Image.Image) -> Points:
        return np.divide(level.size, self.size)
