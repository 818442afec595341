"""The `tf.data` pipelines. Records stay serialised until they are batched: parsing a batch costs
little more than parsing one record, and the shuffle buffer stays small.

Images are batched with others of about their width. For training, they are stretched to one width,
so there is no padding. For validation they are padded, which `padding.py` makes harmless.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from glyphline.alphabet import Alphabet
from glyphline.data.manifest import Manifest
from glyphline.learning.augment import augment, stretch
from glyphline.learning.settings import TrainSettings
from glyphline.quiet_tensorflow import tf

_SHARDS_AT_ONCE = 8
_SHUFFLE_BUFFER = 8192
_VALIDATION_BATCH = 64
_MOST_STRETCH = 1.15
_FEATURES = {
    "text": tf.io.FixedLenFeature([], tf.string),
    "image": tf.io.FixedLenFeature([], tf.string),
    "width": tf.io.FixedLenFeature([], tf.int64),
}


class Batch(NamedTuple):
    images: tf.Tensor  # uint8 [batch, height, widest, channels]
    widths: tf.Tensor  # int32 [batch], without padding
    labels: tf.SparseTensor  # int32 [batch, longest]
    texts: tf.Tensor  # string [batch]
    records: tf.Tensor  # string [batch], as stored

    @classmethod
    def spec(cls, height: int, channels: int) -> "Batch":
        return cls(
            tf.TensorSpec([None, height, None, channels], tf.uint8),
            tf.TensorSpec([None], tf.int32),
            tf.SparseTensorSpec([None, None], tf.int32),
            tf.TensorSpec([None], tf.string),
            tf.TensorSpec([None], tf.string),
        )


def keys_of(batch: Batch) -> tf.Tensor:
    return tf.io.parse_example(batch.records, {"key": tf.io.FixedLenFeature([], tf.string)})["key"]


def bucket_widths(widths: Collection[int]) -> list[int]:
    """The fewest of `widths`, ascending, such that each is at most a little short of one."""
    buckets: list[int] = []
    for width in sorted(widths, reverse=True):
        if not buckets or width * _MOST_STRETCH < buckets[-1]:
            buckets.append(width)
    return buckets[::-1]


def training_batches(
    shards: Sequence[Path],
    manifest: Manifest,
    widths: Collection[int],
    settings: TrainSettings,
    strength: float,
) -> tf.data.Dataset:
    """Endless batches: read shards in parallel, shuffle, batch, parse, augment, prefetch.

    `widths` are those that the records have, and `strength` is that of the augmentation.
    """
    buckets = bucket_widths(widths)

    def prepare(step: tf.Tensor, records: tf.Tensor) -> Batch:
        batch = _parse(records, manifest)
        if len(widths) > 1:
            # One width for each bucket: oneDNN compiles its kernels anew for every shape.
            width = tf.gather(buckets, _bucket_of(batch.widths[0], buckets))
            images = stretch(batch.images, batch.widths, width)
            batch = batch._replace(images=images, widths=tf.fill(tf.shape(records), width))
        if not strength:
            return batch
        seed = tf.stack([tf.constant(settings.seed, tf.int64), step])
        return batch._replace(images=augment(batch.images, seed, strength))

    records = (
        tf.data.Dataset.from_tensor_slices([str(path) for path in shards])
        .shuffle(len(shards), seed=settings.seed)
        .interleave(tf.data.TFRecordDataset, _SHARDS_AT_ONCE, num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(_SHUFFLE_BUFFER, seed=settings.seed)
    )
    # Either way, every record is seen once in each pass, even one of a rare width.
    if len(buckets) > 1:
        batches = _bucketed(records, buckets, settings.batch_size).map(_two_or_more).repeat()
    else:
        batches = records.repeat().batch(settings.batch_size, drop_remainder=True)
    return (
        batches.enumerate()
        .map(prepare, num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(tf.data.AUTOTUNE)
    )


def validation_batches(
    shards: Sequence[Path], manifest: Manifest, widths: Collection[int]
) -> tf.data.Dataset:
    """Every record once, undistorted. `widths` are those of the training records."""
    records = tf.data.TFRecordDataset([str(path) for path in shards])
    return (
        _bucketed(records, bucket_widths(widths), _VALIDATION_BATCH)
        .map(lambda records: _parse(records, manifest), num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(tf.data.AUTOTUNE)
    )


def _bucketed(records: tf.data.Dataset, buckets: list[int], size: int) -> tf.data.Dataset:
    """Batches of records from one bucket each. At the end, what is left goes out in short ones."""

    def bucket(record: tf.Tensor) -> tf.Tensor:
        width = tf.io.parse_single_example(record, {"width": _FEATURES["width"]})["width"]
        return _bucket_of(tf.cast(width, tf.int32), buckets)

    return records.group_by_window(bucket, lambda _, window: window.batch(size), size)


def _bucket_of(width: tf.Tensor, buckets: list[int]) -> tf.Tensor:
    return tf.searchsorted(buckets, [width], out_type=tf.int64)[0]


def _two_or_more(records: tf.Tensor) -> tf.Tensor:
    """oneDNN's convolutions are far slower on a batch of one."""
    return tf.tile(records, [tf.maximum(1, 3 - tf.size(records))])


def _parse(records: tf.Tensor, manifest: Manifest) -> Batch:
    fields = tf.io.parse_example(records, _FEATURES)
    widths = tf.cast(fields["width"], tf.int32)
    images = _padded_images(fields["image"], widths, manifest.height, manifest.channels)
    labels = _labels(fields["text"], Alphabet(manifest.alphabet))
    return Batch(images, widths, labels, fields["text"], records)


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
