"""The network: convolutions only, so that it reads any width and exports plainly."""

from glyphline.learning.quiet_keras import keras

layers = keras.layers

# Filters, kernel size and stride. Along the line, strides stop once they add up to a frame.
_STEM = ((16, 5, 2), (32, 3, 1), (48, 3, 2), (64, 3, 2))
_FRAME_FEATURES = 128
_CONTEXT_LAYERS = 2


def build_network(height: int, channels: int, class_count: int, frame_width: int) -> keras.Model:
    """uint8 images [batch, height, width, channels] to logits [batch, frames, classes]."""
    images = keras.Input((height, None, channels), dtype="uint8", name="image")
    x = layers.Rescaling(1 / 127.5, offset=-1)(images)
    column_width = 1
    for filters, kernel, stride in _STEM:
        along = stride if column_width < frame_width else 1
        column_width *= along
        x = _block(x, filters, (kernel, kernel), (stride, along))
    x = _block(x, _FRAME_FEATURES, (x.shape[1], 1), padding="valid")  # [batch, 1, frames, features]
    for _ in range(_CONTEXT_LAYERS):
        x = layers.Add()([x, _block(x, _FRAME_FEATURES, (1, 3))])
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
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
