"""`provenance.jsonl`: which image each sample is, what belongs with it, and how it got its label.

Cross-validation keeps related samples in one fold by it, and a later model's records are matched
with what an earlier model was trained on.
"""

import json
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from glyphline.core.errors import GlyphlineError
from glyphline.files.stored import has_sha256
from glyphline.images.samples import Split, glyphs_of
from glyphline.records.manifest import Manifest

FILE = "provenance.jsonl"

# A picked image is harder than most, and a model's label would score a model against itself.
Origin: TypeAlias = Literal["fair", "picked", "model"]


class Provenance(NamedTuple):
    """Of one sample of the source, which for composed captchas is a glyph."""

    key: str
    split: Split
    origin: Origin
    group: str  # a hash, or empty
    marks: list[str]  # hashes of its image, which it shares with copies. The first is its own.

    def line(self) -> str:
        return json.dumps(self._asdict()) + "\n"


def has_provenance(manifest: Manifest) -> bool:
    """The records of earlier releases have none."""
    return FILE in (manifest.files or ())


def read_provenance(records: Path, manifest: Manifest, *splits: Split) -> Iterator[Provenance]:
    if not (sha256 := (manifest.files or {}).get(FILE)):
        return
    if not has_sha256(path := records / FILE, sha256):
        raise GlyphlineError(
            f"{path} is missing or damaged. Delete what is left of it, and run `glyphline convert` "
            "again."
        )
    with path.open(encoding="utf-8") as lines:
        rows = (Provenance(**json.loads(line)) for line in lines)
        yield from (row for row in rows if row.split in splits)


def seen_keys(rows: Iterable[Provenance], trained_on: str | None) -> set[str]:
    """Of the `rows` whose images a model was `trained_on`, as far as it has a record of that."""
    marks = set((trained_on or "").split())
    return {row.key for row in rows if not marks.isdisjoint(row.marks)}


def is_among(key: str, keys: Set[str]) -> bool:
    """A composed captcha is, if any of its glyphs is."""
    return key in keys or not keys.isdisjoint(glyphs_of(key))
