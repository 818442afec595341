"""The network: convolutions only, so that it reads any width and exports plainly."""

from glyphline.core.images import USUAL_HEIGHT
from glyphline.model.quiet_keras import keras
from glyphline.model.shapes import SHAPES, Size
from glyphline.model.training_forms import FusedBatchNorm

layers = keras.layers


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


def _convolved(
    x: keras.KerasTensor, filters: int, kernel: tuple[int, int], padding: str = "same"
) -> keras.KerasTensor:
    return layers.Conv2D(filters, kernel, padding=padding, use_bias=False)(x)


def _activated(x: keras.KerasTensor) -> keras.KerasTensor:
    # Keras's default momentum of 0.99 lags so far that short runs validate as if untrained.
    return layers.ReLU()(FusedBatchNorm(momentum=0.9)(x))
