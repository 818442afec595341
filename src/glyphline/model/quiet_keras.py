"""Keras, imported after TensorFlow has been chosen as its backend and quietened."""

import glyphline.core.quiet_tensorflow  # noqa: F401

# isort: split
import keras

__all__ = ["keras"]
