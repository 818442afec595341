"""A symbol's ink, at the one size at which lines are laid out."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from PIL import Image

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


Glyphs: TypeAlias = Callable[[str], Glyph]
