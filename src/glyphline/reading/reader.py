"""Images in, text out."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from glyphline.images import ARRAY_CHANNELS, ImageLike, load_pixels
from glyphline.reading.onnx_model import OnnxModel


@dataclass(frozen=True)
class Reading:
    text: str
    confidence: float  # from 0 to 1


class Reader:
    """Reads images with a model file that `glyphline export` wrote."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self._model = OnnxModel(Path(model))

    def read(self, image: ImageLike) -> Reading:
        """Read a path, the bytes of an image file, a PIL image or a uint8 array."""
        return read_with(self._model, image)

    def read_many(self, images: Iterable[ImageLike]) -> list[Reading]:
        one_array = isinstance(images, np.ndarray) and images.shape[2:] in ARRAY_CHANNELS
        if one_array or isinstance(images, str | bytes | os.PathLike):
            raise TypeError("read_many takes a list of images; for one image, use read")
        return [self.read(image) for image in images]


def read_with(model: OnnxModel, image: ImageLike) -> Reading:
    log_probs = model.log_probs(load_pixels(image, model.info.height, model.info.channels))
    text = model.alphabet.decode(log_probs)
    return Reading(text, model.alphabet.probability(text, log_probs))
