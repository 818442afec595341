"""Batch norm through TensorFlow's fused kernel, where Keras's own takes a dozen small ops."""

from glyphline.learning.quiet_keras import keras
from glyphline.quiet_tensorflow import tf


class FusedBatchNorm(keras.layers.BatchNormalization):  # type: ignore[misc]
    @classmethod
    def for_training(cls) -> "FusedBatchNorm":
        # Keras's default momentum of 0.99 lags so far that short runs validate as if untrained.
        return cls(momentum=0.9)

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not training:
            return super().call(inputs, training=False)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma, self.beta, epsilon=self.epsilon
        )
        for moving, latest in (self.moving_mean, mean), (self.moving_variance, variance):
            moving.assign(moving * self.momentum + latest * (1 - self.momentum))
        return outputs


def with_standard_layers(network: keras.Model) -> keras.Model:
    """A copy that plain Keras can load, so that stored models do not depend on this class."""

    def standard(layer: keras.Layer) -> keras.Layer:
        kind = keras.layers.BatchNormalization if isinstance(layer, FusedBatchNorm) else type(layer)
        return kind.from_config(layer.get_config())

    copy = keras.models.clone_model(network, clone_function=standard)
    copy.set_weights(network.get_weights())
    return copy
