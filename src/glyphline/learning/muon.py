"""Muon (Jordan and others, 2024) for the inner convolutions, and AdamW for the other weights.

Muon evens out the singular values of each kernel's update, so that rare features are learnt as fast
as common ones. Keras's own Muon leaves convolutions to AdamW.
"""

import math
from collections.abc import Sequence

from glyphline.learning.quiet_keras import keras
from glyphline.quiet_tensorflow import tf

_MOMENTUM = 0.9
_MAX_GRADIENT_NORM = 5.0
_ADAM_RMS = 0.2  # updates are scaled to Adam's usual size, so that one learning rate serves both
_QUINTIC = (3.4445, -4.775, 2.0315)  # Newton-Schulz coefficients that are steep near zero
_ITERATIONS = 4


class Muon:
    def __init__(self, weights: Sequence[keras.Variable], weight_decay: float) -> None:
        self._weights = weights
        self._weight_decay = weight_decay
        inner = [at for at, weight in enumerate(weights) if weight.ndim == 4][1:-1]
        self._momenta = {at: tf.Variable(tf.zeros(weights[at].shape)) for at in inner}
        self._others = [at for at in range(len(weights)) if at not in self._momenta]
        self._adam = keras.optimizers.AdamW(weight_decay=weight_decay)
        self._adam.build([weights[at] for at in self._others])
        self.variables = [*self._momenta.values(), *self._adam.variables]

    def apply(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor) -> None:
        gradients, _ = tf.clip_by_global_norm(gradients, _MAX_GRADIENT_NORM)
        self._adam.learning_rate.assign(rate)
        self._adam.apply([gradients[at] for at in self._others])
        for at, momentum in self._momenta.items():
            kernel, gradient = self._weights[at], gradients[at]
            ahead = gradient + _MOMENTUM * momentum.assign(_MOMENTUM * momentum + gradient)
            matrix = orthogonalised(tf.reshape(ahead, [-1, kernel.shape[-1]]))
            update = tf.reshape(matrix, kernel.shape) * (_ADAM_RMS * math.sqrt(max(matrix.shape)))
            kernel.assign_sub(rate * (update + self._weight_decay * kernel))


def orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """The same singular vectors, with the singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(orthogonalised(tf.transpose(matrix)))
    linear, cubic, quintic = _QUINTIC
    matrix /= tf.norm(matrix) + 1e-7
    for _ in range(_ITERATIONS):
        gram = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
