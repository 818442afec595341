"""A picture of images in rows, with captions."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from glyphline.core.labels import reordered
from glyphline.images.decoding import Pixels, to_image
from glyphline.images.fonts import drawable, font_runs

QUIET, RIGHT, WRONG = "#555555", "#15603a", "#b3261e"
SMALL = 11  # the smallest font size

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
