"""The boxes that `train` made, and the texts that it did not find, as a table and a picture."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from glyphline.files.spreadsheets import write_csv
from glyphline.images.boxes import CORNER_COLUMNS, Corners, as_corners, corner_cells
from glyphline.images.decoding import to_pixels
from glyphline.images.drawing import BLUE, GREEN, Mark, draw_with_inset
from glyphline.images.grid import QUIET, SMALL, WRONG, Caption, Cell, draw_grid, shown
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import Split
from glyphline.model_info import key_mark
from glyphline.records.manifest import Manifest
from glyphline.records.photographs import Photograph, PlacedText, read_photographs

TABLE_FILE, SHEET_FILE = "boxes.csv", "boxes.png"
COLUMNS = "key", "text", "split", "origin", *CORNER_COLUMNS
MODEL_MADE, TIGHTENED, NOT_FOUND = "model-made", "tightened", "not found"

_MAX_SHOWN, _MAX_MISSING_SHOWN, _COLUMNS_SHOWN, _HEIGHT = 40, 16, 4, 210


class MadeBox(NamedTuple):
    key: str
    text: str
    split: Split
    origin: str
    corners: Corners | None  # in the source's photograph


class MadeBoxes:
    def __init__(
        self, records: Path, manifest: Manifest, by_mark: Mapping[str, Corners | None]
    ) -> None:
        """`by_mark` is as a trained model stores them."""
        self._records, self._photographs, self._by_mark = records, manifest.photographs, by_mark
        self.rows: list[MadeBox] = []
        for split, photograph, text in self._texts() if by_mark else ():
            box = by_mark[key_mark(text.key)]
            origin = TIGHTENED if text.corners else MODEL_MADE if box else NOT_FOUND
            corners = box and as_corners(np.multiply(box, photograph.scale))
            self.rows.append(MadeBox(text.key, text.text or "", split, origin, corners))
        self.rows.sort(key=lambda row: row.origin != NOT_FOUND)

    def counts(self) -> dict[str, int]:
        return {each: len(self.of_origin(each)) for each in (MODEL_MADE, TIGHTENED, NOT_FOUND)}

    def of_origin(self, origin: str) -> list[MadeBox]:
        return [row for row in self.rows if row.origin == origin]

    def save(self, folder: Path) -> None:
        if self.rows:
            cells = ([*row[:4], *corner_cells(row.corners)] for row in self.rows)
            write_csv(folder / TABLE_FILE, COLUMNS, cells, numbers=True, encoding="utf-8-sig")
            self.contact_sheet().save(folder / SHEET_FILE, compress_level=3)

    def contact_sheet(self) -> Image.Image:
        missing = self.of_origin(NOT_FOUND)
        rows = (missing[:_MAX_MISSING_SHOWN] + self.rows[len(missing) :])[:_MAX_SHOWN]
        wanted, cells = {row.key: row for row in rows}, {}
        for _, photograph, text in self._texts():
            if row := wanted.get(text.key):
                marks = [Mark(text.corners, BLUE), Mark(self._by_mark[key_mark(text.key)], GREEN)]
                pixels = to_pixels(draw_with_inset(Pyramid(photograph.image), marks))
                captions = [
                    Caption(shown(row.text)),
                    Caption(f"{row.origin}  {row.key}", QUIET, SMALL),
                ]
                cells[row.key] = (
                    Cell(pixels, captions) if row.corners else Cell(pixels, captions, WRONG)
                )
        title = f"{len(rows)} of {len(self.rows):,} texts, with model-made boxes in green"
        title += ", and the source's in blue" * bool(self.of_origin(TIGHTENED))
        return draw_grid([cells[key] for key in wanted], title, _COLUMNS_SHOWN, _HEIGHT)

    def _texts(self) -> Iterator[tuple[Split, Photograph, PlacedText]]:
        splits: tuple[Split, ...] = "train", "val"
        for split in splits if self._photographs else ():
            assert self._photographs
            for each in read_photographs(self._photographs.checked_shards(self._records, split)):
                for text in each.labelled:
                    if key_mark(text.key) in self._by_mark:
                        yield split, each, text
