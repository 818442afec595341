"""A picture of images in rows, with captions in whichever installed fonts have their symbols."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import NamedTuple

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from glyphline.core.labels import reordered
from glyphline.images.decoding import Pixels, to_image

QUIET, RIGHT, WRONG = "#555555", "#15603a", "#b3261e"
SMALL = 11  # the smallest font size

_DEFAULT_FAMILY = "DejaVu Sans Mono"  # comes with Matplotlib
_PAGE_WIDTH = 1200
_INK, _PAPER, _FRAME = "#111111", "#ffffff", "#bbbbbb"
_GAP, _LEADING, _MIN_WIDTH = 16, 6, 130


class Caption(NamedTuple):
    text: str
    colour: str = _INK
    size: int = 17


class Cell(NamedTuple):
    pixels: Pixels | None
    captions: Sequence[Caption] = ()
    frame: str = _FRAME


def draw_grid(
    cells: Sequence[Cell], title: str = "", columns: int | None = None, image_height: int = 56
) -> Image.Image:
    """Without `columns`, a row has as many as suit the usual image."""
    aspects = (cell.pixels.shape[1] / len(cell.pixels) for cell in cells if cell.pixels is not None)
    wanted = max(_MIN_WIDTH, statistics.median(aspects) * image_height)
    columns = columns or max(1, int((_PAGE_WIDTH - _GAP) // (wanted + _GAP)))
    pitch, top = (_PAGE_WIDTH - _GAP) // columns, _GAP * (3 if title else 1)
    below = max(sum(caption.size + _LEADING for caption in cell.captions) for cell in cells)
    height, rows = image_height + below + _GAP, -(-len(cells) // columns)

    page = Image.new("RGB", (_PAGE_WIDTH, top + rows * height), _PAPER)
    pen = ImageDraw.Draw(page)
    _write(pen, Caption(title, QUIET), _GAP, 2 * _GAP, _PAGE_WIDTH - 2 * _GAP)
    for index, (pixels, captions, frame) in enumerate(cells):
        row, column = divmod(index, columns)
        left, bottom = _GAP + column * pitch, top + row * height + image_height
        if pixels is not None:
            image = to_image(pixels)
            zoom = min((pitch - _GAP) / image.width, image_height / image.height)
            size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
            page.paste(image.resize(size, Image.Resampling.BILINEAR), (left, bottom - size[1]))
            pen.rectangle((left - 1, bottom - size[1] - 1, left + size[0], bottom), outline=frame)
        for caption in captions:
            bottom += caption.size + _LEADING
            _write(pen, caption, left, bottom - _LEADING / 2, pitch - _GAP)
    return page


def shown(label: str, in_reading_order: bool = True) -> str:
    """From left to right, with a sign for each space."""
    return (reordered(label) if in_reading_order else label).replace(" ", "\u2423")


@cache
def font_with(symbol: str) -> font_manager.FontEntry | None:
    """An installed font that has `symbol`, if there is one."""
    for fonts in (_fonts, _fonts_with_new_ones):
        for font in fonts():
            if ord(symbol) in _code_points(font.fname):
                return font
    return None


def _write(
    pen: ImageDraw.ImageDraw, caption: Caption, left: float, baseline: float, room: int
) -> None:
    """Text that is too long gets smaller, and then loses its middle."""
    text, size = drawable(caption.text), caption.size
    while sum(font.getlength(run) for run, font in font_runs(text, size)) > room:
        half = len(text) * 2 // 5
        text, size = (text, size - 1) if size > SMALL else (f"{text[:half]}…{text[-half:]}", size)
    for run, font in font_runs(text, size):
        pen.text((left, baseline), run, caption.colour, font, anchor="ls")
        left += font.getlength(run)


def drawable(text: str) -> str:
    """`text` with code points for what no installed font has."""
    return "".join(s if font_with(s) else f"<{ord(s):04X}>" for s in text)


def font_runs(text: str, size: int) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    """The stretches of `text` that share a font, left to right, as the model reads them."""
    return [("".join(run), _font(file, size)) for file, run in groupby(text, _font_file) if file]


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)


def _font_file(symbol: str) -> str | None:
    return font.fname if (font := font_with(symbol)) else None


@cache
def _fonts() -> list[font_manager.FontEntry]:
    # Matplotlib's own "Last Resort" font has a placeholder box for everything.
    fonts = [font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name]
    return sorted(
        fonts,
        key=lambda f: (f.name != _DEFAULT_FAMILY, f.style != "normal", f.weight != 400, f.name),
    )


@cache
def _fonts_with_new_ones() -> list[font_manager.FontEntry]:
    """Matplotlib lists the fonts once, and never notices one that is installed later."""
    listed = {font.fname for font in font_manager.fontManager.ttflist}
    for file in sorted(set(font_manager.findSystemFonts()) - listed):
        with suppress(OSError, RuntimeError):  # not every font file can be drawn with
            font_manager.fontManager.addfont(file)
    _fonts.cache_clear()
    return _fonts()


@cache
def _code_points(font_file: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(font_file).get_charmap())
    except (OSError, RuntimeError):  # removed since Matplotlib listed it
        return frozenset()
