"""A second model on the same test samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from glyphline import report
from glyphline.core.errors import GlyphlineError
from glyphline.core.spreadsheets import write_csv
from glyphline.pipeline.evaluate.rows import Row, read_rows
from glyphline.reading.reader import Reader
from glyphline.records.manifest import Manifest
from glyphline.report.comparison import Difference

_COLUMNS = ("key", "text", "reading", "other_reading")


class Rival(NamedTuple):
    model: Path
    records: Path  # of the same samples, at the size that this model takes if that is known


def compare(ours: Sequence[Row], rival: Rival, folder: Path) -> Difference:
    """Also lists, in `folder`, the samples that the two read differently."""
    manifest = Manifest.load(rival.records)
    shards = manifest.checked_shards(rival.records, "test")
    rows = read_rows(Reader(rival.model), shards, manifest.counts["test"])
    if [row.key for row in rows] != [row.key for row in ours]:
        raise GlyphlineError("Some images are too wide for one of the models. Leave those out.")
    pairs = zip(ours, rows, strict=True)
    differing = [(*own[:3], other.reading) for own, other in pairs if own.reading != other.reading]
    write_csv(folder / report.DIFFERENCES_FILE, _COLUMNS, differing, True, "utf-8-sig")
    theirs, own_pairs = ([(row.text, row.reading) for row in each] for each in (rows, ours))
    return Difference.of(theirs, own_pairs)
