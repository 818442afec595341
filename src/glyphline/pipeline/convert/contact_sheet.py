"""A picture of some records with their labels, to see at a glance that the two belong together."""

import heapq
import logging
import zlib
from pathlib import Path

from glyphline.core.fonts import font_with
from glyphline.core.grid import QUIET, SMALL, Caption, Cell, draw_grid, shown
from glyphline.core.samples import Record, Split
from glyphline.records.summary import SHEET_FILE

log = logging.getLogger(__name__)

_COUNT = 48


class ContactSheet:
    """Keeps the records whose keys hash highest: a fair sample, and the same one each time."""

    def __init__(self) -> None:
        self._kept: list[tuple[int, str, Split, Record]] = []

    def offer(self, split: Split, record: Record) -> None:
        item = zlib.crc32(record.key.encode()), record.key, split, record
        (heapq.heappush if len(self._kept) < _COUNT else heapq.heappushpop)(self._kept, item)

    def save(self, folder: Path) -> None:
        texts = (record.text for *_, record in self._kept)
        if lacking := next((s for text in texts for s in text if not font_with(s)), None):
            log.warning("No installed font has %r, so %s shows code points.", lacking, SHEET_FILE)
        cells = [
            Cell(
                record.pixels,
                [Caption(shown(record.text)), Caption(f"{split} {key}", QUIET, SMALL)],
            )
            for _, key, split, record in sorted(self._kept)
        ]
        draw_grid(cells).save(folder / SHEET_FILE, compress_level=3)
