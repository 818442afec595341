"""One network with its optimiser: the CTC training step, and validation."""

import json
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.scores import Pair
from glyphline.ctc.alphabet import Alphabet
from glyphline.ctc.loss import LossOptions
from glyphline.model.network import in_mixed_precision, logits_without_padding, with_standard_layers
from glyphline.model.shapes import frame_count
from glyphline.pipeline.train import flat_start
from glyphline.pipeline.train.hard_samples import SampleLosses
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.input_pipeline import TensorBatch, keys_of
from glyphline.pipeline.train.muon import Muon
from glyphline.pipeline.train.plan import Plan
from glyphline.pipeline.train.schedule import Rates
from glyphline.pipeline.train.validation import Validation

Arrays = list[NDArray[np.generic]]
_Rows = list[tuple[str, str, float]]  # each image's label, reading and loss

_FIRST_LOSS_SCALE, _STEPS_BEFORE_RISE = 2.0**12, 500
_HEAD_DECAY = 10  # times the usual, which keeps a head near the masked model


class Trainer:
    """`ema_model` follows the network's recent weights. It is what is validated and kept, because
    the weights themselves jitter for as long as the learning rate is high.

    The variables lie on each worker's first device. Replicas only read them, and every worker makes
    the same update from the same sums, so the workers' weights stay equal.
    """

    def __init__(
        self,
        network: keras.Model,
        alphabet: Alphabet,
        plan: Plan,
        hardware: Hardware,
        options: LossOptions,
        weight_decay: float,
        sample_losses: SampleLosses,
    ) -> None:
        self._alphabet, self._plan, self._hardware = alphabet, plan, hardware
        self._options, self._sample_losses = options, sample_losses
        self.skipped = False  # whether the last step overflowed in float16, and was left out
        self.ema_model = with_standard_layers(network)  # always float32
        self._network, self.optimizer = network, Muon(weight_decay=weight_decay)
        if plan.head:  # on a few hundred images' features, Muon overfits sooner
            decay = _HEAD_DECAY * weight_decay
            self.optimizer = keras.optimizers.AdamW(weight_decay=decay, global_clipnorm=5.0)
        if plan.mixed_precision:
            self._network = in_mixed_precision(network)
            # It keeps small gradients from vanishing, and leaves out a step that overflows.
            self.optimizer = keras.optimizers.LossScaleOptimizer(
                self.optimizer, _FIRST_LOSS_SCALE, _STEPS_BEFORE_RISE
            )
        self.optimizer.build(self._network.trainable_variables)
        learning = [layer for layer in self._network.layers if layer.trainable_variables]
        self._statistics = [moving for each in learning for moving in each.non_trainable_variables]
        self._variables = self._network.weights + self.ema_model.weights + self.optimizer.variables
        # Open shapes: the size of a batch varies, and must not cost a new graph each time.
        _, height, _, channels = network.input.shape
        batch = TensorBatch.spec(height, channels, network.input.dtype)
        inputs = [[batch] * len(hardware.devices), tf.TensorSpec([len(Rates._fields)])]
        self._step = tf.function(self._learn, input_signature=inputs, autograph=False)
        self._infer = tf.function(self._logits_and_losses, input_signature=[batch], autograph=False)

    def step(self, batches: Iterator[TensorBatch], rates: Rates) -> float:
        """Learn from the next batch of each replica, and return the mean loss of them all."""
        shares = [next(batches) for _ in self._hardware.devices]
        loss, keys, losses, skipped = self._step(shares, np.array(rates, np.float32))
        self.skipped = bool(skipped)
        if not self.skipped:
            self._sample_losses.add(keys.numpy(), losses.numpy())
        return float(loss)

    def validate(self, batches: tf.data.Dataset) -> Validation:
        """The workers take the batches in turns, and all get the whole result."""
        worker, workers = self._hardware.rank
        own = [self._read(batch) for batch in batches.shard(workers, worker)]
        if workers > 1:
            own = self._pooled(own)
        rows = [row for batch in own for row in batch]
        loss = float(np.mean([loss for *_, loss in rows], dtype=np.float32))
        return Validation.of(loss, [(label, reading) for label, reading, _ in rows])

    def readings(self, batches: tf.data.Dataset) -> list[Pair]:
        return [(label, reading) for batch in batches for label, reading, _ in self._read(batch)]

    def values(self) -> Arrays:
        return [np.asarray(variable.numpy()) for variable in self._variables]

    def restore(self, values: Arrays) -> None:
        if not self._hardware.is_chief:
            self._sample_losses.sums.clear()  # the chief has them
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)

    def gradients(
        self, batches: Sequence[TensorBatch], alignment_scale: tf.Tensor
    ) -> tuple[list[tf.Tensor], list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """Over all replicas: the gradients with any loss scale, batch norm's next statistics and
        the mean loss. Last come the losses of `batches` themselves.
        """
        network, replicas = self._network, self._hardware.replicas

        def of_replica(share: tuple[tf.Tensor, ...]) -> tuple[list[tf.Tensor], tf.Tensor]:
            images, widths, labels = share
            with tf.GradientTape() as tape, keras.StatelessScope() as updates:
                logits = network(images, training=True)  # [batch, frames, classes]
            frames = frame_count(widths, self._plan.frame_width)
            losses, slope = flat_start.losses_and_gradient(
                labels, logits, frames, alignment_scale, self._options
            )
            # By the full size, so that an image in a short batch counts no more than any other.
            slope = self.optimizer.scale_loss(slope / self._plan.batch_size)
            gradients = tape.gradient(logits, network.trainable_variables, slope)
            moving = map(updates.get_current_value, self._statistics)
            totals = tf.stack([tf.reduce_sum(losses), tf.cast(tf.size(losses), tf.float32)])
            return [*gradients, *(value / replicas for value in moving), totals], losses

        shares = [batch[:3] for batch in batches]
        (*sums, totals), losses = self._hardware.summed(of_replica, shares)
        count = len(network.trainable_variables)
        return sums[:count], sums[count:], totals[0] / totals[1], tf.concat(losses, 0)

    def _learn(self, batches: list[TensorBatch], rates: tf.Tensor) -> tuple[tf.Tensor, ...]:
        keys, network = tf.concat([keys_of(batch) for batch in batches], 0), self._network
        with tf.device(self._hardware.devices[0]):
            rate = Rates(*tf.unstack(rates))
            gradients, statistics, loss, losses = self.gradients(batches, rate.alignment_scale)
            skipped = tf.constant(False)
            if self._plan.mixed_precision:
                skipped = ~self.optimizer.check_finite([*gradients, *statistics])
                gradients[0] = tf.where(skipped, np.nan, gradients[0])  # so the optimiser agrees
            for moving, value in zip(self._statistics, statistics, strict=True):
                moving.assign(tf.where(skipped, moving.value, value))
            self.optimizer.learning_rate = rate.learning
            self.optimizer.apply(gradients, network.trainable_variables)
            for mean, latest in zip(self.ema_model.weights, network.weights, strict=True):
                mean.assign_add((latest - mean) * rate.ema)
        return loss, keys, losses, skipped

    def _logits_and_losses(self, batch: TensorBatch) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.device(self._hardware.devices[0]):
            logits = logits_without_padding(self.ema_model, batch.images, batch.widths)
            frames = frame_count(batch.widths, self._plan.frame_width)
            return logits, flat_start.losses(batch.labels, logits, frames, self._options)

    def _read(self, batch: TensorBatch) -> _Rows:
        logits, losses = self._infer(batch)
        frames = frame_count(batch.widths.numpy(), self._plan.frame_width)
        rows = zip(
            batch.texts.numpy(), logits.numpy(), frames, losses.numpy().tolist(), strict=True
        )
        return [
            (text.decode(), self._alphabet.decode(scores[:count]), loss)
            for text, scores, count, loss in rows
        ]

    def _pooled(self, own: list[_Rows]) -> list[_Rows]:
        """Every worker's batches, in order. The chief also takes the others' sample losses."""
        sample_losses, chief = self._sample_losses, self._hardware.is_chief
        message = json.dumps([own, {} if chief else sample_losses.sums]).encode()
        shares, others = zip(*map(json.loads, self._hardware.exchange(message)), strict=True)
        if chief:
            for sums in others:
                sample_losses.merge(sums)
        else:
            sample_losses.sums.clear()
        return [batch for turn in zip_longest(*shares, fillvalue=[]) for batch in turn]
