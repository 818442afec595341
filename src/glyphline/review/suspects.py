"""Ranking the samples of all splits by how likely their labels are to be wrong."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from glyphline.data.manifest import Manifest
from glyphline.data.records import read_records
from glyphline.data.sample import Record, Split
from glyphline.data.skipped import WITHDRAWN
from glyphline.data.summary import SKIPPED_FILE
from glyphline.images import fit, to_image
from glyphline.progress import tracked
from glyphline.reading.formats import allowed_texts
from glyphline.reading.model_info import key_mark
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.search import Search
from glyphline.spreadsheets import kept_as_text
from glyphline.text import unguarded, write_csv

_IMPOSSIBLE = 99.0  # the score of a label that the model cannot spell at all


class Suspect(NamedTuple):
    key: str
    text: str
    reading: str
    score: float  # the label's loss, or if more, how far that lay above the usual in training
    split: Split


def rank_suspects(
    model: OnnxModel, shards: Mapping[Split, Sequence[Path]], manifest: Manifest
) -> list[Suspect]:
    alphabet, info = model.alphabet, model.info
    search = Search(alphabet.spelling, allowed_texts(alphabet, info.pattern), None, 1)
    hard = info.hard_samples if info.data_hash == manifest.data_hash else {}

    def judged(split: Split, record: Record) -> Suspect:
        log_probs = model.log_probs(fit(to_image(record.pixels), info.height, info.channels))
        best = next(iter(search.best([log_probs])), None)
        reading, loss = alphabet.text(best.labels) if best else "", _IMPOSSIBLE
        if best and reading == record.text:
            loss = -best.log_probability
        elif alphabet.spells(record.text):
            loss = -alphabet.spelling.log_probability(alphabet.encode(record.text), log_probs)
        worst = max(0.0, loss, hard.get(key_mark(record.key), 0))
        return Suspect(record.key, record.text, reading, min(worst, _IMPOSSIBLE), split)

    def each() -> Iterator[Suspect]:
        for split, files in shards.items():
            yield from (judged(split, record) for record in read_records(files))

    total = sum(manifest.counts[split] for split in shards)
    return sorted(tracked(each(), "checking labels", total), key=lambda one: (-one.score, one.key))


def write_suspects(path: Path, suspects: Sequence[Suspect], records: Path) -> None:
    """What corrections left out comes last, so that a new copy leaves it out again."""
    rows: list[tuple[object, ...]] = [one._replace(score=round(one.score, 3)) for one in suspects]
    rows += [(key, "", "", 0.0, "left out") for key in _withdrawn(records / SKIPPED_FILE)]
    # Without a byte order mark, Excel garbles everything but ASCII.
    plain = all(str(cell).isascii() for row in rows for cell in row)
    write_csv(path, Suspect._fields, rows, kept_as_text, "utf-8" if plain else "utf-8-sig")


def _withdrawn(skipped: Path) -> list[str]:
    if not skipped.is_file():
        return []
    with skipped.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.DictReader(file)
        return [unguarded(row.get("key", "")) for row in rows if row.get("reason") == WITHDRAWN]
