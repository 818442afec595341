"""One network with its optimiser: the CTC training step, and validation."""

import numpy as np

from glyphline.alphabet import Alphabet
from glyphline.ctc.loss import LossOptions
from glyphline.learning import ctc
from glyphline.learning.feed import Batch, keys_of
from glyphline.learning.frames import frame_count
from glyphline.learning.fused_norm import with_standard_layers
from glyphline.learning.hard_samples import LossLedger
from glyphline.learning.muon import Muon
from glyphline.learning.padding import logits_without_padding
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.learning.validation import Validation
from glyphline.quiet_tensorflow import tf

_AVERAGED_SHARE, _MOST_AVERAGED = 0.1, 100  # of the steps so far; in steps


class Trainer:
    """`averaged` follows the network's recent weights. It is what is validated and kept, because
    the weights themselves jitter for as long as the learning rate is high.
    """

    def __init__(
        self,
        network: keras.Model,
        alphabet: Alphabet,
        frame_width: int,
        settings: TrainSettings,
        passes: float = 0,
    ) -> None:
        self.ledger = LossLedger(passes)
        self.averaged = with_standard_layers(network)
        self.class_count = alphabet.class_count
        self._network = network
        self._alphabet = alphabet
        self._frame_width = frame_width
        self._batch_size = settings.batch_size
        self._options = LossOptions(
            settings.preprocess_collapse_repeated,
            settings.ctc_merge_repeated,
            settings.ignore_longer_outputs_than_inputs,
        )
        self._optimiser = Muon(network.trainable_variables, settings.weight_decay)
        self._done = 0
        # Open shapes: the size of a batch varies, and must not cost a new graph each time.
        batch = Batch.spec(*network.input.shape[1::2])
        self._step = tf.function(
            self._learn, input_signature=[batch, tf.TensorSpec([3])], autograph=False
        )
        self._infer = tf.function(self._logits_and_losses, input_signature=[batch], autograph=False)

    def step(self, batch: Batch, rate: float, trust: float) -> float:
        """Learn from one batch, and return its loss."""
        self._done += 1
        newest_share = 1 / min(_MOST_AVERAGED, max(1, self._done * _AVERAGED_SHARE))
        keys, losses = self._step(batch, np.array([rate, trust, newest_share], np.float32))
        self.ledger.add(keys.numpy(), losses := losses.numpy())
        return float(losses.mean())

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
        return Validation.of(float(np.mean(losses)), pairs)

    def _learn(self, batch: Batch, pace: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rate, trust, newest_share = tf.unstack(pace)
        with tf.GradientTape() as tape:
            logits = self._network(batch.images, training=True)  # [batch, frames, classes]
        frames = frame_count(batch.widths, self._frame_width)
        losses, gradient = ctc.losses_and_gradient(
            batch.labels, logits, frames, trust, self._options
        )
        # By the full size, so that an image in a short batch counts no more than any other.
        gradient /= self._batch_size
        self._optimiser.apply(
            tape.gradient(logits, self._network.trainable_variables, gradient), rate
        )
        for mean, latest in zip(self.averaged.weights, self._network.weights, strict=True):
            mean.assign_add((latest - mean) * newest_share)
        return keys_of(batch), losses

    def _logits_and_losses(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        logits = logits_without_padding(self.averaged, batch.images, batch.widths)
        frames = frame_count(batch.widths, self._frame_width)
        return logits, ctc.losses(batch.labels, logits, frames, self._options)
