"""The `tf.data` pipelines. Records stay serialised until they are batched: parsing a batch costs
little more than parsing one record, and the shuffle buffer stays small.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from glyphline.alphabet import Alphabet
from glyphline.data.manifest import Manifest
from glyphline.learning.augment import augment
from glyphline.learning.settings import TrainSettings
from glyphline.quiet_tensorflow import tf

_SHARDS_AT_ONCE = 8
_SHUFFLE_BUFFER = 8192
_VALIDATION_BATCH = 128
_FEATURES = {
    "text": tf.io.FixedLenFeature([], tf.string),
    "image": tf.io.FixedLenFeature([], tf.string),
    "width": tf.io.FixedLenFeature([], tf.int64),
}


class Batch(NamedTuple):
    images: tf.Tensor  # uint8 [batch, height, widest, channels]
    widths: tf.Tensor  # int32 [batch], before padding
    labels: tf.SparseTensor  # int32 [batch, longest]
    texts: tf.Tensor  # string [batch]


def training_batches(
    shards: Sequence[Path], manifest: Manifest, settings: TrainSettings
) -> tf.data.Dataset:
    """Endless full batches: read shards in parallel, shuffle, batch, parse, augment, prefetch."""

    def prepare(step: tf.Tensor, records: tf.Tensor) -> Batch:
        batch = _parse(records, manifest)
        if not settings.augment:
            return batch
        seed = tf.stack([tf.constant(settings.seed, tf.int64), step])
        return batch._replace(images=augment(batch.images, seed, settings.augment))

    return (
        tf.data.Dataset.from_tensor_slices([str(path) for path in shards])
        .shuffle(len(shards), seed=settings.seed)
        .interleave(tf.data.TFRecordDataset, _SHARDS_AT_ONCE, num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(_SHUFFLE_BUFFER, seed=settings.seed)
        .repeat()  # after the shuffle, so that every record is seen once in each pass
        .batch(settings.batch_size, drop_remainder=True)
        .enumerate()
        .map(prepare, num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(tf.data.AUTOTUNE)
    )


def validation_batches(shards: Sequence[Path], manifest: Manifest) -> tf.data.Dataset:
    """Every record once, in order and undistorted."""
    return (
        tf.data.TFRecordDataset([str(path) for path in shards])
        .batch(_VALIDATION_BATCH)
        .map(lambda records: _parse(records, manifest), num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(tf.data.AUTOTUNE)
    )


def _parse(records: tf.Tensor, manifest: Manifest) -> Batch:
    fields = tf.io.parse_example(records, _FEATURES)
    widths = tf.cast(fields["width"], tf.int32)
    images = _padded_images(fields["image"], widths, manifest.height, manifest.channels)
    return Batch(
        images, widths, _labels(fields["text"], Alphabet(manifest.alphabet)), fields["text"]
    )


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
