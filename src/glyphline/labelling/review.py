"""Reviewing a report's suspect labels, into a corrections file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from glyphline import report
from glyphline.core.errors import GlyphlineError
from glyphline.files.image_files import has_image_suffix, is_special
from glyphline.files.spreadsheets import read_csv, unescape, unescape_number
from glyphline.images.boxes import Corners, as_corners
from glyphline.images.decoding import BadImageError, Pixels, decode, to_image, to_pixels
from glyphline.images.samples import SPLITS
from glyphline.images.thumbnails import thumbnail
from glyphline.labelling.job import Answer, Hints, Item, Job
from glyphline.labelling.sheet import CORRECTIONS, Sheet, open_sheet
from glyphline.labelling.suggesting import Suggestion
from glyphline.pipeline.convert.corrections import check_composed, check_outside
from glyphline.records.manifest import Manifest
from glyphline.records.photographs import photograph_at, photographs_from
from glyphline.records.shards import read_records
from glyphline.report import FIRST_SUSPECT_COLUMNS, PHOTOGRAPH_SUSPECT_COLUMNS, SUSPECT_COLUMNS
from glyphline.report.boxes import NOT_FOUND
from glyphline.report.evaluation import Evaluation, blamed_glyph
from glyphline.sources.label_history import Label

_MAX_SUSPECTS = 1000
_SHOWN = "label", "reading", "score", "split", "old_text", "not_found"  # of a suspect
_MIN_CORRELATION = 0.9  # of a file's thumbnail with its record's, if they show the same crop


class Suspect(NamedTuple):
    label: str
    reading: str
    score: float
    split: str
    pixels: Pixels
    old_text: str  # the source's label; empty if the report is too old to say
    not_found: bool = False  # in its photograph, by training
    box: Corners | None = None  # in the source's photograph
    photograph: tuple[Path, int] | None = None  # its shard, and its offset there


class Review(Job):
    kind = "review"

    def __init__(
        self, suspects: Mapping[str, Suspect], source: Path, sheet: Sheet, hints: Hints
    ) -> None:
        self._suspects = suspects
        super().__init__(source, list(suspects), sheet, hints)

    def image(self, name: str) -> Image.Image:
        """The source's file has more detail, unless the record is only a part of it."""
        if stored := self._suspects[name].photograph:
            return decode(photograph_at(*stored).image)
        pixels, path = self._suspects[name].pixels, self.folder / name
        if has_image_suffix(name) and not is_special(path):
            with suppress(BadImageError):
                original = decode(path)
                if thumbnail(to_pixels(original)) @ thumbnail(pixels) >= _MIN_CORRELATION:
                    return original
        return to_image(pixels)

    def suggestion(self, name: str, turns: int, box: Corners | None) -> Suggestion:
        suspect = self._suspects[name]
        if not suspect.photograph:
            return Suggestion(suspect.reading)
        stored = photograph_at(*suspect.photograph)
        place = suspect.box and as_corners(np.divide(suspect.box, stored.scale))
        return Suggestion(suspect.reading, box=place, size=stored.size)

    def item(self, name: str) -> Item:
        suspect = self._suspects[name]._asdict()
        return super().item(name) | {key: suspect[key] for key in _SHOWN}

    def _texts(self) -> list[str]:
        return []

    def _is_done(self, name: str, label: Label) -> bool:
        """A row copied from suspects.csv is not reviewed yet, nor is a label that has changed."""
        old_texts = {label.old_text, self._suspects[name].old_text} - {""}
        return bool(label.source) and len(old_texts) < 2

    def _to_store(self, answer: Answer, before: Label) -> Label:
        check_composed(answer.name, answer.text, "This correction")
        suspect = self._suspects[answer.name]
        # An old report lacks the source's label. One that a row has corrected is not that.
        known = before.old_text or ("" if before.text == suspect.label else suspect.label)
        return Label(answer.text, answer.source, old_text=suspect.old_text or known)


@contextmanager
def review(folder: Path, source: Path, out: Path, pattern: str | None) -> Iterator[Review]:
    evaluation = Evaluation.load(folder)
    check_outside(out, source if source != folder else None, "Choose another --out.")
    if not evaluation.records:
        raise GlyphlineError(
            f"{folder} scored a source, and keeps no images. Correct its label file with "
            "`glyphline label FOLDER`."
        )
    manifest = Manifest.load(records := folder / evaluation.records)
    if manifest.data_hash != evaluation.data_hash:
        raise GlyphlineError(f"The records have changed since {folder}. Run `dvc repro` first.")
    file = folder / report.SUSPECTS_FILE
    headers = PHOTOGRAPH_SUSPECT_COLUMNS, SUSPECT_COLUMNS, FIRST_SUSPECT_COLUMNS
    if not (rows := next(filter(None, (read_csv(file, header) for header in headers)), None)):
        raise GlyphlineError(f"{file} is missing or changed. Run `glyphline evaluate` again.")
    firsts: dict[str, list[str]] = {}  # one captcha corrects its glyph in all the others
    for row in (row for row in rows if row[4] in SPLITS and _is_flagged(row)):
        firsts.setdefault(blamed_glyph(*map(_cell, row[:3])) or row[0], row)
    misread_first = sorted(firsts.values(), key=lambda row: row[1] == row[2])
    wanted = {_cell(row[0]): row for row in misread_first[:_MAX_SUSPECTS]}
    if not wanted:
        raise GlyphlineError(f"{folder} flags no label, so there is nothing to review.")
    splits = [split for split in SPLITS if manifest.counts[split]]
    shards = [shard for split in splits for shard in manifest.checked_shards(records, split)]
    found = {record.key: record for record in read_records(shards) if record.key in wanted}
    whole = manifest.photographs
    photographs = {
        text.key: (shard, offset)
        for shard in (whole.checked_shards(records, *splits) if whole else ())
        for offset, photograph in photographs_from(shard)
        for text in photograph.labelled
        if text.key in wanted and not text.is_crop
    }
    suspects = {
        key: Suspect(
            found[key].text,
            _cell(reading),
            float(score),
            split,
            found[key].pixels,
            _cell("".join(more[:1])),
            more[1:2] == [NOT_FOUND],
            _corners(more[2:]),
            photographs.get(key),
        )
        for key, (_, _, reading, score, split, *more) in wanted.items()
        if key in found
    }
    hints = Hints(evaluation.pattern if pattern is None else pattern, manifest.alphabet)
    with open_sheet(out, CORRECTIONS) as sheet:
        yield Review(suspects, source, sheet, hints)


def _is_flagged(row: list[str]) -> bool:
    with suppress(ValueError):
        return float(row[3]) >= report.MIN_SUSPECT_SCORE
    return False


def _corners(cells: list[str]) -> Corners | None:
    with suppress(ValueError):
        return as_corners(np.array(cells, float).reshape(4, 2))
    return None


def _cell(stored: str) -> str:
    return unescape_number(unescape(stored))
