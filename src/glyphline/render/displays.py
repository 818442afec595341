"""The glyphs of seven-segment and dot-matrix displays."""

import random
from functools import cache, lru_cache, partial

import numpy as np
from PIL import Image, ImageDraw

from glyphline.render.typefaces import CAP, Glyph, Glyphs, Typeface

# Clockwise from the top are a to f, and g is the middle. Some digits have two forms.
_LIT = {
    **{"0": ["abcdef"], "1": ["bc"], "2": ["abdeg"], "3": ["abcdg"], "4": ["bcfg"]},
    **{"5": ["acdfg"], "6": ["acdefg"] * 9 + ["cdefg"], "7": ["abc", "abc", "abcf"]},
    **{"8": ["abcdefg"], "9": ["abcdfg"] * 6 + ["abcfg"], "-": ["g"], " ": [""]},
}
SEGMENT_SYMBOLS = frozenset([*_LIT, ".", ":"])
_DESIGNS = 2000  # of seven-segment displays, each drawn once
_OVERSAMPLING = 3  # shapes are drawn this much larger, for smooth edges


def seven_segment(rng: random.Random) -> Glyphs:
    return partial(_segment_glyph, rng.randrange(_DESIGNS))


def dot_matrix(rng: random.Random, face: Typeface) -> Glyphs:
    return partial(_dotted, face, rng.choice([7, 7, 8, 9]), rng.choice([0.75, 0.9, 1.1]))


@cache
def _segment_glyph(design: int, symbol: str) -> Glyph:
    rng, height = random.Random(design), CAP * _OVERSAMPLING
    width, thick = height * rng.uniform(0.42, 0.66), height * rng.uniform(0.055, 0.17)
    gap, space = thick * rng.uniform(0, 0.35), height * rng.uniform(0.13, 0.34)
    tip = thick / 2 * rng.choice([1, 1, 0.5, 0])
    unlit = rng.randrange(10, 45) if rng.random() < 0.15 else 0
    dot, own_cell = min(space * 0.8, max(thick, height * 0.1) * rng.uniform(1, 1.3)), rng.random()
    sunk = rng.choice([0, 0, 0.4]) * dot

    ink = Image.new("L", (int(width), int(height + sunk + 1)))
    pen = ImageDraw.Draw(ink)
    if symbol in ".:":  # between two digits, which mostly leave it no room of its own
        for bottom in [height + sunk] if symbol == "." else [height * 0.36, height * 0.76]:
            pen.rounded_rectangle((0, bottom - dot, dot, bottom), dot * rng.uniform(0, 0.5), 255)
        advance = dot * 1.5 if own_cell < 0.3 or symbol == ":" else 0
        left = (advance - space - dot) / 2
        return Glyph(
            ink.reduce(_OVERSAMPLING), round(left / _OVERSAMPLING), -CAP, advance / _OVERSAMPLING
        )

    half, lit = thick / 2, rng.choice(_LIT[symbol])
    x, y = (half, width - half), (half, height / 2, height - half)
    bars = {"a": (y[0], *x), "g": (y[1], *x), "d": (y[2], *x)}
    posts = {"f": (x[0], *y[:2]), "b": (x[1], *y[:2]), "e": (x[0], *y[1:]), "c": (x[1], *y[1:])}
    for name, (middle, start, end) in (bars | posts).items():
        start, end = start + gap, end - gap
        side = [(start + tip, middle - half), (end - tip, middle - half), (end, middle)]
        outline = [(start, middle), *side, *((a, 2 * middle - b) for a, b in side[1::-1])]
        if name in lit or unlit:
            points = outline if name in bars else [(b, a) for a, b in outline]
            pen.polygon(points, 255 if name in lit else unlit)
    return Glyph(ink.reduce(_OVERSAMPLING), 0, -CAP, (width + space) / _OVERSAMPLING)


@lru_cache(20_000)
def _dotted(face: Typeface, rows: int, diameter: float, symbol: str) -> Glyph:
    coarse, cell = face.pixels(symbol, rows), 8
    from_middle = np.hypot(*(np.indices((cell, cell)) - (cell - 1) / 2))
    dot = np.clip(diameter * cell / 2 + 0.5 - from_middle, 0, 1)
    ink = Image.fromarray(np.kron(np.asarray(coarse.ink), dot).astype(np.uint8))
    advance = (round(coarse.advance) + 1) * cell
    return Glyph(ink, coarse.left * cell, coarse.top * cell, advance).scaled(CAP / (rows * cell))
