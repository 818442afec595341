"""Running a network on a padded batch, so that each image gives what it would give alone."""

from glyphline.core.quiet_tensorflow import tf
from glyphline.model.quiet_keras import keras
from glyphline.model.shapes import frame_count

layers = keras.layers


def logits_without_padding(network: keras.Model, images: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
    """Frames beyond an image's own `widths` [batch] are meaningless.

    Before each layer that looks sideways, what lies beyond an image's edge is set to what the layer
    assumes there: the least value for max pooling, and zero for the others.
    """
    known = {id(network.input): (images, widths)}
    for operation in network.operations[1:]:
        inputs = [known[id(tensor)] for tensor in keras.tree.flatten(operation.input)]
        x, own = inputs[0]
        if isinstance(operation, layers.GlobalAveragePooling2D):
            share = tf.cast(own / tf.shape(x)[2], x.dtype)[:, None, None, None]
            known[id(operation.output)] = operation(_masked(x, own, 0.0)) / share, own
            continue
        if isinstance(operation, layers.Conv2D) and operation.kernel_size[1] > 1:
            x, own = _masked(x, own, 0.0), frame_count(own, operation.strides[1])
        elif isinstance(operation, layers.MaxPool2D) and operation.pool_size[1] > 1:
            x, own = _masked(x, own, x.dtype.min), frame_count(own, operation.strides[1])
        elif isinstance(operation, layers.UpSampling2D):
            own *= operation.size[1]
        elif isinstance(operation, layers.ZeroPadding2D):
            x, own = _masked(x, own, 0.0), own + operation.padding[1][1]
        elif isinstance(operation, layers.AveragePooling2D):  # of whole windows only
            own //= operation.pool_size[1]
        output = operation(x if len(inputs) == 1 else [value for value, _ in inputs])
        known[id(operation.output)] = output, own
    return known[id(network.output)][0]


def _masked(x: tf.Tensor, widths: tf.Tensor, beyond: float) -> tf.Tensor:
    return tf.where(tf.sequence_mask(widths, tf.shape(x)[2])[:, None, :, None], x, beyond)
