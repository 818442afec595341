"""Test photographs for the report, with their true boxes and the model's."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from glyphline.images.drawing import BLUE, GREEN, RED, Mark, draw_boxes
from glyphline.images.pyramid import Pyramid
from glyphline.records.manifest import Photographs
from glyphline.records.photographs import read_photographs
from glyphline.report.readings import Scored

_SIDE, _INSET = 480, (200, 100)


class Picture(NamedTuple):
    row: Scored
    image: Image.Image


def pictures(rows: Sequence[Scored], records: Path, photographs: Photographs) -> list[Picture]:
    """In the order of `rows`."""
    wanted = {row.key: row for row in rows}

    def drawn() -> Iterator[tuple[str, Image.Image]]:
        for photograph in read_photographs(photographs.checked_shards(records, "test")):
            for placed in photograph.labelled:
                if row := wanted.get(placed.key):
                    colour = GREEN if row.outcome == "right" else RED
                    marks = [Mark(placed.corners, BLUE), Mark(row.reading.box, colour)]
                    yield row.key, _with_inset(Pyramid(photograph.image), marks)

    images = dict(drawn())
    return [Picture(row, images[row.key]) for row in rows]


def _with_inset(photograph: Pyramid, marks: Sequence[Mark]) -> Image.Image:
    """A small text is also shown enlarged, in the corner that is furthest from it."""
    picture = draw_boxes(photograph, marks, _SIDE)
    boxed = [mark._replace(corners=np.array(mark.corners)) for mark in marks if mark.corners]
    if not boxed or min(picture.size) < 2 * _INSET[1]:
        return picture
    first = np.array(boxed[0].corners)
    step = 1.4 * (np.ptp(first, axis=0) / _INSET).max()  # from one pixel of the inset to the next
    if step * 1.5 > max(photograph.size) / _SIDE:
        return picture
    origin = first.mean(0) - np.multiply(_INSET, step / 2)
    inset = Pyramid(photograph.warped(np.column_stack([step * np.eye(2), origin]), _INSET))
    moved = [mark._replace(corners=(mark.corners - origin) / step) for mark in boxed]
    framed = ImageOps.expand(draw_boxes(inset, moved, _INSET[0]), 2, "white")
    far = first.mean(0) < np.divide(photograph.size, 2)
    picture.paste(framed, tuple((np.subtract(picture.size, framed.size) * far).tolist()))
    return picture
