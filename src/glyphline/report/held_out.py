"""The evidence on a model: its readings of labels that it was not trained on, apart from the test.

A model that was refitted on all labels has those that `train` stored. Any other reads the
validation split.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pydantic import BaseModel

from glyphline.core.progress import tracked
from glyphline.reading.confidence import calibrated, recalibrated
from glyphline.reading.onnx_model import ExportedInfo, OnnxModel
from glyphline.reading.reader import Reader
from glyphline.reading.result import Character, Reading, Reason
from glyphline.records.manifest import Manifest
from glyphline.records.provenance import (
    Origin,
    has_provenance,
    is_among,
    read_provenance,
    seen_keys,
)
from glyphline.report.readings import Scored, read_split

MAX_READ = 10_000  # validation images


class HeldOutReading(BaseModel, frozen=True):
    """A label, as a model read it that had never seen it. Nothing here is calibrated."""

    mark: str  # of its image: see `Provenance`
    origin: Origin
    label: str
    text: str
    confidence: float
    characters: list[float]  # their confidences
    reason: Reason | None  # for doubt
    label_probability: float
    alternatives: list[tuple[str, float]]  # to a wrong text, for a pattern to choose from

    def read_with(self, info: ExportedInfo) -> Reading:
        """With the pattern and the calibration that `export` has added since."""
        text, confidence, characters, reason = (
            self.text,
            self.confidence,
            self.characters,
            self.reason,
        )
        if info.pattern and not re.fullmatch(info.pattern, text):
            texts = [*self.alternatives, (self.label, self.label_probability)]
            fitting = [each for each in texts if re.fullmatch(info.pattern, each[0])]
            text, confidence = max(fitting, key=lambda each: each[1], default=("", 0.0))
            confidence = calibrated(None, confidence, reason == "cut_off")
            characters, reason = [], reason if text else "no_fit"
        each = tuple(Character(*pair, 0.0) for pair in zip(text, characters, strict=False))
        reading = Reading(text, confidence, each, doubtful=bool(reason), reason=reason)
        return replace(reading, confidence=recalibrated(info.calibration, reading))


def fair_pairs(readings: Mapping[str, HeldOutReading]) -> list[tuple[str, str]]:
    return [(each.label, each.text) for each in readings.values() if each.origin == "fair"]


def held_out_rows(
    model: OnnxModel,
    records: Path,
    manifest: Manifest,
    stored: Mapping[str, HeldOutReading],
    trained_on: str | None,
) -> list[Scored]:
    """The fair ones of `stored`, or the validation images that it has not seen if those are more.

    No reading is doubtful for its confidence alone.
    """
    rows = [
        Scored(mark, each.label, reading, "right" if reading.text == each.label else "misread")
        for mark, each in stored.items()
        if each.origin == "fair" and (reading := each.read_with(model.info))
    ]
    is_known = trained_on is not None and has_provenance(manifest)
    if not manifest.counts["val"] or (model.info.last_fit and not is_known):
        return rows
    seen = seen_keys(read_provenance(records, manifest, "val"), trained_on)
    if not manifest.composed and manifest.counts["val"] - len(seen) <= len(rows):
        return rows
    reader, count = Reader(model, min_confidence=0), min(manifest.counts["val"], MAX_READ)
    unseen = read_split(reader, records, manifest, "val", lambda key: not is_among(key, seen))
    return max(rows, list(tracked(islice(unseen, count), "validating", count)), key=len)
