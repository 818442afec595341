"""Reading a split's labelled samples as a user would meet them: photographs whole, crops as such.

Calibration, `evaluate` and promotion all score through this.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel

from glyphline.core.progress import tracked
from glyphline.core.scores import Pair, Score, score
from glyphline.core.threads import on_all_cores
from glyphline.images.boxes import Corners, as_corners, overlap
from glyphline.images.decoding import Pixels
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import Record, Split
from glyphline.model_info import key_mark
from glyphline.reading.reader import Reader
from glyphline.reading.result import NOT_FOUND, Reading
from glyphline.records.manifest import Manifest
from glyphline.records.photographs import Photograph, PlacedText, crop_pixels, read_photographs
from glyphline.records.shards import read_records

Outcome: TypeAlias = Literal["right", "misread", "wrong place", "not found"]


class Scored(NamedTuple):
    key: str
    text: str  # the label
    reading: Reading  # its box is in the stored photograph
    outcome: Outcome
    box: Corners | None = None  # the reading's, in the source's photograph


class Finding(BaseModel, frozen=True):
    """How the errors on whole photographs divide."""

    misread: int
    wrong_place: int
    not_found: int
    count: int
    true_boxes: Score | None  # of the reader alone, on the texts that have a box

    @classmethod
    def of(cls, rows: Sequence[Scored], boxed: Sequence[Pair]) -> "Finding":
        counts = Counter(row.outcome.replace(" ", "_") for row in rows)
        return cls(
            **{name: counts[name] for name in _ERRORS},
            count=len(rows),
            true_boxes=score(boxed) if boxed else None,
        )

    def metrics(self) -> dict[str, float]:
        shares = {name: getattr(self, name) / self.count for name in _ERRORS}
        return shares | ({"true_box_accuracy": self.true_boxes.accuracy} if self.true_boxes else {})


_ERRORS = "misread", "wrong_place", "not_found"
FINDING_METRICS = {*_ERRORS, "true_box_accuracy"}


def is_end_to_end(reader: Reader, manifest: Manifest) -> bool:
    """Whether the text must be found. A model without a locator is given the true boxes."""
    return bool(reader.finds_text and manifest.photographs)


def read_split(reader: Reader, records: Path, manifest: Manifest, split: Split) -> Iterator[Scored]:
    read = read_whole if is_end_to_end(reader, manifest) else _read_crops
    return read(reader, records, manifest, split)


def read_whole(reader: Reader, records: Path, manifest: Manifest, split: Split) -> Iterator[Scored]:
    assert manifest.photographs
    photographs = read_photographs(manifest.photographs.checked_shards(records, split))
    each = on_all_cores(lambda photograph: _scored(reader, photograph), photographs)
    return (row for rows in each for row in rows)


def _read_crops(
    reader: Reader, records: Path, manifest: Manifest, split: Split
) -> Iterator[Scored]:
    def scored(record: Record) -> Scored:
        reading = reader.read_crop(record.pixels)
        outcome: Outcome = "right" if reading.text == record.text else "misread"
        return Scored(record.key, record.text, reading, outcome)

    return on_all_cores(scored, read_records(manifest.checked_shards(records, split)))


def text_records(
    reader: Reader,
    records: Path,
    manifest: Manifest,
    split: Split,
    boxes: Mapping[str, Corners | None] | None = None,
) -> Iterator[Record]:
    """A split's crops. A text without a box is cut where `boxes` or else the reader puts it.

    `boxes` are a trained model's. Where neither finds a text, its record is the whole photograph.
    """
    stored, whole = read_records(manifest.checked_shards(records, split)), manifest.photographs
    if not (whole and whole.unboxed.get(split) and reader.finds_text):
        return stored

    def cuts(photograph: Photograph) -> list[tuple[str, Pixels]]:
        places = {text.key: (boxes or {}).get(key_mark(text.key)) for text in photograph.unboxed}
        if not all(places.values()):
            read = {row.key: row.reading.box for row in _scored(reader, photograph)}
            places = {key: box or read[key] for key, box in places.items()}
        image = Pyramid(photograph.image)
        return [(key, crop_pixels(image, box, manifest)) for key, box in places.items() if box]

    each = on_all_cores(cuts, read_photographs(whole.checked_shards(records, split)))
    cut = dict(chain.from_iterable(tracked(each, "cutting", whole.counts[split])))
    return (replace(record, pixels=cut.get(record.key, record.pixels)) for record in stored)


def unboxed_keys(records: Path, manifest: Manifest) -> set[str]:
    """Of the test texts without a box, whose records hold a whole photograph as one line."""
    shards = manifest.photographs.checked_shards(records, "test") if manifest.photographs else []
    return {text.key for each in read_photographs(shards) for text in each.unboxed}


def in_true_boxes(reader: Reader, records: Path, manifest: Manifest) -> Iterator[Scored]:
    """The test split's crops."""
    unboxed = unboxed_keys(records, manifest)
    return (row for row in _read_crops(reader, records, manifest, "test") if row.key not in unboxed)


def pairs_of(rows: Iterable[Scored]) -> list[Pair]:
    return [(row.text, row.reading.text) for row in rows]


def _scored(reader: Reader, photograph: Photograph) -> list[Scored]:
    """A lone text must be the one that `read` gives. Of several, each gets that in its place."""
    if len(photograph.texts) == 1:
        readings = [reader.read(photograph.image)]
    else:
        readings = reader.read_all(photograph.image)
    rows = []
    for placed in photograph.labelled:
        fitting = [each for each in readings if _is_at(each, placed)]
        # A reading that belongs to none of the texts stands for one that was missed.
        stray = [r for r in readings if not any(_is_at(r, other) for other in photograph.texts)]
        reading = next(iter(fitting + stray), NOT_FOUND)
        outcome: Outcome = "misread" if fitting or placed.box is None else "wrong place"
        if reading.text == placed.text:
            outcome = "right"
        elif not reading.box:
            outcome = "not found"
        box = reading.box and as_corners(np.multiply(reading.box, photograph.scale))
        rows.append(Scored(placed.key, placed.text or "", reading, outcome, box))
    return rows


def _is_at(reading: Reading, placed: PlacedText) -> bool:
    if (box := placed.box) is None:
        return reading.text == placed.text
    return bool(reading.box) and overlap(box, np.array(reading.box))
