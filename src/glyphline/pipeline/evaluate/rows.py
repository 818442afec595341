"""What a model reads in each record."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import joblib

from glyphline.core.progress import tracked
from glyphline.core.samples import Record
from glyphline.reading.reader import Reader
from glyphline.records.shards import read_records

T = TypeVar("T")

_MOST_THREADS = 4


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

    return list(tracked(on_all_cores(row, shards), "reading", count)) if shards else []


def on_all_cores(read: Callable[[Record], T], shards: Sequence[Path]) -> Iterator[T]:
    """In order. Threads will do, as ONNX Runtime releases Python's lock."""
    threads = min(joblib.cpu_count(), _MOST_THREADS)
    pool = joblib.Parallel(threads, "threading", return_as="generator", batch_size=64)
    yield from pool(map(joblib.delayed(read), read_records(shards)))
