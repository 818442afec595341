"""What `fit` asks of a model, and one step of it on all devices."""

import heapq
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.model.network import in_mixed_precision, with_standard_layers
from glyphline.model_info import key_mark
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.optimiser import Muon, Rates
from glyphline.pipeline.train.plan import Plan

Arrays = list[NDArray[np.generic]]
Tensors = Any  # one tensor, or a tuple of them
SampleResult = Sequence[Any]  # what validation found in one sample, in JSON's types

_FIRST_LOSS_SCALE, _STEPS_BEFORE_RISE = 2.0**12, 500
_LOSS_GAIN = 0.9  # a validation loss must fall to this share to count as a gain
_SMALL_LOSS = 0.02  # below this, there is no gain left in it

_MIN_PASSES = 3  # with fewer, nothing is memorised, and the final model shows wrong labels itself
_MAX_SAMPLES = 200_000  # of which the network is too small to memorise many; it bounds the memory
_MIN_EXCESS, _MAX_HARD_SAMPLES = 0.1, 1000


class Batch(Protocol):
    """A named tuple of tensors that has at least these."""

    @property
    def images(self) -> tf.Tensor: ...  # the network's input
    @property
    def targets(self) -> Tensors: ...  # for the loss; numbers only, as they go to a GPU
    @property
    def keys(self) -> tf.Tensor: ...  # string [batch]; empty for a sample that is not the user's


@dataclass(frozen=True)
class Validation:
    loss: float
    accuracy: float  # the share of samples that are wholly right
    error_rate: float  # a finer measure, which still moves when the accuracy does not
    count: int
    more_metrics: Mapping[str, float] = field(default_factory=dict)  # to log, after `val_`
    above_chance: bool = True  # whether it does better than guessing
    blind_spot: bool = False  # whether it still guesses one part, and so may have stalled
    examples: Mapping[str, Any] = field(default_factory=dict)  # to show, by key, in JSON's types

    def metrics(self) -> dict[str, float]:
        scores = {"loss": self.loss, "accuracy": self.accuracy, **self.more_metrics}
        return {f"val_{name}": value for name, value in scores.items()}

    def beats(self, other: "Validation") -> bool:
        return (self.accuracy, -self.loss) > (other.accuracy, -other.loss)

    def gains_on(self, earlier: Sequence["Validation"]) -> bool:
        least_loss = min(result.loss for result in earlier)
        fewer_errors = self.error_rate < min(result.error_rate for result in earlier)
        return fewer_errors or (least_loss > _SMALL_LOSS and self.loss < _LOSS_GAIN * least_loss)


class Model(ABC):
    """A network with its loss, and the way to score it."""

    stall_window = 150  # steps, within which its loss should fall

    @abstractmethod
    def network(self) -> keras.Model:
        """A new one, at its starting weights."""

    @abstractmethod
    def batch_spec(self, network: keras.Model) -> Batch:
        """With open shapes: the size of a batch varies, and must not cost a new graph each time."""

    @abstractmethod
    def losses(self, outputs: Tensors, targets: Tensors) -> tf.Tensor:
        """[batch]."""

    @abstractmethod
    def sample_results(self, batch: Any, outputs: Tensors, losses: tf.Tensor) -> list[SampleResult]:
        """One for each sample of a validation batch."""

    @abstractmethod
    def validation(self, results: Sequence[SampleResult]) -> Validation:
        """From the results of all batches."""

    def optimiser(self, weight_decay: float) -> keras.Optimizer:
        return Muon(weight_decay=weight_decay)

    def in_mixed_precision(self, network: keras.Model, half_dtype: str) -> keras.Model:
        """A copy whose outputs are still float32. This serves a network with one output layer."""
        return in_mixed_precision(network, half_dtype)

    def losses_and_gradient(
        self, outputs: Tensors, targets: Tensors, alignment_scale: tf.Tensor
    ) -> tuple[tf.Tensor, Tensors]:
        """The gradient is for `outputs`. `alignment_scale` rises to 1 during a flat start."""
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            losses = self.losses(outputs, targets)
        return losses, tape.gradient(losses, outputs)

    def infer(self, network: keras.Model, batch: Any) -> Tensors:
        return network(batch.images, training=False)

    def result_finder(
        self, network: keras.Model, device: str
    ) -> Callable[[Batch], list[SampleResult]]:
        """`sample_results` for any batch, from the network's weights at that moment."""

        def outputs_and_losses(batch: Batch) -> tuple[Tensors, tf.Tensor]:
            with tf.device(device):
                outputs = self.infer(network, batch)
                return outputs, self.losses(outputs, batch.targets)

        inputs = [self.batch_spec(network)]
        run = tf.function(outputs_and_losses, input_signature=inputs, autograph=False)
        return lambda batch: self.sample_results(batch, *run(batch))


@dataclass
class SampleLosses:
    """Each training sample's mean loss above the median of its batches.

    A wrong label ends up memorised, but is learnt late, so `evaluate` uses these to flag it.
    """

    passes: float
    samples: int = 0
    # By `key_mark`: the weighted excess, and the weight.
    sums: dict[str, tuple[float, float]] = field(default_factory=dict)

    def add(self, keys: Iterable[bytes], losses: NDArray[np.float32]) -> None:
        if self.passes < _MIN_PASSES or self.samples > _MAX_SAMPLES:
            return
        usual = float(np.median(losses))
        weight = 1 / (1 + usual) ** 2  # on the plateau, a loss says nothing of its label
        for key, loss in zip(keys, losses.tolist(), strict=True):
            if key:
                self._add(key_mark(key.decode()), weight * (loss - usual), weight)

    def merge(self, sums: Mapping[str, tuple[float, float]]) -> None:
        for mark, (excess, weight) in sums.items():
            self._add(mark, excess, weight)

    def hardest(self) -> dict[str, float]:
        means = ((excess / weight, mark) for mark, (excess, weight) in self.sums.items())
        hardest = heapq.nlargest(_MAX_HARD_SAMPLES, means)
        return {mark: round(mean, 2) for mean, mark in hardest if mean >= _MIN_EXCESS}

    def _add(self, mark: str, excess: float, weight: float) -> None:
        before = self.sums.get(mark, (0.0, 0.0))
        self.sums[mark] = before[0] + excess, before[1] + weight


class Trainer:
    """A new network of a model, whose random weights follow from `seed`, with its optimiser.

    `ema_model` follows the network's recent weights. It is what is validated and kept, because the
    weights themselves jitter for as long as the learning rate is high.

    The variables lie on each worker's first device. Replicas only read them, and every worker makes
    the same update from the same sums, so the workers' weights stay equal.
    """

    def __init__(
        self, model: Model, plan: Plan, hardware: Hardware, seed: int, sample_losses: SampleLosses
    ) -> None:
        self._model, self._plan, self._hardware = model, plan, hardware
        self._sample_losses = sample_losses
        self.skipped = False  # whether the last step overflowed in float16, and was left out
        keras.utils.set_random_seed(seed % 2**31)
        with tf.device(hardware.devices[0]):
            self._network, self.optimizer = model.network(), model.optimiser(plan.weight_decay)
            self.ema_model = with_standard_layers(self._network)  # always float32
            if plan.mixed_precision:
                self._network = model.in_mixed_precision(self._network, plan.half_dtype)
            if plan.scales_loss:
                # It keeps small gradients from vanishing, and leaves out a step that overflows.
                self.optimizer = keras.optimizers.LossScaleOptimizer(
                    self.optimizer, _FIRST_LOSS_SCALE, _STEPS_BEFORE_RISE
                )
            self.optimizer.build(self._network.trainable_variables)
        learning = [layer for layer in self._network.layers if layer.trainable_variables]
        self._statistics = [moving for each in learning for moving in each.non_trainable_variables]
        self._variables = self._network.weights + self.ema_model.weights + self.optimizer.variables
        shares = [model.batch_spec(self._network)] * len(hardware.devices)
        inputs = [shares, tf.TensorSpec([len(Rates._fields)])]
        self._step = tf.function(self._learn, input_signature=inputs, autograph=False)
        self._results = model.result_finder(self.ema_model, hardware.devices[0])
        self._first_values = self.values()

    def reset(self, weights: Sequence[NDArray[np.generic]], sample_losses: SampleLosses) -> None:
        """For another fit of the same model, from `weights` if there are any.

        That saves tracing the step again, which takes as long as fifty steps.
        """
        self._sample_losses = sample_losses
        self.restore(self._first_values)
        for network in (self._network, self.ema_model) if weights else ():
            network.set_weights(weights)

    def step(self, batches: Iterator[Batch], rates: Rates) -> float:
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
        own = [self._results(batch) for batch in batches.shard(workers, worker)]
        if workers > 1:
            own = self._pooled(own)
        return self._model.validation([result for batch in own for result in batch])

    def values(self) -> Arrays:
        return [np.asarray(variable.numpy()) for variable in self._variables]

    def restore(self, values: Arrays) -> None:
        if not self._hardware.is_chief:
            self._sample_losses.sums.clear()  # the chief has them
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)

    def gradients(
        self, batches: Sequence[Batch], alignment_scale: tf.Tensor
    ) -> tuple[list[tf.Tensor], list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """Over all replicas: the gradients with any loss scale, batch norm's next statistics and
        the mean loss. Last come the losses of `batches` themselves.
        """
        network, replicas = self._network, self._hardware.replicas

        def scaled(slope: tf.Tensor) -> tf.Tensor:
            # By the full size, so that an image in a short batch counts no more than any other.
            return self.optimizer.scale_loss(slope / self._plan.batch_size)

        def of_replica(share: tuple[tf.Tensor, Tensors]) -> tuple[list[tf.Tensor], tf.Tensor]:
            images, targets = share
            with tf.GradientTape() as tape, keras.StatelessScope() as updates:
                outputs = network(images, training=True)
            losses, slopes = self._model.losses_and_gradient(outputs, targets, alignment_scale)
            slopes = tf.nest.map_structure(scaled, slopes)
            gradients = tape.gradient(outputs, network.trainable_variables, slopes)
            moving = map(updates.get_current_value, self._statistics)
            totals = tf.stack([tf.reduce_sum(losses), tf.cast(tf.size(losses), tf.float32)])
            return [*gradients, *(value / replicas for value in moving), totals], losses

        shares = [(batch.images, batch.targets) for batch in batches]
        (*sums, totals), losses = self._hardware.summed(of_replica, shares)
        count = len(network.trainable_variables)
        return sums[:count], sums[count:], totals[0] / totals[1], tf.concat(losses, 0)

    def _learn(self, batches: list[Batch], rates: tf.Tensor) -> tuple[tf.Tensor, ...]:
        keys, network = tf.concat([batch.keys for batch in batches], 0), self._network
        with tf.device(self._hardware.devices[0]):
            rate = Rates(*tf.unstack(rates))
            gradients, statistics, loss, losses = self.gradients(batches, rate.alignment_scale)
            skipped = tf.constant(False)
            if self._plan.scales_loss:
                skipped = ~self.optimizer.check_finite([*gradients, *statistics])
                gradients[0] = tf.where(skipped, np.nan, gradients[0])  # so the optimiser agrees
            for moving, value in zip(self._statistics, statistics, strict=True):
                moving.assign(tf.where(skipped, moving.value, value))
            self.optimizer.learning_rate = rate.learning
            self.optimizer.apply(gradients, network.trainable_variables)
            for mean, latest in zip(self.ema_model.weights, network.weights, strict=True):
                mean.assign_add((latest - mean) * rate.ema)
        return loss, keys, losses, skipped

    def _pooled(self, own: list[list[SampleResult]]) -> list[list[SampleResult]]:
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
