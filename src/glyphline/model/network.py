"""The networks: convolutions only, so that they read any width and export plainly.

After them come the faster forms that they take while they train, and padded batches.
"""

from collections.abc import Callable
from fractions import Fraction

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.images.decoding import DEFAULT_HEIGHT
from glyphline.model.shapes import BASE_FRAME_WIDTH, BASE_POOLS, SHAPES, Size, frame_count
from glyphline.reading.locator import CHANNELS

layers = keras.layers

HALF_RANGE = 127.5  # of a pixel
VARIANCE_OFFSET, SKEW_OFFSET = 1e-3, 1e-9  # of pixels from -1 to 1, so that neither is zero

_BASE_MIN_ROWS = 24


def build_network(
    height: int, channels: int, class_count: int, frame_width: int, size: Size = "small"
) -> keras.Model:
    """uint8 images [batch, height, width, channels] to logits [batch, frames, classes]."""
    stages, features = SHAPES[size]
    images = keras.Input((height, None, channels), dtype="uint8", name="image")
    x = layers.Rescaling(1 / HALF_RANGE, offset=-1)(images)
    for done, (*plain, pooled) in enumerate(stages):
        for filters in plain:
            x = _activated(_convolved(x, filters, (3, 3)))
        along = 2 if 2**done < frame_width else 1  # the width stops halving at one frame
        # Pooled before the batch norm, which then has a quarter of the work.
        x = _activated(layers.MaxPool2D((2, along), padding="same")(_convolved(x, pooled, (3, 3))))

    # A window of half the height, at its best place: a character reads the same high or low.
    x = _activated(_convolved(x, features, (-(-x.shape[1] // 2), 1), "valid"))
    x = layers.MaxPool2D((x.shape[1], 1))(x)  # [batch, 1, frames, features]
    reach = max(1, 4 // frame_width)
    for _ in range(2 if height <= DEFAULT_HEIGHT else 3):  # higher images have wider characters
        x = layers.Add()([x, _activated(_convolved(x, features, (1, 2 * reach + 1)))])
    # Random weights, not zeros: from zeros, CTC can settle on a wrong alignment and stall there.
    logits = layers.Conv2D(class_count, 1)(x)
    return keras.Model(images, keras.ops.squeeze(logits, axis=1), name="reader")


def build_base_network(
    height: int, channels: int, class_count: int, cell: tuple[int, int] = (4, 4)
) -> keras.Model:
    """Like `build_network`, with the layers of the built-in base, whose weights suit any height.

    Images are resized so that a `cell` of rows and columns becomes 4 by 4. Each column of cells
    gives a frame.
    """
    images = keras.Input((height, None, channels), dtype="uint8", name="image")
    x = resized_by_cell(_standardised(images), cell)
    for filters, pool in zip((16, 48, 64, 96, 128), BASE_POOLS, strict=True):
        x = _convolved(x, filters, (3, 3))
        x = _activated(layers.MaxPool2D(pool, padding="same")(x) if pool else x)
    x = _activated(_convolved(x, 160, (3, 1), "valid"))
    x = layers.MaxPool2D((x.shape[1], 1))(x)  # [batch, 1, frames, features]
    for _ in range(3):
        x = layers.Add()([x, _activated(_convolved(x, 160, (1, 5)))])
    logits = layers.Conv2D(class_count, 1)(x)
    return keras.Model(images, keras.ops.squeeze(logits, axis=1), name="reader")


def build_locator() -> keras.Model:
    """uint8 RGB [batch, height, width, 3] to cells [batch, height / 8, width / 8, channels].

    Both sides are multiples of 16. `reading.locator` says what a cell's channels mean.
    """

    def block(x: keras.KerasTensor, filters: int, stride: int = 1) -> keras.KerasTensor:
        return _activated(layers.Conv2D(filters, 3, stride, "same", use_bias=False)(x))

    images = keras.Input((None, None, 3), dtype="uint8", name="image")
    x = block(block(layers.Rescaling(1 / HALF_RANGE, offset=-1)(images), 16, 2), 32, 2)
    fine = block(block(x, 48, 2), 48)  # at a stride of 8
    x = block(fine, 64, 2)
    for _ in range(4):  # so that a cell sees some 190 pixels
        x = layers.Add()([x, block(x, 64)])
    x = layers.UpSampling2D(interpolation="bilinear")(_activated(_convolved(x, 48, (1, 1))))
    x = block(layers.Add()([x, fine]), 48)
    few_texts = keras.initializers.Constant([-4.0] + [0.0] * (CHANNELS - 1))
    cells = layers.Conv2D(CHANNELS, 1, kernel_initializer="zeros", bias_initializer=few_texts)(x)
    return keras.Model(images, cells, name="locator")


def _standardised(images: keras.KerasTensor) -> keras.KerasTensor:
    """Each image at zero mean and unit variance, with its rarer tone, mostly the ink, above zero.

    So brightness and contrast make no difference, and a negative reads exactly as its positive.
    """

    def mean(x: keras.KerasTensor) -> keras.KerasTensor:  # [batch, 1, 1, 1]
        return keras.ops.mean(layers.GlobalAveragePooling2D(keepdims=True)(x), -1, keepdims=True)

    x = layers.Rescaling(1 / HALF_RANGE, offset=-1)(images)
    x = layers.Subtract()([x, layers.GlobalAveragePooling2D(keepdims=True)(x)])
    squares = layers.Multiply()([x, x])
    scale = keras.ops.rsqrt(layers.Rescaling(1, offset=VARIANCE_OFFSET)(mean(squares)))
    skew = mean(layers.Multiply()([squares, x]))
    sign = keras.ops.sign(layers.Rescaling(1, offset=SKEW_OFFSET)(skew))
    return layers.Multiply()([x, layers.Multiply()([scale, sign])])


def resized_by_cell(x: keras.KerasTensor, cell: tuple[int, int]) -> keras.KerasTensor:
    """By a ratio, as no resizing layer takes images of any width."""
    for axis, side in enumerate(cell):  # one at a time, which keeps the enlarged image small
        up, down = [1, 1], [1, 1]
        up[axis], down[axis] = Fraction(BASE_FRAME_WIDTH, side).as_integer_ratio()
        if max(up) > 1:
            x = layers.UpSampling2D(up)(x)
        if max(down) > 1:
            x = layers.ZeroPadding2D([(0, size - 1) for size in down])(x)  # so that sizes round up
            x = layers.AveragePooling2D(down)(x)
    if (lacking := _BASE_MIN_ROWS - x.shape[1]) > 0:
        x = layers.ZeroPadding2D([(lacking // 2, lacking - lacking // 2), (0, 0)])(x)
    return x


def _convolved(
    x: keras.KerasTensor, filters: int, kernel: tuple[int, int], padding: str = "same"
) -> keras.KerasTensor:
    return layers.Conv2D(filters, kernel, padding=padding, use_bias=False)(x)


def _activated(x: keras.KerasTensor) -> keras.KerasTensor:
    # Keras's default momentum of 0.99 lags so far that short runs validate as if untrained.
    return layers.ReLU()(FusedBatchNorm(momentum=0.9)(x))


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


def logits_without_padding(network: keras.Model, images: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
    """Each image of a padded batch gives what it would alone, up to its own `widths` [batch].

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
