"""Running a network on a padded batch, so that each image gives what it would give alone."""

from glyphline.core.quiet_tensorflow import tf
from glyphline.model.quiet_keras import keras
from glyphline.model.shapes import frame_count


def logits_without_padding(network: keras.Model, images: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
    """Frames beyond an image's own `widths` [batch] are meaningless.

    Before each layer that looks sideways, what lies beyond an image's edge is set to what the layer
    assumes there: zero for a convolution, and the least value for pooling.
    """
    known = {id(network.input): (images, widths)}
    for operation in network.operations[1:]:
        inputs = [known[id(tensor)] for tensor in keras.tree.flatten(operation.input)]
        (x, own), beyond, window = inputs[0], 0.0, 1
        if isinstance(operation, keras.layers.Conv2D):
            window = operation.kernel_size[1]
        elif isinstance(operation, keras.layers.MaxPool2D):
            window, beyond = operation.pool_size[1], x.dtype.min
        if window > 1:
            x = tf.where(tf.sequence_mask(own, tf.shape(x)[2])[:, None, :, None], x, beyond)
            own = frame_count(own, operation.strides[1])
        output = operation(x if len(inputs) == 1 else [value for value, _ in inputs])
        known[id(operation.output)] = output, own
    return known[id(network.output)][0]
