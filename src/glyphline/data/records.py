"""The TFRecord shards: writing them, and reading them back in order."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from glyphline.data.sample import SPLITS, Record, Split
from glyphline.quiet_tensorflow import tf

RECORDS_PER_SHARD = 4096

FEATURES = {
    **{name: tf.io.FixedLenFeature([], tf.string) for name in ("key", "text", "image")},
    **{name: tf.io.FixedLenFeature([], tf.int64) for name in ("height", "width", "channels")},
}


class ShardWriter:
    """Fills `{split}-00000.tfrecord`, then the next, so that name order is record order."""

    def __init__(self, folder: Path) -> None:
        self.counts = dict.fromkeys(SPLITS, 0)
        self.shards: list[tuple[Split, Path]] = []
        self._folder = folder
        self._open: dict[Split, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _as_os_error():
            for writer in self._open.values():
                writer.close()

    def write(self, split: Split, record: Record) -> None:
        shard, position = divmod(self.counts[split], RECORDS_PER_SHARD)
        with _as_os_error():
            if position == 0:
                self._start(split, self._folder / f"{split}-{shard:05}.tfrecord")
            self._open[split].write(_serialise(record))
        self.counts[split] += 1

    def _start(self, split: Split, path: Path) -> None:
        if split in self._open:
            self._open[split].close()
        self._open[split] = tf.io.TFRecordWriter(str(path))
        self.shards.append((split, path))


def read_records(shards: Iterable[Path]) -> Iterator[Record]:
    for batch in parsed_batches(shards, FEATURES):
        shapes = zip(batch["height"], batch["width"], batch["channels"], strict=True)
        for key, text, image, shape in zip(
            batch["key"], batch["text"], batch["image"], shapes, strict=True
        ):
            yield Record(key.decode(), text.decode(), np.frombuffer(image, np.uint8).reshape(shape))


def parsed_batches(shards: Iterable[Path], names: Iterable[str]) -> Iterator[dict[str, Any]]:
    """The named features of the records, in order, as arrays of some hundreds at a time."""
    features = {name: FEATURES[name] for name in names}
    for batch in tf.data.TFRecordDataset([str(path) for path in shards]).batch(256):
        yield {
            name: tensor.numpy() for name, tensor in tf.io.parse_example(batch, features).items()
        }


@contextmanager
def _as_os_error() -> Iterator[None]:
    """TensorFlow has errors of its own for a full disk and the like."""
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def _serialise(record: Record) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    features["key"].bytes_list.value.append(record.key.encode())
    features["text"].bytes_list.value.append(record.text.encode())
    features["image"].bytes_list.value.append(record.pixels.tobytes())
    for name, size in zip(("height", "width", "channels"), record.pixels.shape, strict=True):
        features[name].int64_list.value.append(size)
    # Without `deterministic`, the features come in another order in each process.
    return bytes(example.SerializeToString(deterministic=True))
