"""The fonts to draw with: the package's own, Matplotlib's, the user's, and installed ones.

Each gives a symbol's ink as a `Glyph`, at the one size at which lines are laid out.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import matplotlib
import numpy as np
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from glyphline.core.errors import GlyphlineError
from glyphline.images.fonts import font_with

CAP = 32  # the height of a capital, in pixels

_SUFFIXES = (".ttf", ".otf", ".ttc")
_PACKAGE_FONTS = Path(__file__).parent / "fonts"
_MATPLOTLIB_FONTS = (
    *(f"DejaVu{name}{bold}" for name in ("Sans", "SansMono", "Serif") for bold in ("", "-Bold")),
    *("STIXGeneral", "STIXGeneralBolIta"),
)
_USERS_SHARE = 0.75  # of the lines, when the user's fonts can draw them
_MIN_SHAPE_CORRELATION = 0.7  # of small letters with capitals, in a font of capitals only
_MAX_GLYPHS = 512  # kept for each font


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


class Typeface:
    def __init__(self, file: Path) -> None:
        try:
            face = FT2Font(str(file))
            self._font = ImageFont.truetype(file, 100, layout_engine=ImageFont.Layout.BASIC)
        except (OSError, RuntimeError) as error:
            raise GlyphlineError(f"{file} is not a TrueType or OpenType font.") from error
        self.family = face.family_name.split(" ")[0]
        self.symbols = frozenset(map(chr, face.get_charmap()))
        model = next((symbol for symbol in "H8" if symbol in self.symbols), None)
        height = -self._font.getbbox(model, anchor="ls")[1] if model else 0
        self._font = self._font.font_variant(size=100 * CAP / (height or 72))
        self.glyph = lru_cache(_MAX_GLYPHS)(self._drawn)
        if self._only_capitals():  # or an `A` would be labelled `a`
            self.symbols = frozenset(symbol for symbol in self.symbols if not symbol.islower())

    def pixels(self, symbol: str, rows: int) -> Glyph:
        """Without grey, as a screen shows it whose capitals are about `rows` high."""
        return _glyph(self._font.font_variant(size=self._font.size * rows / CAP), symbol, "1", 0)

    def _drawn(self, symbol: str, stroke: int) -> Glyph:
        return _glyph(self._font, symbol, "L", stroke)

    def _only_capitals(self) -> bool:
        if not self.symbols >= set("aAeErR"):
            return False
        small, capital = (
            np.ravel([self._drawn(symbol, 0).ink.resize((8, 8)) for symbol in symbols])
            for symbols in ("aer", "AER")
        )
        return not small.any() or np.corrcoef(small, capital)[0, 1] > _MIN_SHAPE_CORRELATION


class Typefaces:
    """Each family is as likely as any other, however many weights it comes in."""

    def __init__(self, users: Sequence[Path] = (), wanted: str = "") -> None:
        """Installed fonts draw those `wanted` letters and digits that no other font has."""
        folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
        self._own = _families(
            [*_files(_PACKAGE_FONTS), *(folder / f"{n}.ttf" for n in _MATPLOTLIB_FONTS)]
        )
        self._users = _families([file for place in users for file in _files(place)])
        # Hinted, and so legible in a few rows of pixels.
        self.for_screens = [Typeface(folder / f"DejaVuSans{kind}.ttf") for kind in ("", "Mono")]
        families = self._own + self._users
        self.symbols = frozenset().union(*(face.symbols for faces in families for face in faces))
        sought = [s for s in wanted if s.isalnum() and s not in self.symbols]
        files = {symbol: font.fname for symbol in sought if (font := font_with(symbol))}
        self.lacking = [symbol for symbol in sought if symbol not in files]
        faces = {file: Typeface(Path(file)) for file in set(files.values())}
        self._installed = {symbol: faces[file] for symbol, file in files.items()}
        self.symbols |= set(self._installed)

    def pick(self, rng: random.Random, text: str) -> Typeface:
        """One that has as many of the symbols as a few tries can find."""
        wanted, tried = set(text), []
        for _ in range(8):
            families = self._users if self._users and rng.random() < _USERS_SHARE else self._own
            tried.append(face := rng.choice(rng.choice(families)))
            if wanted <= face.symbols:
                return face
        return max(tried, key=lambda face: len(wanted & face.symbols))

    def having(self, rng: random.Random, symbol: str) -> Typeface:
        if symbol in self._installed:
            return self._installed[symbol]
        families = self._own + self._users
        return rng.choice([face for faces in families for face in faces if symbol in face.symbols])


def _files(place: Path) -> Iterator[Path]:
    place = place.expanduser()
    if not place.exists():
        raise GlyphlineError(f"There is no font or folder of fonts at {place}.")
    inside = (file for file in place.rglob("[!.]*") if file.suffix.lower() in _SUFFIXES)
    if not (files := sorted(filter(Path.is_file, inside)) if place.is_dir() else [place]):
        raise GlyphlineError(f"{place} holds no {', '.join(_SUFFIXES)} file.")
    return iter(files)


def _families(files: Sequence[Path]) -> list[list[Typeface]]:
    families = defaultdict(list)
    for face in map(Typeface, files):
        families[face.family].append(face)
    return list(families.values())


def _glyph(font: ImageFont.FreeTypeFont, symbol: str, mode: str, stroke: int) -> Glyph:
    left, top, right, bottom = map(
        int, font.getbbox(symbol, mode, stroke_width=stroke, anchor="ls")
    )
    ink = Image.new(mode, (max(1, right - left), max(1, bottom - top)))
    ImageDraw.Draw(ink).text((-left, -top), symbol, 255, font, "ls", stroke_width=stroke)
    return Glyph(ink.convert("L"), left, top, font.getlength(symbol) + 2 * stroke)
