"""One network with its optimiser: the CTC training step, and validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glyphline.alphabet import Alphabet
from glyphline.learning import ctc
from glyphline.learning.feed import Batch
from glyphline.learning.frames import frame_count
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.quiet_tensorflow import tf
from glyphline.scores import Score, score

_WARM_UP, _MOST_FLAT = 0.1, 0.25  # of the steps
_MAX_GRADIENT_NORM = 5.0


@dataclass(frozen=True)
class Validation:
    loss: float
    score: Score

    def beats(self, other: "Validation") -> bool:
        return (self.score.accuracy, -self.loss) > (other.score.accuracy, -other.loss)


class Trainer:
    def __init__(self, network: keras.Model, alphabet: Alphabet, settings: TrainSettings) -> None:
        self._network = network
        self._alphabet = alphabet
        self._frame_width = settings.frame_width
        self._flat_start = min(settings.flat_start, int(settings.steps * _MOST_FLAT))
        warm_up = int(settings.steps * _WARM_UP)
        self.schedule = keras.optimizers.schedules.CosineDecay(
            settings.learning_rate / (warm_up + 1),
            decay_steps=settings.steps - warm_up,
            warmup_target=settings.learning_rate,
            warmup_steps=warm_up,
        )
        self._optimiser = keras.optimizers.AdamW(
            self.schedule, settings.weight_decay, global_clipnorm=_MAX_GRADIENT_NORM
        )
        self._optimiser.build(network.trainable_variables)
        # Relaxed shapes: the width of a batch varies, and must not cost a new graph each time.
        self.step = tf.function(self._step, autograph=False, reduce_retracing=True)
        self._infer = tf.function(self._logits_and_losses, autograph=False, reduce_retracing=True)

    def validate(self, batches: tf.data.Dataset) -> Validation:
        losses: list[float] = []
        pairs: list[tuple[str, str]] = []
        for batch in batches:
            logits, batch_losses = self._infer(batch)
            losses.extend(batch_losses.numpy())
            frames = frame_count(batch.widths.numpy(), self._frame_width)
            for text, scores, count in zip(
                batch.texts.numpy(), logits.numpy(), frames, strict=True
            ):
                pairs.append((text.decode(), self._alphabet.decode(scores[:count])))
        return Validation(float(np.mean(losses)), score(pairs))

    def _step(self, batch: Batch) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = self._network(batch.images, training=True)  # [batch, frames, classes]
        done = tf.cast(self._optimiser.iterations, tf.float32)
        trust = (done + 1) / (self._flat_start + 1)
        frames = frame_count(batch.widths, self._frame_width)
        losses, gradient = ctc.losses_and_gradient(batch.labels, logits, frames, trust)
        gradient /= tf.cast(tf.size(losses), tf.float32)
        weights = self._network.trainable_variables
        self._optimiser.apply(tape.gradient(logits, weights, gradient), weights)
        return tf.reduce_mean(losses)

    def _logits_and_losses(self, batch: Batch) -> tuple[Any, Any]:
        logits = self._network(batch.images, training=False)
        return logits, ctc.losses(
            batch.labels, logits, frame_count(batch.widths, self._frame_width)
        )
