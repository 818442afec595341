"""The network: convolutions only, so that it reads any width and exports plainly."""

from glyphline.learning.fused_norm import FusedBatchNorm
from glyphline.learning.quiet_keras import keras

layers = keras.layers

# The filters and kernel size of each halving, and the residual layers that follow it.
_HALVINGS = ((16, 5, 1), (32, 3, 1), (64, 3, 0))
_FRAME_FEATURES = 96
_CONTEXT_LAYERS = 2


def build_network(height: int, channels: int, class_count: int, frame_width: int) -> keras.Model:
    """uint8 images [batch, height, width, channels] to logits [batch, frames, classes]."""
    images = keras.Input((height, None, channels), dtype="uint8", name="image")
    x = layers.Rescaling(1 / 127.5, offset=-1)(images)
    for done, (filters, kernel, residuals) in enumerate(_HALVINGS):
        along = 2 if 2**done < frame_width else 1  # the width stops halving at one frame
        x = _block(x, filters, (kernel, kernel), (2, along))
        for _ in range(residuals):
            x = layers.Add()([x, _block(x, filters, (3, 3))])
    x = _block(x, _FRAME_FEATURES, (x.shape[1], 1), padding="valid")  # [batch, 1, frames, features]
    for _ in range(_CONTEXT_LAYERS):
        x = layers.Add()([x, _block(x, _FRAME_FEATURES, (1, 3))])
    # Random weights, not zeros: from zeros, CTC can settle on a wrong alignment and stall there.
    logits = layers.Conv2D(class_count, 1)(x)
    return keras.Model(images, keras.ops.squeeze(logits, axis=1), name="reader")


def _block(
    x: keras.KerasTensor,
    filters: int,
    kernel: tuple[int, int],
    strides: tuple[int, int] = (1, 1),
    padding: str = "same",
) -> keras.KerasTensor:
    x = layers.Conv2D(filters, kernel, strides, padding, use_bias=False)(x)
    # Keras's default momentum of 0.99 lags so far that short runs validate as if untrained.
    return layers.ReLU()(FusedBatchNorm(momentum=0.9)(x))
