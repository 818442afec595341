"""The faster forms that a network takes while it trains, and the way back to the plain one."""

from collections.abc import Callable

from glyphline.core.quiet_tensorflow import tf
from glyphline.model.quiet_keras import keras


class FusedBatchNorm(keras.layers.BatchNormalization):  # type: ignore[misc]
    """Through TensorFlow's fused kernel, where Keras's own takes a dozen small ops."""

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not (training and self.trainable):
            return super().call(inputs, training=False)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma, self.beta, epsilon=self.epsilon
        )
        for moving, latest in (self.moving_mean, mean), (self.moving_variance, variance):
            moving.assign(moving * self.momentum + latest * (1 - self.momentum))
        return outputs


def with_standard_layers(network: keras.Model) -> keras.Model:
    """A copy that plain Keras can load, so that stored models do not depend on our classes."""

    def standard(layer: keras.Layer) -> keras.Layer:
        kind = keras.layers.BatchNormalization if isinstance(layer, FusedBatchNorm) else type(layer)
        return kind.from_config(layer.get_config())

    return _copy(network, standard)


def in_mixed_precision(network: keras.Model, half: str = "float16") -> keras.Model:
    """A copy that computes in `half` from its first convolution, up to the one for the logits."""
    first, *_, last = (at for at, layer in enumerate(network.layers) if layer.weights)
    halved = network.layers[first:last]

    def mixed(layer: keras.Layer) -> keras.Layer:
        dtype = {"dtype": f"mixed_{half}"} if layer in halved else {}
        return type(layer).from_config(layer.get_config() | dtype)

    return _copy(network, mixed)


def _copy(network: keras.Model, renewed: Callable[[keras.Layer], keras.Layer]) -> keras.Model:
    copy = keras.models.clone_model(network, clone_function=renewed)
    copy.set_weights(network.get_weights())
    return copy
