"""A picture of images in rows, each with lines of text below it."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from glyphline.core.direction import reordered
from glyphline.core.fonts import drawable, runs
from glyphline.core.images import Pixels, to_image

INK, QUIET, RIGHT, WRONG = "#111111", "#555555", "#15603a", "#b3261e"
PAGE_WIDTH, SMALL = 1200, 11

_PAPER, _FRAME = "#ffffff", "#bbbbbb"
_GAP, _LEADING, _IMAGE_HEIGHT, _LEAST_WIDTH = 16, 6, 56, 130


class Caption(NamedTuple):
    text: str
    colour: str = INK
    size: int = 17


class Cell(NamedTuple):
    pixels: Pixels | None
    captions: Sequence[Caption] = ()
    frame: str = _FRAME


def shown(label: str, in_reading_order: bool = True) -> str:
    """From left to right, with a sign for each space."""
    return (reordered(label) if in_reading_order else label).replace(" ", "\u2423")


def draw_grid(cells: Sequence[Cell], title: str = "", columns: int | None = None) -> Image.Image:
    """Without `columns`, a row has as many as suit the usual image."""
    aspects = (cell.pixels.shape[1] / len(cell.pixels) for cell in cells if cell.pixels is not None)
    wanted = max(_LEAST_WIDTH, statistics.median(aspects) * _IMAGE_HEIGHT)
    columns = columns or max(1, int((PAGE_WIDTH - _GAP) // (wanted + _GAP)))
    pitch, top = (PAGE_WIDTH - _GAP) // columns, _GAP * (3 if title else 1)
    below = max(sum(caption.size + _LEADING for caption in cell.captions) for cell in cells)
    height, rows = _IMAGE_HEIGHT + below + _GAP, -(-len(cells) // columns)

    page = Image.new("RGB", (PAGE_WIDTH, top + rows * height), _PAPER)
    pen = ImageDraw.Draw(page)
    _write(pen, Caption(title, QUIET), _GAP, 2 * _GAP, PAGE_WIDTH - 2 * _GAP)
    for index, (pixels, captions, frame) in enumerate(cells):
        row, column = divmod(index, columns)
        left, bottom = _GAP + column * pitch, top + row * height + _IMAGE_HEIGHT
        if pixels is not None:
            image = to_image(pixels)
            zoom = min((pitch - _GAP) / image.width, _IMAGE_HEIGHT / image.height)
            size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
            page.paste(image.resize(size, Image.Resampling.BILINEAR), (left, bottom - size[1]))
            pen.rectangle((left - 1, bottom - size[1] - 1, left + size[0], bottom), outline=frame)
        for caption in captions:
            bottom += caption.size + _LEADING
            _write(pen, caption, left, bottom - _LEADING / 2, pitch - _GAP)
    return page


def _write(
    pen: ImageDraw.ImageDraw, caption: Caption, left: float, baseline: float, room: int
) -> None:
    """Text that is too long gets smaller, and then loses its middle."""
    text, size = drawable(caption.text), caption.size
    while sum(font.getlength(run) for run, font in runs(text, size)) > room:
        half = len(text) * 2 // 5
        text, size = (text, size - 1) if size > SMALL else (f"{text[:half]}…{text[-half:]}", size)
    for run, font in runs(text, size):
        pen.text((left, baseline), run, caption.colour, font, anchor="ls")
        left += font.getlength(run)
