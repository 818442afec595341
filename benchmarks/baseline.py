"""The network and training of the keras.io captcha example, for `learning.py` to compare with.

As there: native size, no augmentation, Adam at 1e-3, batches of 16. It shares glyphline's records,
batching and CTC kernel, so that it loses no time on those.
"""

import time
from collections.abc import Iterator
from pathlib import Path

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.scores import Score, score
from glyphline.ctc.alphabet import Alphabet
from glyphline.ctc.loss import LossOptions
from glyphline.images.samples import Split
from glyphline.pipeline.train.ctc_model import ctc_losses
from glyphline.pipeline.train.input_pipeline import (
    TensorBatch,
    training_batches,
    validation_batches,
)
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records

layers = keras.layers

_BATCH, _FRAME_WIDTH = 16, 4


def build(height: int, class_count: int) -> keras.Model:
    images = keras.Input((height, None, 1), dtype="uint8")
    x = layers.Permute((2, 1, 3))(layers.Rescaling(1 / 255)(images))  # the width becomes time
    for filters in 32, 64:
        x = layers.Conv2D(
            filters, 3, padding="same", activation="relu", kernel_initializer="he_normal"
        )(x)
        x = layers.MaxPool2D(2)(x)
    x = layers.Reshape((-1, height // 4 * 64))(x)
    x = layers.Dropout(0.2)(layers.Dense(64, activation="relu")(x))
    for units in 128, 64:
        x = layers.Bidirectional(layers.LSTM(units, return_sequences=True, dropout=0.25))(x)
    return keras.Model(images, layers.Dense(class_count)(x))


class Baseline:
    def __init__(self, records: Path, seed: int) -> None:
        keras.utils.set_random_seed(seed)
        self._records, self._manifest = records, Manifest.load(records)
        self._alphabet = Alphabet(self._manifest.alphabet)
        self._shards = self._manifest.checked_shards(records, "train")
        self._widths = {record.pixels.shape[1] for record in read_records(self._shards)}
        self._seed = seed
        self.network = build(self._manifest.height, self._alphabet.class_count)
        self._adam = keras.optimizers.Adam(1e-3)
        self._adam.build(self.network.trainable_variables)
        spec = TensorBatch.spec(self._manifest.height, 1)
        self._step = tf.function(self._learn, input_signature=[spec])
        self._logits = tf.function(self.network, input_signature=[spec.images])

    def epochs(self) -> Iterator[float]:
        """Train for ever. After each epoch, give the seconds that it took."""
        batches = training_batches(
            self._shards, self._manifest, self._widths, _BATCH, self._seed, 0
        )
        started, seen = time.perf_counter(), 0
        for batch in batches:
            self._step(batch)
            seen += len(batch.texts)
            if seen >= self._manifest.counts["train"]:
                yield time.perf_counter() - started
                started, seen = time.perf_counter(), 0

    def score(self, split: Split) -> Score:
        shards = self._manifest.checked_shards(self._records, split)
        return score(
            [
                (text.decode(), self._alphabet.decode(logits[: width // _FRAME_WIDTH]))
                for batch in validation_batches(shards, self._manifest, self._widths)
                for text, width, logits in zip(
                    batch.texts.numpy(),
                    batch.widths.numpy(),
                    self._logits(batch.images).numpy(),
                    strict=True,
                )
            ]
        )

    def _learn(self, batch: TensorBatch) -> None:
        with tf.GradientTape() as tape:
            logits = self.network(batch.images, training=True)
            frames = batch.widths // _FRAME_WIDTH
            loss = tf.reduce_mean(ctc_losses(batch.labels, logits, frames, LossOptions()))
        self._adam.apply(tape.gradient(loss, self.network.trainable_variables))
