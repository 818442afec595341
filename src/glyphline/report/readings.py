"""Reading a split's labelled samples as a user would meet them: photographs whole, crops as such.

Calibration, `evaluate` and promotion all score through this.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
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
KeyFilter: TypeAlias = Callable[[str], bool]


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


def read_split(
    reader: Reader, records: Path, manifest: Manifest, split: Split, wanted: KeyFilter = bool
) -> Iterator[Scored]:
    read = read_whole if is_end_to_end(reader, manifest) else read_crops
    return read(reader, records, manifest, split, wanted)


def read_whole(
    reader: Reader, records: Path, manifest: Manifest, split: Split, wanted: KeyFilter = bool
) -> Iterator[Scored]:
    assert manifest.photographs
    photographs = read_photographs(manifest.photographs.checked_shards(records, split))
    some = (each for each in photographs if any(wanted(text.key) for text in each.labelled))
    each = on_all_cores(partial(scored_photograph, reader), some)
    return (row for rows in each for row in rows if wanted(row.key))


def read_crops(
    reader: Reader, records: Path, manifest: Manifest, split: Split, wanted: KeyFilter = bool
) -> Iterator[Scored]:
    crops = read_records(manifest.checked_shards(records, split))
    return on_all_cores(partial(scored_crop, reader), (r for r in crops if wanted(r.key)))


def scored_crop(reader: Reader, record: Record) -> Scored:
    reading = reader.read_crop(record.pixels)
    return Scored(
        record.key, record.text, reading, "right" if reading.text == record.text else "misread"
    )


class Place(NamedTuple):
    """Of a labelled text in a whole photograph."""

    box: Corners | None  # in the source's photograph
    pixels: Pixels | None  # what is there, unless the text's record holds that already


def places_of(
    reader: Reader,
    records: Path,
    manifest: Manifest,
    split: Split,
    made: Mapping[str, Corners | None] | None = None,
) -> dict[str, Place]:
    """By key: the source's box, or else one that training `made`, or else the reader's."""

    def places(photograph: Photograph) -> list[tuple[str, Place]]:
        own = {
            t.key: t.corners or (made or {}).get(key_mark(t.key))
            for t in photograph.labelled
            if not t.is_crop
        }
        unboxed = {text.key for text in photograph.unboxed}
        if not all(map(own.get, unboxed)):
            read = {row.key: row.reading.box for row in scored_photograph(reader, photograph)}
            own = {key: box or read[key] for key, box in own.items()}
        return [
            (
                key,
                Place(
                    box and as_corners(np.multiply(box, photograph.scale)),
                    crop_pixels(Pyramid(photograph.image), box, manifest)
                    if box and key in unboxed
                    else None,
                ),
            )
            for key, box in own.items()
        ]

    if not (whole := manifest.photographs):
        return {}
    each = on_all_cores(places, read_photographs(whole.checked_shards(records, split)))
    return dict(chain.from_iterable(tracked(each, "cutting", whole.counts[split])))


def cut_at(places: Mapping[str, Place], stored: Iterable[Record]) -> Iterator[Record]:
    """A text without any box keeps its record, which holds the whole photograph."""
    for record in stored:
        pixels = places[record.key].pixels if record.key in places else None
        yield record if pixels is None else replace(record, pixels=pixels)


def text_records(
    reader: Reader, records: Path, manifest: Manifest, split: Split
) -> Iterator[Record]:
    """A split's crops. A text without a box is cut where the reader finds it."""
    unboxed = manifest.photographs and manifest.photographs.unboxed.get(split)
    places = places_of(reader, records, manifest, split) if unboxed else {}
    return cut_at(places, read_records(manifest.checked_shards(records, split)))


def unboxed_keys(records: Path, manifest: Manifest) -> set[str]:
    """Of the test texts without a box, whose records hold a whole photograph as one line."""
    shards = manifest.photographs.checked_shards(records, "test") if manifest.photographs else []
    return {text.key for each in read_photographs(shards) for text in each.unboxed}


def in_true_boxes(reader: Reader, records: Path, manifest: Manifest) -> Iterator[Scored]:
    """The test split's crops."""
    unboxed = unboxed_keys(records, manifest)
    return read_crops(reader, records, manifest, "test", lambda key: key not in unboxed)


def pairs_of(rows: Iterable[Scored]) -> list[Pair]:
    return [(row.text, row.reading.text) for row in rows]


def scored_photograph(reader: Reader, photograph: Photograph) -> list[Scored]:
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
