"""Ranking the samples of all splits by how likely their labels are to be wrong."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from glyphline.core.progress import tracked
from glyphline.core.threads import on_all_cores
from glyphline.files.spreadsheets import write_csv
from glyphline.images.decoding import preprocess, to_image
from glyphline.images.preprocessing import WHOLE, unpadded
from glyphline.images.samples import Record, Split, glyphs_of
from glyphline.model_info import key_mark
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.views import read_views
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.records.summary import load_old_texts, withdrawn_keys
from glyphline.report import SUSPECT_COLUMNS
from glyphline.report.evaluation import blamed_glyph

_MAX_SCORE = 99.0  # the score of a label that the model cannot spell at all


class Suspect(NamedTuple):
    key: str
    text: str
    reading: str
    score: float  # the label's loss now, or its excess loss during training if that is higher
    split: Split
    probability: float = 0.0  # the model's own probability for its reading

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
    hard_samples: Mapping[str, float],
) -> list[Suspect]:
    """`hard_samples` has the excess losses from training, if that used these records."""
    alphabet, info = model.alphabet, model.info
    search = model.default_search()

    def judged(split: Split, record: Record) -> Suspect:
        inside = record.pixels[unpadded(record.pixels) if info.trims_padding else WHOLE]
        pixels = preprocess(to_image(inside), info.height, info.channels)
        held_out = split != "train"
        views, found = read_views(pixels, model, search, info.multi_view and held_out, not held_out)
        best = next(iter(found), None)
        reading, loss = alphabet.text(best.labels) if best else "", _MAX_SCORE
        if best and reading == record.text:
            loss = -best.log_probability
        elif alphabet.spells(record.text):
            loss = -search.scored(
                alphabet.encode(record.text), [v.log_probs for v in views]
            ).log_probability
        worst = max(0.0, loss, hard_samples.get(key_mark(record.key), 0))
        probability = float(np.exp(best.log_probability)) if best and reading else 0.0
        return Suspect(record.key, record.text, reading, min(worst, _MAX_SCORE), split, probability)

    def each() -> Iterator[Suspect]:
        for split, files in shards.items():
            yield from on_all_cores(partial(judged, split), read_records(files))

    total = sum(manifest.counts[split] for split in shards)
    return sorted(tracked(each(), "checking labels", total), key=lambda row: (-row.score, row.key))


def write_suspects(path: Path, suspects: Sequence[Suspect], records: Path) -> None:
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
    # Without a byte order mark, Excel garbles everything but ASCII.
    plain = all(str(cell).isascii() for row in rows for cell in row)
    write_csv(path, SUSPECT_COLUMNS, rows, numbers=True, encoding="utf-8" if plain else "utf-8-sig")
