"""What a model reads in each record."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from glyphline.core.progress import tracked
from glyphline.reading.reader import Reader
from glyphline.records.shards import read_records


class Row(NamedTuple):
    """Of `readings.jsonl`."""

    key: str
    text: str
    reading: str
    confidence: float


def read_rows(reader: Reader, shards: Sequence[Path], count: int) -> list[Row]:
    records = tracked(read_records(shards), "reading", count) if shards else ()
    readings = ((record, reader.read(record.pixels)) for record in records)
    return [Row(record.key, record.text, read.text, read.confidence) for record, read in readings]
