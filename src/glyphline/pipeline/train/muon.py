"""Muon (Jordan and others, 2024) for the inner convolutions, and AdamW for the other weights.

Muon evens out the singular values of each kernel's update, so that rare features are learnt as fast
as common ones. Keras's own Muon leaves convolutions to AdamW.
"""

import math
from collections.abc import Sequence

from glyphline.core.quiet_tensorflow import keras, tf

_MOMENTUM = 0.9
_MAX_GRADIENT_NORM = 5.0
_ADAM_RMS = 0.2  # updates are scaled to Adam's usual size, so that one learning rate serves both
_QUINTIC = (3.4445, -4.775, 2.0315)  # Newton-Schulz coefficients that are steep near zero
_ITERATIONS = 4


class Muon(keras.optimizers.AdamW):  # type: ignore[misc]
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
