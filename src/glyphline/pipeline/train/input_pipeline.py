"""The `tf.data` pipelines. Records stay serialised until they are batched: parsing a batch costs
little more than parsing one record, and the shuffle buffer stays small.

Images are batched with others of about their width. For training, they are stretched to one width,
so there is no padding. For validation they are padded, which `CtcModel.infer` makes harmless.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc.alphabet import Alphabet
from glyphline.pipeline.train.augment import augment, stretch
from glyphline.pipeline.train.hardware import Hardware, WorkerRank
from glyphline.records.manifest import Manifest

_SHARDS_AT_ONCE = 8
_SHUFFLED_RECORDS, _SHUFFLED_BYTES = 8192, 2**28  # the most that are held in memory
_VALIDATION_BATCH, _PREFETCHED = 64, 4
_MAX_STRETCH = 1.15
_FEATURES = {
    "key": tf.io.FixedLenFeature([], tf.string),
    "text": tf.io.FixedLenFeature([], tf.string),
    "image": tf.io.FixedLenFeature([], tf.string),
    "width": tf.io.FixedLenFeature([], tf.int64),
}


# These functions have no control flow on tensors, and converting them would take seconds.
as_written = tf.autograph.experimental.do_not_convert


class TensorBatch(NamedTuple):
    images: tf.Tensor  # uint8 [batch, height, widest, channels]
    widths: tf.Tensor  # int32 [batch], without padding
    labels: tf.SparseTensor  # int32 [batch, longest]
    texts: tf.Tensor  # string [batch]
    keys: tf.Tensor  # string [batch]

    @property
    def targets(self) -> tuple[tf.Tensor, tf.SparseTensor]:
        return self.widths, self.labels

    @classmethod
    def spec(cls, height: int, channels: int, dtype: str = "uint8") -> "TensorBatch":
        return cls(
            tf.TensorSpec([None, height, None, channels], dtype),
            tf.TensorSpec([None], tf.int32),
            tf.SparseTensorSpec([None, None], tf.int32),
            tf.TensorSpec([None], tf.string),
            tf.TensorSpec([None], tf.string),
        )


class WorkerShare(NamedTuple):
    """The part of a training's batches that one worker has yet to give."""

    rank: WorkerRank = WorkerRank()
    replicas: int = 1  # of all workers, among which a batch is divided
    batches_done: int = 0

    @classmethod
    def of(cls, hardware: Hardware, steps_done: int) -> "WorkerShare":
        """Each of a worker's devices takes one batch in a step."""
        return cls(hardware.rank, hardware.replicas, steps_done * len(hardware.devices))


def bucket_widths(widths: Collection[int]) -> list[int]:
    """The fewest of `widths`, ascending, such that each is at most a little short of one."""
    buckets: list[int] = []
    for width in sorted(widths, reverse=True):
        if not buckets or width * _MAX_STRETCH < buckets[-1]:
            buckets.append(width)
    return buckets[::-1]


def training_batches(
    shards: Sequence[Path],
    manifest: Manifest,
    widths: Collection[int],
    batch_size: int,
    seed: int,
    strength: float,
    share: WorkerShare = WorkerShare(),  # noqa: B008  # it is frozen
    *,
    count: int | None = None,
    camera: bool = False,
) -> tf.data.Dataset:
    """Endless batches: read shards in parallel, shuffle, batch, parse, augment, prefetch.

    `widths` are those that the records have, and `count` is their number, if not the manifest's.
    `strength` and `camera` steer the augmentation.
    """
    tf.random.set_seed(seed)  # tf.data mixes this into its own seeds
    buckets, size = bucket_widths(widths), batch_size // share.replicas
    worker, workers = share.rank

    def prepare(step: tf.Tensor, records: tf.Tensor) -> TensorBatch:
        batch = _parse(records, manifest)
        if len(widths) > 1:
            batch = _stretched(batch, buckets)
        if not strength:
            return batch
        seeds = tf.stack([tf.constant(seed, tf.int64), step * workers + worker])
        return batch._replace(images=augment(batch.images, seeds, strength, camera))

    def read(path: tf.Tensor, every: tf.Tensor, first: tf.Tensor) -> tf.data.Dataset:
        stored = tf.data.TFRecordDataset(path)
        return stored.shard(every, first) if workers > 1 else stored

    paths, every, first = zip(*own_shards(shards, share.rank), strict=True)
    record_bytes = sum(path.stat().st_size for path in shards) / (count or manifest.counts["train"])
    held = max(size, min(_SHUFFLED_RECORDS, int(_SHUFFLED_BYTES / record_bytes)))
    records = (
        tf.data.Dataset.from_tensor_slices(
            (list(map(str, paths)), tf.constant(every, tf.int64), tf.constant(first, tf.int64))
        )
        .shuffle(len(paths), seed=seed)
        .interleave(as_written(read), _SHARDS_AT_ONCE, num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(held, seed=seed)
    )
    # Either way, every record is seen once in each pass, even one of a rare width.
    if len(buckets) > 1:
        batches = _bucketed(records, buckets, size).map(as_written(_two_or_more)).repeat()
    else:
        batches = records.repeat().batch(size, drop_remainder=True)
    return (
        batches.enumerate()
        .skip(share.batches_done)  # before parsing, which is the dear part
        .map(as_written(prepare), num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(_PREFETCHED)
        .with_options(untuned())
    )


def own_shards(shards: Sequence[Path], rank: WorkerRank) -> list[tuple[Path, int, int]]:
    """A worker's shards, each with the stride and the first of its records there.

    Full shards are dealt out whole. Those that remain, and the last, which is short, are divided
    by record: each worker must have as many, or some samples would count for more than others.
    """
    worker, workers = rank
    dealt = (len(shards) - 1) // workers * workers
    whole = [(path, 1, 0) for path in shards[worker:dealt:workers]]
    return whole + [(path, workers, worker) for path in shards[dealt:]]


def validation_batches(
    shards: Sequence[Path], manifest: Manifest, widths: Collection[int], padded: bool = True
) -> tf.data.Dataset:
    """Every record once, undistorted. Unless they may be `padded`, `widths` must hold their own."""
    records, buckets = (
        tf.data.TFRecordDataset([str(path) for path in shards]),
        bucket_widths(widths),
    )

    def prepare(records: tf.Tensor) -> TensorBatch:
        batch = _parse(records, manifest)
        return batch if padded else _stretched(batch, buckets)

    return (
        _bucketed(records, buckets, _VALIDATION_BATCH)
        .map(as_written(prepare), tf.data.AUTOTUNE)
        .prefetch(_PREFETCHED)
        .with_options(untuned())
    )


def untuned() -> tf.data.Options:
    """Ending a tuned pipeline waits for its tuner, which sleeps for up to a minute at a time.

    Without one, `AUTOTUNE` stands for the number of cores.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return options


def _bucketed(records: tf.data.Dataset, buckets: list[int], size: int) -> tf.data.Dataset:
    """Batches of records from one bucket each. At the end, what is left goes out in short ones."""

    def bucket(record: tf.Tensor) -> tf.Tensor:
        width = tf.io.parse_single_example(record, {"width": _FEATURES["width"]})["width"]
        return _bucket_of(tf.cast(width, tf.int32), buckets)

    batched = as_written(lambda _, window: window.batch(size))
    return records.group_by_window(as_written(bucket), batched, size)


def _bucket_of(width: tf.Tensor, buckets: list[int]) -> tf.Tensor:
    return tf.searchsorted(buckets, [width], out_type=tf.int64)[0]


def _stretched(batch: TensorBatch, buckets: list[int]) -> TensorBatch:
    """To one width for each bucket: oneDNN compiles its kernels anew for every shape."""
    width = tf.gather(buckets, _bucket_of(batch.widths[0], buckets))
    images = stretch(batch.images, batch.widths, width)
    return batch._replace(images=images, widths=tf.fill(tf.shape(batch.widths), width))


def _two_or_more(records: tf.Tensor) -> tf.Tensor:
    """oneDNN's convolutions are far slower on a batch of one."""
    return tf.tile(records, [tf.maximum(1, 3 - tf.size(records))])


def _parse(records: tf.Tensor, manifest: Manifest) -> TensorBatch:
    fields = tf.io.parse_example(records, _FEATURES)
    widths = tf.cast(fields["width"], tf.int32)
    images = _padded_images(fields["image"], widths, manifest.height, manifest.channels)
    labels = _labels(fields["text"], Alphabet(manifest.alphabet))
    return TensorBatch(images, widths, labels, fields["text"], fields["key"])


def _padded_images(raw: tf.Tensor, widths: tf.Tensor, height: int, channels: int) -> tf.Tensor:
    """Narrower images are widened by repeating their last column."""
    widest = tf.reduce_max(widths)

    def as_stored() -> tf.Tensor:
        return tf.io.decode_raw(raw, tf.uint8)

    def widened() -> tf.Tensor:
        values = tf.io.decode_raw(raw, tf.uint8, fixed_length=height * widest * channels)
        own_width = widths[:, None, None]
        places = tf.range(height)[:, None] * own_width + tf.minimum(tf.range(widest), own_width - 1)
        return tf.gather(tf.reshape(values, [-1, height * widest, channels]), places, batch_dims=1)

    images = tf.cond(tf.reduce_min(widths) == widest, as_stored, widened)
    return tf.reshape(images, [-1, height, widest, channels])


def _labels(texts: tf.Tensor, alphabet: Alphabet) -> tf.SparseTensor:
    by_code_point = sorted((ord(symbol), index) for symbol, index in alphabet.classes.items())
    code_points, classes = (tf.constant(column) for column in zip(*by_code_point, strict=True))
    symbols = tf.strings.unicode_decode(texts, "UTF-8").to_sparse()
    return symbols.with_values(tf.gather(classes, tf.searchsorted(code_points, symbols.values)))
