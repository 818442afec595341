"""One network with its optimiser: the CTC training step, and validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glyphline.alphabet import BLANK, Alphabet
from glyphline.learning.feed import Batch
from glyphline.learning.frames import frame_count
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.quiet_tensorflow import tf
from glyphline.scores import Score, score

_WARM_UP = 0.1  # of the steps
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
            logits, batch_losses = self._infer(batch, False)
            losses.extend(batch_losses.numpy())
            frames = frame_count(batch.widths.numpy(), self._frame_width)
            for text, scores, count in zip(
                batch.texts.numpy(), logits.numpy(), frames, strict=True
            ):
                pairs.append((text.decode(), self._alphabet.decode(scores[:count])))
        return Validation(float(np.mean(losses)), score(pairs))

    def _step(self, batch: Batch) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self._logits_and_losses(batch, True)[1])
        weights = self._network.trainable_variables
        self._optimiser.apply(tape.gradient(loss, weights), weights)
        return loss

    def _logits_and_losses(self, batch: Batch, training: bool) -> tuple[Any, Any]:
        logits = self._network(batch.images, training=training)  # [batch, frames, classes]
        # Sparse labels select the native kernel (cuDNN on a GPU); dense ones are far slower.
        losses = tf.nn.ctc_loss(
            batch.labels,
            logits,
            label_length=None,
            logit_length=frame_count(batch.widths, self._frame_width),
            logits_time_major=False,
            blank_index=BLANK,
        )
        return logits, losses
