"""One network with its optimiser: the CTC training step, and validation."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from glyphline.alphabet import Alphabet
from glyphline.ctc.loss import LossOptions
from glyphline.learning import ctc
from glyphline.learning.feed import Batch, keys_of
from glyphline.learning.frames import frame_count
from glyphline.learning.fused_norm import with_standard_layers
from glyphline.learning.hard_samples import LossLedger
from glyphline.learning.hardware import Hardware
from glyphline.learning.muon import Muon
from glyphline.learning.padding import logits_without_padding
from glyphline.learning.precision import LossScale, in_mixed_precision
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.learning.validation import Validation
from glyphline.quiet_tensorflow import tf

Arrays = list[NDArray[np.generic]]

_AVERAGED_SHARE, _MOST_AVERAGED = 0.1, 100  # of the steps so far; in steps


@dataclass
class Tally:
    """What a trainer knows besides its variables."""

    ledger: LossLedger
    steps: int = 0
    loss_scale: LossScale = field(default_factory=LossScale)


class Trainer:
    """`averaged` follows the network's recent weights. It is what is validated and kept, because
    the weights themselves jitter for as long as the learning rate is high.

    The variables lie on each worker's first device. Replicas only read them, and every worker makes
    the same update from the same sums, so the workers' weights stay equal.
    """

    def __init__(
        self,
        network: keras.Model,
        alphabet: Alphabet,
        frame_width: int,
        settings: TrainSettings,
        hardware: Hardware,
        ledger: LossLedger,
    ) -> None:
        self.tally = Tally(ledger)
        self.class_count = alphabet.class_count
        self._mixed = bool(settings.mixed_precision)
        self.averaged = with_standard_layers(network)  # always float32
        self._network = in_mixed_precision(network) if self._mixed else network
        self._alphabet = alphabet
        self._frame_width = frame_width
        self._batch_size = settings.batch_size
        self._hardware = hardware
        self._options = LossOptions(
            settings.preprocess_collapse_repeated,
            settings.ctc_merge_repeated,
            settings.ignore_longer_outputs_than_inputs,
        )
        self._optimiser = Muon(self._network.trainable_variables, settings.weight_decay)
        self._variables = self._network.weights + self.averaged.weights + self._optimiser.variables
        # Open shapes: the size of a batch varies, and must not cost a new graph each time.
        batch = Batch.spec(*network.input.shape[1::2])
        inputs = [[batch] * len(hardware.devices), tf.TensorSpec([4])]
        self._step = tf.function(self._learn, input_signature=inputs, autograph=False)
        self._infer = tf.function(self._logits_and_losses, input_signature=[batch], autograph=False)

    def step(self, batches: Iterator[Batch], rate: float, trust: float) -> float:
        """Learn from the next batch of each replica, and return the mean loss of them all."""
        tally = self.tally
        tally.steps += 1
        newest_share = 1 / min(_MOST_AVERAGED, max(1, tally.steps * _AVERAGED_SHARE))
        scale = tally.loss_scale.factor if self._mixed else 1
        pace = np.array([rate, trust, newest_share, scale], np.float32)
        loss, finite, keys, losses = self._step(
            [next(batches) for _ in self._hardware.devices], pace
        )
        tally.loss_scale.note(bool(finite))
        tally.ledger.add(keys.numpy(), losses.numpy())
        return float(loss)

    def validate(self, batches: tf.data.Dataset) -> Validation:
        """The workers take the batches in turns, and all get the whole result."""
        worker, workers = self._hardware.place
        own = [self._read(batch) for batch in batches.shard(workers, worker)]
        if workers > 1:
            own = self._pooled(own)
        rows = [row for batch in own for row in batch]
        loss = float(np.mean([loss for *_, loss in rows], dtype=np.float32))
        return Validation.of(loss, [(label, reading) for label, reading, _ in rows])

    def values(self) -> Arrays:
        return [np.asarray(variable.numpy()) for variable in self._variables]

    def restore(self, tally: Tally, values: Arrays) -> None:
        self.tally = tally
        if not self._hardware.is_chief:
            tally.ledger.sums.clear()  # the chief has them
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)

    def gradients(
        self, batches: Sequence[Batch], trust: tf.Tensor, scale: tf.Tensor
    ) -> tuple[list[tf.Tensor], list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """Over all replicas: the gradients, batch norm's next statistics and the mean loss. Last
        come the losses of `batches` themselves.
        """
        network, replicas = self._network, self._hardware.replicas

        def of_replica(share: tuple[tf.Tensor, ...]) -> tuple[list[tf.Tensor], tf.Tensor]:
            images, widths, labels = share
            with tf.GradientTape() as tape, keras.StatelessScope() as updates:
                logits = network(images, training=True)  # [batch, frames, classes]
            frames = frame_count(widths, self._frame_width)
            losses, slope = ctc.losses_and_gradient(labels, logits, frames, trust, self._options)
            # By the full size, so that an image in a short batch counts no more than any other.
            slope = slope / self._batch_size * scale
            gradients = tape.gradient(logits, network.trainable_variables, slope)
            moving = map(updates.get_current_value, network.non_trainable_variables)
            totals = tf.stack([tf.reduce_sum(losses), tf.cast(tf.size(losses), tf.float32)])
            return [*gradients, *(one / replicas for one in moving), totals], losses

        (*sums, totals), losses = self._hardware.summed(of_replica, [one[:3] for one in batches])
        count = len(network.trainable_variables)
        gradients = [one / scale for one in sums[:count]] if self._mixed else sums[:count]
        return gradients, sums[count:], totals[0] / totals[1], tf.concat(losses, 0)

    def _learn(self, batches: list[Batch], pace: tf.Tensor) -> tuple[tf.Tensor, ...]:
        keys = tf.concat([keys_of(batch) for batch in batches], 0)
        with tf.device(self._hardware.devices[0]):
            rate, trust, newest_share, scale = tf.unstack(pace)
            gradients, statistics, loss, losses = self.gradients(batches, trust, scale)
            for moving, value in zip(
                self._network.non_trainable_variables, statistics, strict=True
            ):
                moving.assign(value)
            finite = tf.constant(True)
            if self._mixed:  # a step that overflows is left out
                finite = tf.math.is_finite(tf.linalg.global_norm(gradients))
                tf.cond(finite, lambda: self._optimiser.apply(gradients, rate), lambda: None)
            else:
                self._optimiser.apply(gradients, rate)
            for mean, latest in zip(self.averaged.weights, self._network.weights, strict=True):
                mean.assign_add((latest - mean) * newest_share)
        return loss, finite, keys, losses

    def _logits_and_losses(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.device(self._hardware.devices[0]):
            logits = logits_without_padding(self.averaged, batch.images, batch.widths)
            frames = frame_count(batch.widths, self._frame_width)
            return logits, ctc.losses(batch.labels, logits, frames, self._options)

    def _read(self, batch: Batch) -> list[tuple[str, str, float]]:
        """Each image's label, reading and loss."""
        logits, losses = self._infer(batch)
        frames = frame_count(batch.widths.numpy(), self._frame_width)
        rows = zip(
            batch.texts.numpy(), logits.numpy(), frames, losses.numpy().tolist(), strict=True
        )
        return [
            (text.decode(), self._alphabet.decode(scores[:count]), loss)
            for text, scores, count, loss in rows
        ]

    def _pooled(
        self, own: list[list[tuple[str, str, float]]]
    ) -> list[list[tuple[str, str, float]]]:
        """Every worker's batches, in order. The chief also takes the others' ledgers."""
        ledger, chief = self.tally.ledger, self._hardware.is_chief
        message = json.dumps([own, {} if chief else ledger.sums]).encode()
        shares, ledgers = zip(*map(json.loads, self._hardware.exchange(message)), strict=True)
        if chief:
            for sums in ledgers:
                ledger.merge(sums)
        else:
            ledger.sums.clear()
        return [batch for turn in zip_longest(*shares, fillvalue=[]) for batch in turn]
