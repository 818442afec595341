"""The shards of a records folder: writing them, and reading them back."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.files.stored import file_sha256
from glyphline.images.samples import SPLITS, Record, Split
from glyphline.records.manifest import Shard
from glyphline.records.tfrecord import Features, encode_example, read_examples

RECORDS_PER_SHARD = 4096


class ShardWriter(ExitStack):
    """Fills `{split}-00000.tfrecord`, then the next, so that name order is record order."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.counts = dict.fromkeys(SPLITS, 0)
        self._paths: list[tuple[Split, Path]] = []
        self._folder = folder
        self._open: dict[Split, IO[bytes]] = {}

    def write(self, split: Split, record: Record) -> None:
        height, width, channels = record.pixels.shape
        features: dict[str, bytes | int] = {
            "key": record.key.encode(),
            "text": record.text.encode(),
            "image": record.pixels.tobytes(),
            "height": height,
            "width": width,
            "channels": channels,
        }
        self.write_example(split, features)

    def write_example(self, split: Split, features: Features) -> None:
        shard, position = divmod(self.counts[split], RECORDS_PER_SHARD)
        if position == 0:
            self._start(split, self._folder / f"{split}-{shard:05}.tfrecord")
        self._open[split].write(encode_example(features))
        self.counts[split] += 1

    def shards(self) -> list[Shard]:
        """Once it is closed."""
        return [
            Shard(name=path.name, split=split, sha256=file_sha256(path))
            for split, path in sorted(self._paths)
        ]

    def _start(self, split: Split, path: Path) -> None:
        if split in self._open:
            self._open[split].close()
        self._open[split] = self.enter_context(path.open("wb"))
        self._paths.append((split, path))


def read_records(shards: Iterable[Path]) -> Iterator[Record]:
    return (record for shard in shards for _, record in records_from(shard))


def records_from(shard: Path, offset: int = 0) -> Generator[tuple[int, Record], None, None]:
    """The records from byte `offset` on, each with the offset at which it starts."""
    return ((at, _record(features)) for at, features in examples_from(shard, offset))


def examples_from(shard: Path, offset: int = 0) -> Iterator[tuple[int, Features]]:
    with shard.open("rb") as file:
        file.seek(offset)
        for features in read_examples(file, shard):
            if features is None:
                raise GlyphlineError(f"{shard} is damaged. Delete it, and convert again.")
            yield offset, features
            offset = file.tell()


def _record(features: Any) -> Record:
    shape = features["height"], features["width"], features["channels"]
    pixels = np.frombuffer(features["image"], np.uint8).reshape(shape)
    return Record(features["key"].decode(), features["text"].decode(), pixels)
