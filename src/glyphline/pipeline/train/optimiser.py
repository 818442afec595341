"""How weights are updated: the optimiser, and the schedule of its learning rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from glyphline.core.quiet_tensorflow import keras, tf

_MOMENTUM = 0.9
_MAX_GRADIENT_NORM = 5.0
_ADAM_RMS = 0.2  # updates are scaled to Adam's usual size, so that one learning rate serves both
_QUINTIC = (3.4445, -4.775, 2.0315)  # Newton-Schulz coefficients that are steep near zero
_ITERATIONS = 4

_WARM_UP_STEPS = 30
_HOLD = 0.4  # of the steps
_EARLY_FALL = 0.4  # of the steps done
_MAX_FLAT = 0.25  # of the steps
_EMA_SHARE, _MAX_EMA_STEPS = 0.1, 100  # the average reaches back over this share of the steps done


class Muon(keras.optimizers.AdamW):  # type: ignore[misc]
    """Muon (Jordan and others, 2024) for the inner convolutions, and AdamW for the other weights.

    Muon evens out the singular values of each kernel's update, so that rare features are learnt as
    fast as common ones. Keras's own Muon leaves convolutions to AdamW.
    """

    def build(self, weights: Sequence[keras.Variable]) -> None:
        kernels = [at for at, weight in enumerate(weights) if weight.ndim == 4]
        inner = [at for at in kernels[:-1] if weights[at].shape[2] > 3]  # not one that sees pixels
        self._momenta = {at: self.add_variable_from_reference(weights[at]) for at in inner}
        super().build([weight for at, weight in enumerate(weights) if at not in inner])

    def apply(self, grads: list[tf.Tensor], trainable_variables: list[keras.Variable]) -> None:
        grads, _ = tf.clip_by_global_norm(grads, _MAX_GRADIENT_NORM)
        super().apply([gradient for at, gradient in enumerate(grads) if at not in self._momenta])
        for at, momentum in self._momenta.items():
            kernel, gradient = trainable_variables[at], grads[at]
            ahead = gradient + _MOMENTUM * momentum.assign(_MOMENTUM * momentum + gradient)
            matrix = orthogonalised(tf.reshape(ahead, [-1, kernel.shape[-1]]))
            update = tf.reshape(matrix, kernel.shape) * (_ADAM_RMS * math.sqrt(max(matrix.shape)))
            kernel.assign_sub(self.learning_rate * (update + self.weight_decay * kernel))


def orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """The same singular vectors, with the singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(orthogonalised(tf.transpose(matrix)))
    linear, cubic, quintic = _QUINTIC
    matrix /= tf.norm(matrix) + 1e-7
    # The iterations run on the small square Gram matrix, and their product is applied once.
    gram = tf.matmul(matrix, matrix, transpose_b=True)
    product = identity = tf.eye(matrix.shape[0])
    for _ in range(_ITERATIONS):
        factor = linear * identity + cubic * gram + quintic * gram @ gram
        gram, product = factor @ gram @ factor, factor @ product
    return product @ matrix


class Rates(NamedTuple):
    learning: float
    alignment_scale: float  # see `ctc_model.py`
    ema: float  # the newest weights' share of their average


@dataclass
class Schedule:
    """The learning rate warms up, holds, then decays to nothing. Steps count from 1.

    Much of the accuracy comes during the decay, so stopping early means decaying early.
    """

    planned: int
    end: int
    peak_rate: float
    flat_start: int
    fall_from: tuple[int, float]  # a step, and the share of the peak at it

    @classmethod
    def of(cls, steps: int, peak_rate: float, flat_start: int) -> "Schedule":
        flat_start = min(flat_start, int(steps * _MAX_FLAT))
        return cls(steps, steps, peak_rate, flat_start, (int(steps * _HOLD), 1.0))

    def rate(self, step: int) -> float:
        start, share = self.fall_from
        left = (self.end + 1 - step) / (self.end + 1 - start)
        warm_up = max(1, min(_WARM_UP_STEPS, self.planned // 10))
        return self.peak_rate * min(step / warm_up, share * min(1, left))

    def at(self, step: int) -> Rates:
        ema_steps = min(_MAX_EMA_STEPS, max(1, step * _EMA_SHARE))
        return Rates(self.rate(step), min(1, step / (self.flat_start + 1)), 1 / ema_steps)

    def validates(self, step: int, count: int) -> bool:
        """At `count` evenly spaced steps of those planned, and at the end."""
        return step == self.end or step * count // self.planned > (step - 1) * count // self.planned

    def end_early(self, step: int) -> None:
        """Fall from here, unless the planned end comes sooner."""
        if (end := step + math.ceil(step * _EARLY_FALL)) < self.end:
            self.fall_from = step, self.rate(step) / self.peak_rate
            self.end = end
