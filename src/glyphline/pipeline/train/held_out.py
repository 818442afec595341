"""Reading labels with the models that never saw them, just as the exported model would."""

import logging
from collections.abc import Iterator, Sequence, Set
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import onnx

from glyphline.core.progress import tracked
from glyphline.core.quiet_tensorflow import keras
from glyphline.core.starts import FEW_IMAGES
from glyphline.core.threads import on_all_cores
from glyphline.images.decoding import Pixels
from glyphline.images.samples import Record, Split
from glyphline.model_info import ModelInfo
from glyphline.pipeline.train.starts import Start
from glyphline.pipeline.train.training_data import TrainingData
from glyphline.reading.locator import Locator
from glyphline.reading.onnx_model import METADATA_KEY, ExportedInfo, OnnxModel
from glyphline.reading.reader import Reader
from glyphline.reading.usual_format import gains_from_usual_format, usual_format
from glyphline.records.manifest import Manifest
from glyphline.records.photographs import Photograph, read_photographs
from glyphline.records.provenance import Provenance, is_among, read_provenance, seen_keys
from glyphline.records.shards import read_records
from glyphline.report.held_out import HeldOutReading
from glyphline.report.readings import KeyFilter, Scored, scored_crop, scored_photograph

log = logging.getLogger(__name__)

_ALTERNATIVES = 8
_MAX_VALIDATED = 500  # images, where they only compare a model with its start


class Fold(NamedTuple):
    keys: Set[str]  # of the labels that both were trained without
    model: OnnxModel
    locator: Locator | None


def exported(
    network: keras.Model,
    start: Start,
    info: ModelInfo,
    data: TrainingData,
    held_out: Set[str] = frozenset(),
) -> OnnxModel:
    """It reads crops as the file from `export` would, but is not calibrated.

    Its format prior leaves out the labels with the keys `held_out`.
    """
    usual, pretrained = None, bool(start.base_cell_height or start.is_ppocr)
    if gains_from_usual_format(info, pretrained, data.train.count):
        labels = [r.text for r in islice(data.labelled, 2 * FEW_IMAGES) if r.key not in held_out]
        usual = usual_format(labels, start.texts)
    model = start.to_onnx(network)
    facts = ExportedInfo(**info.model_dump(exclude={"locator"}), usual_format=usual)
    onnx.helper.set_model_props(model, {METADATA_KEY: facts.model_dump_json()})
    return OnnxModel(model.SerializeToString(), "The model")


class Unseen:
    """The labels that the start was not trained on, by which a fold can therefore be scored."""

    def __init__(
        self, records: Path, stored: Manifest, start: Start, folds: Sequence[Set[str]]
    ) -> None:
        """`stored` is the records' own manifest, whose photographs have no model-made boxes."""
        self._records, self._stored, self._cut = records, stored, start.manifest
        self.splits: list[Split] = ["val", "train"] if folds[1:] else ["val"]
        if start.trained_on is None:
            self.splits = [] if start.last_fit else ["val"]
            log.warning(
                "The earlier model has no record of its images, so only the %s split is known to "
                "be new to it.",
                "validation" if self.splits else "test",
            )
        rows = list(read_provenance(records, stored, *self.splits))
        self._seen, self._rows = seen_keys(rows, start.trained_on), {row.key: row for row in rows}
        self._earlier = {each.mark: each for each in start.held_out}
        if self._seen:
            log.warning(
                "The earlier model was trained on %s of these images, so they cannot be held out, "
                "and flatter any validation score.",
                f"{len(self._seen):,}",
            )
        self._limit = None if folds else _MAX_VALIDATED

    def crops(self) -> Iterator[Record]:
        each = (read_records(self._cut.checked_shards(self._records, s)) for s in self.splits)
        unseen = (r for records in each for r in records if not is_among(r.key, self._seen))
        return islice(unseen, self._limit)

    def read_by(self, folds: Sequence[Fold], details: bool = True) -> dict[str, HeldOutReading]:
        """By key. A text that training did not find is in no fold, and goes with the first.

        `details` adds the label's probability and the alternatives of each wrong reading.
        """
        others = set[str]().union(*(fold.keys for fold in folds[1:]))
        readings = self._read(folds[0], lambda key: key not in others, details)
        for fold in folds[1:]:
            readings |= self._read(fold, fold.keys.__contains__, details)
        return readings

    def inherited(self) -> dict[str, HeldOutReading]:
        """By key: the start's held-out readings of the other labels, unless those have changed."""
        if not self._earlier:
            return {}
        each = (read_records(self._stored.checked_shards(self._records, s)) for s in self.splits)
        seen = (record for records in each for record in records if record.key in self._seen)
        found = ((r, self._earlier.get(self._provenance(r.key).marks[0])) for r in seen)
        return {r.key: reading for r, reading in found if reading and reading.label == r.text}

    def is_fair(self, key: str) -> bool:
        return self._provenance(key).origin == "fair"

    def _read(self, fold: Fold, is_own: KeyFilter, details: bool) -> dict[str, HeldOutReading]:
        model = fold.model
        model.locator = fold.locator
        reader = Reader(model)

        def wanted(key: str) -> bool:
            return is_own(key) and not is_among(key, self._seen)

        def read(image: Record | Photograph) -> list[tuple[str, HeldOutReading]]:
            return [
                (row.key, self._reading(row, line if details else None, model))
                for row, line in _with_lines(reader, model, image)
                if wanted(row.key)
            ]

        images: Iterator[Record | Photograph] = (r for r in self.crops() if wanted(r.key))
        if fold.locator and (whole := self._stored.photographs):
            each = read_photographs(whole.checked_shards(self._records, *self.splits))
            some = (p for p in each if any(wanted(text.key) for text in p.labelled))
            images = islice(some, self._limit)
        found = tracked(on_all_cores(read, images), "reading held-out labels", None)
        return dict(chain.from_iterable(found))

    def _provenance(self, key: str) -> Provenance:
        """A composed captcha has none of its own, nor have the records of earlier releases."""
        return self._rows.get(key) or Provenance(key, "val", "fair", "", [""])

    def _reading(self, row: Scored, line: Pixels | None, model: OnnxModel) -> HeldOutReading:
        reading, source = row.reading, self._provenance(row.key)
        probability, alternatives = reading.confidence * (right := row.outcome == "right"), []
        if line is not None and not right and model.alphabet.spells(row.text):
            probability = Reader(model, words=[row.text]).read_crop(line).confidence
            ranked = Reader(model, top=_ALTERNATIVES).read_crop(line).alternatives
            alternatives = [(text, _short(confidence)) for text, confidence in ranked]
        return HeldOutReading(
            mark=source.marks[0],
            origin=source.origin,
            label=row.text,
            text=reading.text,
            confidence=_short(reading.confidence),
            characters=[_short(each.confidence) for each in reading.characters],
            reason=reading.reason,
            label_probability=_short(probability),
            alternatives=alternatives,
        )


def _with_lines(
    reader: Reader, model: OnnxModel, image: Record | Photograph
) -> list[tuple[Scored, Pixels | None]]:
    """Each with the pixels that were read, if a text was found."""
    if isinstance(image, Record):
        return [(scored_crop(reader, image), image.pixels)]
    rows = scored_photograph(reader, image)
    boxes = (None if row.outcome == "right" else row.reading.box for row in rows)
    return [
        (row, box and model.line(image.image, box)) for row, box in zip(rows, boxes, strict=True)
    ]


def _short(probability: float) -> float:
    return float(f"{probability:.7g}")
