"""What a model reads in each record."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from glyphline.core.progress import tracked
from glyphline.core.samples import Record
from glyphline.core.threads import on_all_cores
from glyphline.reading.reader import Reader
from glyphline.records.shards import read_records


class Row(NamedTuple):
    """Of `readings.jsonl`."""

    key: str
    text: str
    reading: str
    confidence: float


def read_rows(reader: Reader, shards: Sequence[Path], count: int) -> list[Row]:
    def row(record: Record) -> Row:
        reading = reader.read(record.pixels)
        return Row(record.key, record.text, reading.text, reading.confidence)

    return (
        list(tracked(on_all_cores(row, read_records(shards)), "reading", count)) if shards else []
    )
