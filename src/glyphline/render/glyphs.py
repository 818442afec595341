"""A symbol's ink, at the one size at which lines are laid out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from PIL import Image, ImageChops, ImageFilter, ImageOps

CAP = 32  # the height of a capital, in pixels


class Glyph(NamedTuple):
    ink: Image.Image  # grey; 255 is full ink
    left: int  # from the pen
    top: int  # from the baseline, so mostly negative
    advance: float

    def scaled(self, factor: float) -> "Glyph":
        size = max(1, round(self.ink.width * factor)), max(1, round(self.ink.height * factor))
        ink = self.ink.resize(size, Image.Resampling.BILINEAR)
        return Glyph(
            ink, round(self.left * factor), round(self.top * factor), self.advance * factor
        )

    def turned(self, degrees: float) -> "Glyph":
        ink = self.ink.rotate(degrees, Image.Resampling.BILINEAR, expand=True)
        wider, higher = ink.width - self.ink.width, ink.height - self.ink.height
        return Glyph(ink, self.left - wider // 2, self.top - higher // 2, self.advance)

    def warped(self, inward: Sequence[float]) -> "Glyph":
        """The corners of its box come inwards by these eight shares of its width and height."""
        width, height = self.ink.size
        corners = 0, 0, 0, 1, 1, 1, 1, 0
        quad = [
            (corner + (2 * corner - 1) * share) * side
            for corner, share, side in zip(corners, inward, (width, height) * 4, strict=True)
        ]
        ink = self.ink.transform(
            self.ink.size, Image.Transform.QUAD, quad, Image.Resampling.BILINEAR
        )
        return self._replace(ink=ink)

    def hollow(self) -> "Glyph":
        """Its outline alone."""
        ink = ImageOps.expand(self.ink, 2)
        outline = ImageChops.subtract(ink.filter(ImageFilter.MaxFilter(5)), ink)
        return Glyph(outline, self.left - 2, self.top - 2, self.advance + 3)


Glyphs: TypeAlias = Callable[[str], Glyph]
