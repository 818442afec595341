"""A picture of some records with their labels, to see at a glance that the two belong together."""

import heapq
import logging
import statistics
import zlib
from pathlib import Path

from PIL import Image, ImageDraw

from glyphline.data.sample import Record, Split
from glyphline.data.summary import SHEET_FILE
from glyphline.fonts import drawable, fitting_size, font_with, write
from glyphline.images import to_image

log = logging.getLogger(__name__)

_COUNT = 48
_PAGE_WIDTH, _GAP, _IMAGE_HEIGHT = 1200, 16, 56
_LABEL_SIZE, _NOTE_SIZE = 17, 11
_PAPER, _FRAME, _INK, _QUIET = "#ffffff", "#bbbbbb", "#111111", "#666666"


class ContactSheet:
    """Keeps the records whose keys hash highest: a fair sample, and the same one each time."""

    def __init__(self) -> None:
        self._kept: list[tuple[int, str, Split, Record]] = []

    def offer(self, split: Split, record: Record) -> None:
        item = zlib.crc32(record.key.encode()), record.key, split, record
        (heapq.heappush if len(self._kept) < _COUNT else heapq.heappushpop)(self._kept, item)

    def save(self, folder: Path) -> None:
        aspects = [record.pixels.shape[1] / record.pixels.shape[0] for *_, record in self._kept]
        wanted = max(130, statistics.median(aspects) * _IMAGE_HEIGHT)
        columns = max(1, int((_PAGE_WIDTH - _GAP) // (wanted + _GAP)))
        width = (_PAGE_WIDTH - _GAP) // columns - _GAP
        row_height = _IMAGE_HEIGHT + _LABEL_SIZE + _NOTE_SIZE + 12 + _GAP
        rows = -(-len(self._kept) // columns)
        page = Image.new("RGB", (_PAGE_WIDTH, _GAP + rows * row_height), _PAPER)
        for index, (*_, split, record) in enumerate(sorted(self._kept)):
            row, column = divmod(index, columns)
            cell = _cell(record, split, width, row_height)
            page.paste(cell, (_GAP + column * (width + _GAP), _GAP + row * row_height))
        texts = (record.text for *_, record in self._kept)
        if lacking := next((s for text in texts for s in text if not font_with(s)), None):
            log.warning("No installed font has %r, so %s shows code points.", lacking, SHEET_FILE)
        page.save(folder / SHEET_FILE, compress_level=3)


def _cell(record: Record, split: Split, width: int, height: int) -> Image.Image:
    image = to_image(record.pixels)
    zoom = min(width / image.width, _IMAGE_HEIGHT / image.height)
    size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
    cell = Image.new("RGB", (width, height), _PAPER)
    cell.paste(image.resize(size, Image.Resampling.BILINEAR), (0, _IMAGE_HEIGHT - size[1]))
    pen = ImageDraw.Draw(cell)
    pen.rectangle((0, _IMAGE_HEIGHT - size[1], size[0] - 1, _IMAGE_HEIGHT - 1), outline=_FRAME)
    label = drawable(record.text.replace(" ", "\u2423"))
    baseline = _IMAGE_HEIGHT + _LABEL_SIZE + 2
    write(pen, label, (0, baseline), fitting_size(label, width, _LABEL_SIZE), _INK)
    room = int(width / 0.62 / _NOTE_SIZE) - len(split) - 1
    key = drawable(record.key[-room:])
    key = key if len(record.key) <= room and len(key) <= room else "\u2026" + key[1 - room :]
    write(pen, f"{split} {key}", (0, baseline + _NOTE_SIZE + 6), _NOTE_SIZE, _QUIET)
    return cell
