"""A recogniser's frozen features of the records, computed once and kept as TFRecords on disk.

The recogniser takes a hundred times as long over an image as its head does. So each image is
distorted a few times beforehand, not anew at each step.
"""

import logging
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from glyphline.core.progress import tracked
from glyphline.core.quiet_tensorflow import tf
from glyphline.core.threads import on_all_cores
from glyphline.ctc.alphabet import Alphabet
from glyphline.images.decoding import Pixels, to_image, to_pixels
from glyphline.images.samples import Record
from glyphline.model.exporting import Frozen
from glyphline.pipeline.train import input_pipeline
from glyphline.pipeline.train.augment import augment
from glyphline.pipeline.train.input_pipeline import TensorBatch, WorkerShare
from glyphline.pipeline.train.record_set import RecordSet
from glyphline.records.manifest import Manifest

log = logging.getLogger(__name__)

MAX_BYTES = 2**29  # of one set's features

_MIN_STRETCH, _MAX_STRETCH = 0.85, 1.25
_DROPOUT = 0.2  # here, and not in the network, so that it follows from the seed and the step
_ONE_BUCKET = [2**31 - 1]  # the widths to batch by: frames cannot be stretched, as pixels are

_as_written = tf.autograph.experimental.do_not_convert


class Features:
    """In its records, `pixels` are the bytes of float16 features: [1, frames, 2 * depth]."""

    def __init__(self, frozen: Frozen, manifest: Manifest, frame_width: int) -> None:
        self.frozen, self._frame_width = frozen, frame_width
        self._class_count = Alphabet(manifest.alphabet).class_count
        self._manifest = manifest.model_copy(update={"height": 1, "channels": 2 * frozen.depth})
        self._augment = tf.function(augment, reduce_retracing=True, autograph=False)

    def of(self, records: Iterable[Record], count: int) -> RecordSet:
        def encoded(record: Record) -> Record:
            features = self.frozen.features(record.pixels)
            return replace(record, pixels=features.astype(np.float16).view(np.uint8))

        cached = tracked(on_all_cores(encoded, self._bounded(records)), "encoding", count)
        return RecordSet.of(cached)

    def of_copies(self, records: RecordSet, copies: int, strength: float, seed: int) -> RecordSet:
        """Every other copy also varies as a photograph does."""
        rng = random.Random(seed)

        def distorted(pixels: Pixels, camera: bool) -> Pixels:
            height, width, _ = pixels.shape
            size = max(1, round(width * rng.uniform(_MIN_STRETCH, _MAX_STRETCH))), height
            image = to_pixels(to_image(pixels).resize(size, Image.Resampling.BILINEAR))
            seeds = tf.constant([seed, rng.getrandbits(31)])
            return np.asarray(self._augment(tf.constant(image[None]), seeds, strength, camera)[0])

        # Here, and not as the threads ask for them, since TensorFlow traces in one thread only.
        images = RecordSet.of(
            replace(record, pixels=distorted(record.pixels, copy % 2 == 0))
            for record in records
            for copy in range(copies if strength else 0)
        )
        return self.of(images, images.count)

    def training_batches(
        self, cached: RecordSet, batch_size: int, seed: int, share: WorkerShare
    ) -> tf.data.Dataset:
        data = cached.shards, self._manifest, _ONE_BUCKET, batch_size
        batches = input_pipeline.training_batches(*data, seed, 0, share, count=cached.count)
        own_scores = tf.range(self.frozen.depth) >= self.frozen.depth - self._class_count

        def with_dropout(step: tf.Tensor, batch: TensorBatch) -> TensorBatch:
            batch, seeds = self._decoded(batch), tf.stack([tf.constant(seed, tf.int64), step])
            dropped = tf.nn.experimental.stateless_dropout(batch.images, _DROPOUT, seeds)
            return batch._replace(images=tf.where(own_scores, batch.images, dropped))

        return batches.enumerate(share.batches_done).map(_as_written(with_dropout)).prefetch(1)

    def validation_batches(self, cached: RecordSet) -> tf.data.Dataset:
        """In the order of the records."""
        batches = input_pipeline.validation_batches(cached.shards, self._manifest, _ONE_BUCKET)
        return batches.map(_as_written(self._decoded))

    def _decoded(self, batch: TensorBatch) -> TensorBatch:
        count, _, frames, _ = tf.unstack(tf.shape(batch.images))
        halves = tf.reshape(batch.images, [count, 1, frames, self.frozen.depth, 2])
        own = tf.sequence_mask(batch.widths, frames, tf.float32)[:, None, :, None]
        features = tf.cast(tf.bitcast(halves, tf.float16), tf.float32) * own
        return batch._replace(images=features, widths=batch.widths * self._frame_width)

    def _bounded(self, records: Iterable[Record]) -> Iterator[Record]:
        room, stream = MAX_BYTES, iter(records)
        for done, record in enumerate(stream, start=1):
            yield record
            room -= record.pixels.shape[1] // self._frame_width * 2 * self.frozen.depth
            if room < 0 and next(stream, None):
                log.warning("The cache of features is full, so only %d images are used.", done)
                return
