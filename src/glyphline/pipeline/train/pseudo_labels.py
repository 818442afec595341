"""Pseudo-labels: a teacher labels the unlabelled images, and is scored beside its student."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from glyphline.core.labels import MODEL_LABELLED, reordered
from glyphline.core.progress import tracked
from glyphline.core.scores import Candidate, score
from glyphline.core.threads import on_all_cores
from glyphline.files.spreadsheets import write_csv
from glyphline.images.boxes import Box, Corners, as_corners, lengthened
from glyphline.images.decoding import Pixels, to_pixels
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import Record
from glyphline.images.thumbnails import NEAR_COPY, Thumbnail, thumbnail
from glyphline.model_info import Pretrained
from glyphline.pipeline.train.record_set import NO_KEY, SAMPLED, RecordSet
from glyphline.reading.confidence import contrast, least_contrast
from glyphline.reading.locator import Locator
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.reading.views import read_views
from glyphline.records.manifest import Manifest
from glyphline.records.photographs import Photograph, crop_pixels, read_photographs
from glyphline.records.shards import read_records
from glyphline.tracking.outbox import Call

log = logging.getLogger(__name__)

_MAX_LABELLED = 20_000  # unlabelled images that a teacher reads
_MIN_CONFIDENCE = 0.7
_PROPOSALS = 4  # in a whole photograph
_MAX_SCORED = 500  # test images
_COLUMNS = "key", "text", "confidence", "label_source"


class PseudoLabel(NamedTuple):
    text: str
    confidence: float
    upside_down: bool
    box: Corners | None = None  # in a whole photograph


class PseudoLabels(BaseModel):
    """All that a teacher hands to its student. Checkpoints hold it, so no teacher runs twice."""

    labels: dict[str, PseudoLabel]  # by the key of an unlabelled record
    offered: int  # unlabelled images that the teacher read
    alphabet: str
    both_ways_up: bool
    upside_down: list[str]  # keys of the labelled images
    pretrained: Pretrained | None
    compared: list[Candidate]
    log: list[Call]  # the teacher's, which may not have reached the store

    def records(self, folder: Path, manifest: Manifest) -> Iterator[Record]:
        """Upright. They get no key, which could be a labelled record's too."""
        for image in _unlabelled(folder, manifest):
            if label := self.labels.get(image.key):
                pixels = _pixels(image, label.box, manifest)
                text = reordered(label.text) if manifest.preprocessing.right_to_left else label.text
                yield Record(NO_KEY, text, pixels[::-1, ::-1] if label.upside_down else pixels)

    def write_csv(self, path: Path) -> None:
        rows = ((key, *label[:2], MODEL_LABELLED) for key, label in self.labels.items())
        write_csv(path, _COLUMNS, rows, numbers=True, encoding="utf-8-sig")


def confident(
    model: OnnxModel,
    locator: Locator | None,
    records: Path,
    manifest: Manifest,
    labelled: RecordSet,
) -> tuple[dict[str, PseudoLabel], int]:
    """The readings that the teacher is confident of, by key, and how many images it read."""
    if not (unlabelled := manifest.unlabelled) or not unlabelled.count:
        return {}, 0
    search, count = model.default_search(), min(unlabelled.count, _MAX_LABELLED)
    blank = least_contrast([contrast(r.pixels) for r in islice(labelled, SAMPLED)])

    held_out = _held_out_photographs(records, manifest) if unlabelled.photographs else {}

    def label(record: Record | Photograph) -> tuple[str, PseudoLabel | None]:
        box = None
        if isinstance(record, Photograph) and not (box := _sure_box(locator, record)):
            return record.key, None
        pixels = _pixels(record, box, manifest)
        if contrast(pixels) <= blank:  # in which a network may be sure of some text
            return record.key, None
        views, found = read_views(pixels, model, search, once=True)
        text = model.alphabet.text(found[0].labels) if found else ""
        if not text.strip() or (confidence := math.exp(found[0].log_probability)) < _MIN_CONFIDENCE:
            return record.key, None
        alike = held_out.get(text.strip(), ())
        if isinstance(record, Photograph) and any(
            each @ _thumbnail(record) >= NEAR_COPY for each in alike
        ):
            return record.key, None
        upside_down = (views[0].pitch < 0) != model.alphabet.right_to_left
        return record.key, PseudoLabel(text.strip(), round(confidence, 3), upside_down, box)

    images = islice(_unlabelled(records, manifest), count)
    readings = tracked(on_all_cores(label, images), "labelling", count)
    labels = {key: found for key, found in readings if found}
    read = f"the first {count:,}" if count < unlabelled.count else f"{count:,}"
    log.info(
        "The teacher reads %s of %s unlabelled images with confidence. The student will train on "
        "those pseudo-labels.",
        *(f"{len(labels):,}", read),
    )
    return labels, count


def scored(
    name: str, model: OnnxModel, records: Path, manifest: Manifest, kept: bool = False
) -> list[Candidate]:
    """On the test split, if there is one. Nothing is decided by it."""
    if not (count := min(manifest.counts["test"], _MAX_SCORED)):
        return []
    tests = list(islice(read_records(manifest.checked_shards(records, "test")), count))
    (reader := Reader(model)).read_crop(tests[0].pixels)  # the first reading is slow
    started = time.perf_counter()
    pairs = [(r.text, reader.read_crop(r.pixels).text) for r in tracked(tests, "comparing", count)]
    milliseconds = round(1000 * (time.perf_counter() - started) / count, 1)
    candidate = Candidate(
        name=name,
        score=score(pairs),
        images="test images",
        kept=kept,
        megabytes=round(len(model.content) / 1e6, 2),
        milliseconds=milliseconds,
    )
    log.info("%s.", candidate)
    return [candidate]


def _unlabelled(records: Path, manifest: Manifest) -> Iterator[Record | Photograph]:
    if not (unlabelled := manifest.unlabelled):
        return iter(())
    read = read_photographs if unlabelled.photographs else read_records
    return read(unlabelled.checked_shards(records))


def _pixels(image: Record | Photograph, box: Corners | None, manifest: Manifest) -> Pixels:
    if isinstance(image, Record):
        return image.pixels
    assert box
    return crop_pixels(Pyramid(image.image), box, manifest)


def _sure_box(locator: Locator | None, photograph: Photograph) -> Corners | None:
    for found in locator.find(Pyramid(photograph.image), _PROPOSALS)[:1] if locator else ():
        box = lengthened(found.corners, found.margin)
        whole = Box.of(box).lies_in(photograph.size) and not found.is_cut_off(photograph.size)
        if whole and found.chance * found.upright >= _MIN_CONFIDENCE:
            return as_corners(box)
    return None


def _held_out_photographs(records: Path, manifest: Manifest) -> dict[str, list[Thumbnail]]:
    """By text, as a fixed camera's photographs look alike without being copies."""
    stored = manifest.photographs
    assert stored
    shards = stored.checked_shards(records, "val", "test")
    by_text = defaultdict(list)
    for photograph in read_photographs(shards):
        for each in photograph.labelled:
            by_text[each.text or ""].append(_thumbnail(photograph))
    return by_text


def _thumbnail(photograph: Photograph) -> Thumbnail:
    return thumbnail(to_pixels(Pyramid(photograph.image).level(min(photograph.size) / 100)))
