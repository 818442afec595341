"""The networks: convolutions only, so that they read any width and export plainly."""

import math

from glyphline.core.images import USUAL_HEIGHT
from glyphline.model.quiet_keras import keras
from glyphline.model.shapes import BASE_FRAME_WIDTH, BASE_POOLS, SHAPES, Size
from glyphline.model.training_forms import FusedBatchNorm

layers = keras.layers

_BASE_LEAST_ROWS = 24
_HEAD_FEATURES = 96


def build_network(
    height: int, channels: int, class_count: int, frame_width: int, size: Size = "small"
) -> keras.Model:
    """uint8 images [batch, height, width, channels] to logits [batch, frames, classes]."""
    stages, features = SHAPES[size]
    images = keras.Input((height, None, channels), dtype="uint8", name="image")
    x = layers.Rescaling(1 / 127.5, offset=-1)(images)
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
    for _ in range(2 if height <= USUAL_HEIGHT else 3):  # higher images have wider characters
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
    x = _resized(_standardised(images), cell)
    for filters, pool in zip((16, 48, 64, 96, 128), BASE_POOLS, strict=True):
        x = _convolved(x, filters, (3, 3))
        x = _activated(layers.MaxPool2D(pool, padding="same")(x) if pool else x)
    x = _activated(_convolved(x, 160, (3, 1), "valid"))
    x = layers.MaxPool2D((x.shape[1], 1))(x)  # [batch, 1, frames, features]
    for _ in range(3):
        x = layers.Add()([x, _activated(_convolved(x, 160, (1, 5)))])
    logits = layers.Conv2D(class_count, 1)(x)
    return keras.Model(images, keras.ops.squeeze(logits, axis=1), name="reader")


def build_head(depth: int, class_count: int) -> keras.Model:
    """A recogniser's frozen features [batch, 1, frames, depth] to logits.

    It adds to the recogniser's own scores, which come last among the features, and starts by adding
    nothing. Frames of zeros beyond an image's end do not change the others.
    """
    features = keras.Input((1, None, depth), name="features")
    x, own_scores = (
        layers.Cropping2D([(0, 0), cut], "channels_first")(features)  # of the last axis
        for cut in ((0, class_count), (depth - class_count, 0))
    )
    x = layers.Conv2D(_HEAD_FEATURES, 1, activation="relu", use_bias=False)(x)
    x = layers.Conv2D(_HEAD_FEATURES, (1, 3), padding="same", activation="relu")(x)
    x = layers.Conv2D(class_count, 1, kernel_initializer="zeros")(x)
    logits = layers.Add()([x, own_scores])
    return keras.Model(features, keras.ops.squeeze(logits, axis=1), name="head")


def _standardised(images: keras.KerasTensor) -> keras.KerasTensor:
    """Each image at zero mean and unit variance, with its rarer tone, mostly the ink, above zero.

    So brightness and contrast make no difference, and a negative reads exactly as its positive.
    """

    def mean(x: keras.KerasTensor) -> keras.KerasTensor:  # [batch, 1, 1, 1]
        return keras.ops.mean(layers.GlobalAveragePooling2D(keepdims=True)(x), -1, keepdims=True)

    x = layers.Rescaling(1 / 127.5, offset=-1)(images)
    x = layers.Subtract()([x, layers.GlobalAveragePooling2D(keepdims=True)(x)])
    squares = layers.Multiply()([x, x])
    scale = keras.ops.rsqrt(layers.Rescaling(1, offset=1e-3)(mean(squares)))
    skew = mean(layers.Multiply()([squares, x]))
    sign = keras.ops.sign(layers.Rescaling(1, offset=1e-9)(skew))  # never zero
    return layers.Multiply()([x, layers.Multiply()([scale, sign])])


def _resized(x: keras.KerasTensor, cell: tuple[int, int]) -> keras.KerasTensor:
    """By a ratio, as no resizing layer takes images of any width."""
    for axis, side in enumerate(cell):  # one at a time, which keeps the enlarged image small
        shared = math.gcd(BASE_FRAME_WIDTH, side)
        up, down = [1, 1], [1, 1]
        up[axis], down[axis] = BASE_FRAME_WIDTH // shared, side // shared
        if max(up) > 1:
            x = layers.UpSampling2D(up)(x)
        if max(down) > 1:
            x = layers.ZeroPadding2D([(0, size - 1) for size in down])(x)  # so that sizes round up
            x = layers.AveragePooling2D(down)(x)
    if (lacking := _BASE_LEAST_ROWS - x.shape[1]) > 0:
        x = layers.ZeroPadding2D([(lacking // 2, lacking - lacking // 2), (0, 0)])(x)
    return x


def _convolved(
    x: keras.KerasTensor, filters: int, kernel: tuple[int, int], padding: str = "same"
) -> keras.KerasTensor:
    return layers.Conv2D(filters, kernel, padding=padding, use_bias=False)(x)


def _activated(x: keras.KerasTensor) -> keras.KerasTensor:
    # Keras's default momentum of 0.99 lags so far that short runs validate as if untrained.
    return layers.ReLU()(FusedBatchNorm(momentum=0.9)(x))
