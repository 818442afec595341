"""A line of text as it lies on its surface, with what surrounds it there: ink, and no colour."""

import random
import string
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

from PIL import Image, ImageDraw

from glyphline.render import displays
from glyphline.render.typefaces import CAP, Glyph, Glyphs, Typefaces

Style: TypeAlias = Literal["printed", "plate", "segments", "dots", "drum", "jumbled"]
STYLES: tuple[Style, ...] = get_args(Style)

_Bounds: TypeAlias = tuple[float, float, float, float]  # left, top, right, bottom
_BORDER = 2 * CAP  # of the canvas, around the line
_BASELINE = _BORDER + CAP
_CLUTTER = string.ascii_letters + string.ascii_uppercase + string.digits


class Layout(NamedTuple):
    ink: Image.Image
    text_box: _Bounds
    panel: _Bounds | None  # the plate, display or label that the text is on
    style: Style


class _Placed(NamedTuple):
    ink: Image.Image
    x: int
    y: int


def style_weights(text: str) -> dict[Style, float]:
    """Zero for a style that cannot show `text`."""
    digits = any(map(str.isdigit, text))
    number = digits and set(text) <= displays.SEGMENT_SYMBOLS
    return {
        "printed": 6,
        "plate": 3 if digits and text == text.upper() else 0.3,
        "segments": 11 * number,
        "dots": 0.6 * text.isascii(),
        "drum": 2 * (number and text.replace(".", "").isdigit()),
        "jumbled": 1.2,
    }


def lay_out(text: str, style: Style, fonts: Typefaces, rng: random.Random) -> Layout:
    glyph_of = _glyphs(text, style, fonts, rng)
    glyphs = [glyph_of(symbol) for symbol in text]
    if style == "jumbled":
        turn, size = rng.uniform(5, 28), rng.uniform(0, 0.25)
        glyphs = [g.scaled(1 + rng.uniform(-size, size)) for g in glyphs]
        glyphs = [g.turned(rng.uniform(-turn, turn)) for g in glyphs]
    elif style == "segments" and len(text) > 2 and rng.random() < 0.25:  # smaller decimals
        first, size = text.rfind(".") + 1 or len(text) - 1, rng.uniform(0.5, 0.8)
        glyphs[first:] = [glyph.scaled(size) for glyph in glyphs[first:]]

    placed, cells = _typeset(text, glyphs, style, rng)
    left, right = min(p.x for p in placed), max(p.x + p.ink.width for p in placed)
    top, bottom = min(p.y for p in placed), max(p.y + p.ink.height for p in placed)
    if bottom - top < 0.6 * CAP or rng.random() < 0.3:  # a dash alone is not cropped to its ink
        top, bottom = min(top, _BASELINE - CAP), max(bottom, _BASELINE)
    canvas = Image.new("L", (right + _BORDER, 2 * _BORDER + CAP))
    for ink, x, y in placed:
        strength = rng.randrange(110, 256) if style == "jumbled" else 255
        canvas.paste(strength, (x, y), ink)
    box = left, top, right, bottom

    if style == "drum":
        _add_drums(canvas, text, cells, glyph_of, rng)
    elif rng.random() < (0.45 if style == "segments" else 0.22):
        _add_neighbours(canvas, box, fonts, rng, small=style in ("segments", "plate"))
    if rng.random() < (0.6 if style == "jumbled" else 0.06):
        _add_scratches(canvas, box, rng)
    framed = rng.random() < {"plate": 0.85, "segments": 0.45, "drum": 0.7}.get(style, 0.15)
    return Layout(canvas, box, _add_frame(canvas, box, style, rng) if framed else None, style)


def _glyphs(text: str, style: Style, fonts: Typefaces, rng: random.Random) -> Glyphs:
    if style == "segments":
        return displays.seven_segment(rng)
    first = rng.choice(fonts.for_screens) if style == "dots" else fonts.pick(rng, text)
    stroke = int(rng.random() < 0.2)
    mixed = style == "jumbled" and rng.random() < 0.3
    dotted = displays.dot_matrix(rng, first) if style == "dots" else None

    def glyph(symbol: str) -> Glyph:
        face = fonts.pick(rng, symbol) if mixed else first
        if symbol not in face.symbols:
            return fonts.having(rng, symbol).glyph(symbol, stroke)
        return dotted(symbol) if dotted else face.glyph(symbol, stroke)

    return glyph


def _typeset(
    text: str, glyphs: Sequence[Glyph], style: Style, rng: random.Random
) -> tuple[list[_Placed], list[tuple[float, float]]]:
    """Where each glyph goes, and the left and right of its cell."""
    tracking = CAP * rng.choice([rng.uniform(-0.05, 0.08)] * 3 + [rng.uniform(0, 0.45)])
    pitch = 0.0
    if style == "segments":
        tracking = 0
    elif style == "jumbled":
        tracking = CAP * rng.uniform(-0.12, 0.25)
    elif style == "drum" or rng.random() < (0.7 if style == "plate" else 0.1):
        tracking, pitch = 0, sorted(g.ink.width for g in glyphs)[len(glyphs) * 3 // 4]
        pitch = max(pitch, 0.4 * CAP) + CAP * rng.uniform(0.08, 0.7 if style == "drum" else 0.25)
    # A gap that the label leaves out, as between the groups of a plate.
    grouped = " " not in text and rng.random() < {"plate": 0.6, "printed": 0.08}.get(style, 0)
    gap_at = rng.randrange(len(text)) if grouped else 0
    wobble = CAP * rng.uniform(0, {"jumbled": 0.25, "drum": 0.1}.get(style, 0.01))
    bend = CAP * rng.uniform(-0.35, 0.35) if style == "printed" and rng.random() < 0.08 else 0

    pen, placed, cells = float(_BORDER), [], []
    for at, glyph in enumerate(glyphs):
        if at and at == gap_at:
            gap = CAP * rng.uniform(0.2, 0.55)
            if style == "plate" and rng.random() < 0.5:
                side, middle = rng.randrange(3, 7), round(pen + gap / 2)
                dot = Image.new("L", (side, side), 255)
                placed.append(_Placed(dot, middle - side // 2, _BASELINE - (CAP + side) // 2))
            pen += gap
        advance = max(pitch, glyph.ink.width + 1) if pitch else glyph.advance + tracking
        if pitch and text[at] in ".,:" and style != "printed":
            advance = glyph.ink.width + 4
        x = pen + ((advance - glyph.ink.width) / 2 if pitch else glyph.left)
        y = _BASELINE + glyph.top + rng.uniform(-wobble, wobble)
        y += bend * (2 * (at + 0.5) / len(glyphs) - 1) ** 2
        if style == "drum" and at == len(glyphs) - 1:  # the last wheel is always on its way
            y += CAP * rng.uniform(-0.25, 0.25)
        placed.append(_Placed(glyph.ink, round(x), round(y)))
        cells.append((pen, pen + advance))
        pen += advance
    return placed, cells


def _add_drums(
    canvas: Image.Image,
    text: str,
    cells: Sequence[tuple[float, float]],
    glyph_of: Glyphs,
    rng: random.Random,
) -> None:
    """The slits between a counter's wheels, and the digits before and after on each."""
    pen, apart = ImageDraw.Draw(canvas), CAP * rng.uniform(1.35, 1.7)
    slit, shade, rolling = rng.randrange(1, 6), rng.randrange(40, 256), rng.random() < 0.5
    for symbol, (left, right) in zip(text, cells, strict=True):
        if symbol not in string.digits:
            continue
        for x in left, right:
            pen.line((x, _BASELINE - 1.3 * CAP, x, _BASELINE + 0.3 * CAP), shade, slit)
        for turn in (-1, 1) if rolling else ():
            ink, _, top, _ = glyph_of(str((int(symbol) + turn) % 10))
            place = round((left + right - ink.width) / 2), round(_BASELINE + top + turn * apart)
            canvas.paste(200, place, ink)
    if rng.random() < 0.35:  # the decimal wheel, in other colours
        left, right = map(round, cells[-1])
        wheel = left, _BASELINE - CAP * 5 // 4, right, _BASELINE + CAP // 4
        canvas.paste(canvas.crop(wheel).point(lambda value: 255 - value), wheel)


def _add_neighbours(
    canvas: Image.Image, box: _Bounds, fonts: Typefaces, rng: random.Random, small: bool
) -> None:
    """Parts of the lines above and below, and small print such as a unit."""
    left, top, right, bottom = box
    for place in rng.sample(["above", "below", "beside"][: 2 + small], rng.choice([1, 1, 2])):
        size = rng.uniform(0.25, 0.42) if small else rng.uniform(0.35, 1.1)
        words = "".join(rng.choices(_CLUTTER[26 * (place == "beside") :], k=rng.randint(2, 7)))
        if place == "beside":
            words = rng.choice(["kWh", "kW", "m3", "V", "kg", "h", words[:2].strip(string.digits)])
        face, gap = fonts.pick(rng, words), CAP * rng.uniform(0.08, 0.3)
        x, baseline = {
            "above": (rng.uniform(left - CAP, right - CAP), top - gap),
            "below": (rng.uniform(left - CAP, right - CAP), bottom + gap + size * CAP),
            "beside": (right + gap, rng.uniform(top + size * CAP, bottom)),
        }[place]
        for symbol in filter(face.symbols.__contains__, words):
            glyph = face.glyph(symbol, 0).scaled(size)
            canvas.paste(255, (round(x + glyph.left), round(baseline + glyph.top)), glyph.ink)
            x += glyph.advance


def _add_scratches(canvas: Image.Image, box: _Bounds, rng: random.Random) -> None:
    left, top, right, bottom = box
    pen = ImageDraw.Draw(canvas)
    for _ in range(rng.randint(1, 5)):
        ends = [
            (rng.uniform(left - CAP, right + CAP), rng.uniform(top - CAP / 2, bottom + CAP / 2))
            for _ in range(2)
        ]
        pen.line(ends, rng.choice([0, 120, 255, 255]), rng.choice([1, 1, 2]))


def _add_frame(canvas: Image.Image, box: _Bounds, style: Style, rng: random.Random) -> _Bounds:
    before, after = (CAP * rng.uniform(0.1, 1.2 if style == "segments" else 0.5) for _ in range(2))
    above, below = (CAP * rng.uniform(0.1, 0.35) for _ in range(2))
    frame = box[0] - before, box[1] - above, box[2] + after, box[3] + below
    pen = ImageDraw.Draw(canvas)
    if rng.random() < (0.8 if style == "plate" else 0.3):
        pen.rounded_rectangle(frame, rng.randrange(7), None, 255, rng.randint(1, 3))
    if style == "plate" and rng.random() < 0.5:  # bolts
        for share in 0.25, 0.75:
            for y in frame[1] + 2, frame[3] - 2:
                pen.circle((frame[0] + share * (frame[2] - frame[0]), y), 3, rng.randrange(256))
    return frame
