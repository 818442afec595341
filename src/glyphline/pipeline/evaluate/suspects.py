"""Ranking the samples of all splits by how likely their labels are to be wrong."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from glyphline.core.progress import tracked
from glyphline.core.threads import on_all_cores
from glyphline.files.spreadsheets import write_csv
from glyphline.images.boxes import corner_cells
from glyphline.images.decoding import preprocess, to_image
from glyphline.images.preprocessing import WHOLE, unpadded
from glyphline.images.samples import Record, Split, glyphs_of
from glyphline.model.sample_facts import SampleFacts
from glyphline.model_info import key_mark
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.views import read_views
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.records.summary import load_old_texts, withdrawn_keys
from glyphline.report import PHOTOGRAPH_SUSPECT_COLUMNS, SUSPECT_COLUMNS
from glyphline.report.boxes import NOT_FOUND
from glyphline.report.evaluation import blamed_glyph
from glyphline.report.held_out import HeldOutReading
from glyphline.report.readings import Place

_MAX_SCORE = 99.0  # the score of a label that the model cannot spell at all
_LOSS_AT_FULL_SCORE, _MIN_PROBABILITY = 8.0, 1e-30  # under cross-validation
_NOT_FOUND_SCORE = 10.0  # at least, of a label that training did not find in its photograph


class Suspect(NamedTuple):
    key: str
    text: str
    reading: str
    score: float  # from the label's loss: see `rank_suspects`
    split: Split
    probability: float = 0.0  # the model's own probability for its reading
    not_found: bool = False  # whether training looked for its text in vain
    held_out: bool = False  # whether the reading is that of a fold, which had not seen it

    @property
    def glyph(self) -> str | None:
        return blamed_glyph(self.key, self.text, self.reading)


def by_glyph(suspects: Iterable[Suspect]) -> dict[Suspect, int]:
    """One for each misread source glyph, with its number of captchas. Other samples count 1."""
    firsts, counts = dict[object, Suspect](), Counter[Suspect]()
    for suspect in suspects:
        counts[firsts.setdefault(suspect.glyph or suspect, suspect)] += 1
    return counts


def rank_suspects(
    model: OnnxModel,
    shards: Mapping[Split, Sequence[Path]],
    manifest: Manifest,
    facts: SampleFacts,
    missing: Container[str] = (),
    not_found: Container[str] = (),
) -> list[Suspect]:
    """`facts` are those of the training, if that used these records.

    `missing` has the keys of the texts without any box, whose records cannot be read, and
    `not_found` those that training searched for in vain.
    """
    alphabet, info = model.alphabet, model.info
    search, cross_validated = model.default_search(), len(facts.held_out) > manifest.counts["val"]

    def weighted(loss: float, confidence: float) -> float:
        """From few labels, many right ones have a high loss. A sure reading against one is rare."""
        return loss * confidence**2 / _LOSS_AT_FULL_SCORE if loss < _MAX_SCORE else loss

    def held_out(split: Split, record: Record, stored: HeldOutReading) -> Suspect:
        reading, missed = stored.read_with(info), record.key in not_found
        loss = -math.log(max(stored.label_probability, _MIN_PROBABILITY))
        worst = max(_NOT_FOUND_SCORE * missed, weighted(loss, reading.confidence))
        return Suspect(record.key, record.text, reading.text, worst, split, 0, missed, True)

    def judged(split: Split, record: Record) -> Suspect:
        missed = record.key in not_found
        if cross_validated and (stored := facts.held_out.get(key_mark(record.key))):
            return held_out(split, record, stored)
        if record.key in missing:
            return Suspect(record.key, record.text, "", _NOT_FOUND_SCORE, split, 0, missed)
        inside = record.pixels[unpadded(record.pixels) if info.trims_padding else WHOLE]
        pixels = preprocess(to_image(inside), info.height, info.channels)
        unseen = split != "train"
        views, found = read_views(pixels, model, search, info.multi_view and unseen, not unseen)
        best = next(iter(found), None)
        reading, loss = alphabet.text(best.labels) if best else "", _MAX_SCORE
        if best and reading == record.text:
            loss = -best.log_probability
        elif alphabet.spells(record.text):
            loss = -search.scored(
                alphabet.encode(record.text), [v.log_probs for v in views]
            ).log_probability
        probability = float(np.exp(best.log_probability)) if best and reading else 0.0
        if cross_validated:
            loss = weighted(
                loss, info.calibration.text.of_one(probability) if info.calibration else probability
            )
        else:
            loss = max(loss, facts.hard_samples.get(key_mark(record.key), 0))
        worst = max(_NOT_FOUND_SCORE * missed, loss)
        return Suspect(
            record.key, record.text, reading, min(worst, _MAX_SCORE), split, probability, missed
        )

    def each() -> Iterator[Suspect]:
        for split, files in shards.items():
            yield from on_all_cores(partial(judged, split), read_records(files))

    total = sum(manifest.counts[split] for split in shards)
    return sorted(tracked(each(), "checking labels", total), key=lambda row: (-row.score, row.key))


def write_suspects(
    path: Path, suspects: Sequence[Suspect], records: Path, places: Mapping[str, Place]
) -> None:
    """What corrections left out comes last, so that a new copy leaves it out again."""
    old_texts = load_old_texts(records)

    def old_text(key: str, text: str) -> str:
        """The source's label, to which alone a copied row applies."""
        if old_texts and len(glyphs := glyphs_of(key)) == len(text) > 0:
            return "".join(map(old_texts.get, glyphs, text))
        return old_texts.get(key, text)

    rows: list[tuple[object, ...]] = [
        (*row[:3], round(row.score, 3), row.split, old_text(*row[:2])) for row in suspects
    ]
    rows += [(key, "", "", 0.0, "left out", old_text(key, "")) for key in withdrawn_keys(records)]
    if places:
        reasons = {row.key: NOT_FOUND for row in suspects if row.not_found}
        boxes = {key: place.box for key, place in places.items()}
        rows = [(*r, reasons.get(str(r[0]), ""), *corner_cells(boxes.get(str(r[0])))) for r in rows]
    # Without a byte order mark, Excel garbles everything but ASCII.
    plain = all(str(cell).isascii() for row in rows for cell in row)
    write_csv(
        path,
        PHOTOGRAPH_SUSPECT_COLUMNS if places else SUSPECT_COLUMNS,
        rows,
        numbers=True,
        encoding="utf-8" if plain else "utf-8-sig",
    )
