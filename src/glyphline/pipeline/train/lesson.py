"""What a teacher hands on to its student: the unlabelled images that it is sure of."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from glyphline.core.labels import reordered
from glyphline.core.scores import Candidate
from glyphline.files.spreadsheets import write_csv
from glyphline.images.samples import Record
from glyphline.model_info import Pretrained
from glyphline.pipeline.train.rehearsal import NO_KEY
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.tracking.outbox import Call

_COLUMNS = "key", "text", "confidence", "label_source"


class ModelLabel(NamedTuple):
    text: str
    confidence: float
    upside_down: bool


class Lesson(BaseModel):
    """Checkpoints hold it, so that a student that resumes needs no teacher."""

    labels: dict[str, ModelLabel]  # by the key of an unlabelled record
    offered: int  # unlabelled images that the teacher read
    alphabet: str
    both_ways_up: bool
    upside_down: list[str]  # keys of the labelled images
    steps: int  # that the teacher trained for
    pretrained: Pretrained | None
    compared: list[Candidate]
    log: list[Call]  # the teacher's, which may not have reached the store

    def records(self, folder: Path, manifest: Manifest) -> Iterator[Record]:
        """Upright. They get no key, which could be a labelled record's too."""
        shards = manifest.unlabelled.checked_shards(folder) if manifest.unlabelled else []
        for record in read_records(shards):
            if label := self.labels.get(record.key):
                pixels = record.pixels[::-1, ::-1] if label.upside_down else record.pixels
                text = reordered(label.text) if manifest.preprocessing.right_to_left else label.text
                yield replace(record, key=NO_KEY, text=text, pixels=pixels)

    def write_labels(self, path: Path) -> None:
        rows = ((key, *label[:2], "model-labelled") for key, label in self.labels.items())
        write_csv(path, _COLUMNS, rows, numbers=True, encoding="utf-8-sig")
