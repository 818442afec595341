"""Test photographs for the report, with their true boxes and the model's."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from glyphline.images.drawing import BLUE, GREEN, RED, Mark, draw_with_inset
from glyphline.images.pyramid import Pyramid
from glyphline.records.manifest import Photographs
from glyphline.records.photographs import read_photographs
from glyphline.report.readings import Scored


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
                    yield row.key, draw_with_inset(Pyramid(photograph.image), marks)

    images = dict(drawn())
    return [Picture(row, images[row.key]) for row in rows]
