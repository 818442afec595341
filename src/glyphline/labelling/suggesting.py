"""A first guess at an image's text."""

from collections.abc import Sequence, Set
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from glyphline.images.boxes import Corners
from glyphline.model.base import Base, BaseReader
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.reading.views import View

HIGH_CONFIDENCE = 0.9

_NEW_SYMBOL_PENALTY = 4.0  # in log-probability


class Suggestion(NamedTuple):
    text: str = ""
    confidence: float = 0.0
    unsure: tuple[int, ...] = ()  # places in the text
    box: Corners | None = None  # where a model found it
    size: tuple[int, int] | None = None  # of the image, if that is shown as a whole photograph

    @classmethod
    def of(cls, text: str, confidence: float, confidences: Sequence[float]) -> "Suggestion":
        """An unsure text has at least its weakest character marked."""
        weakest = min(confidences, default=0) if confidence < HIGH_CONFIDENCE else 0
        unsure = (
            at for at, own in enumerate(confidences) if own < HIGH_CONFIDENCE or own == weakest
        )
        return cls(text, confidence, tuple(unsure))


class Suggester(Protocol):
    def __call__(self, image: Image.Image, symbols: Set[str], is_crop: bool) -> Suggestion:
        """`symbols` are those of the labels so far, once there are enough to tell."""


def from_model(model: OnnxModel) -> Suggester:
    reader = Reader(model)

    def suggest(image: Image.Image, symbols: Set[str], is_crop: bool) -> Suggestion:
        reading = reader.read_crop(image) if is_crop else reader.read(image)
        confidences = [character.confidence for character in reading.characters]
        return Suggestion.of(reading.text, reading.confidence, confidences)._replace(
            box=reading.box
        )

    return suggest


def from_base() -> Suggester:
    base = BaseReader(Base.load())
    alphabet, topology = base.alphabet, base.alphabet.topology

    def suggest(image: Image.Image, symbols: Set[str], is_crop: bool) -> Suggestion:
        scores = base.scores(image)
        if symbols:  # among digits, an O is more likely a 0
            new = [False, *(symbol not in symbols for symbol in alphabet.symbols)]
            scores = scores - _NEW_SYMBOL_PENALTY * np.array(new, np.float32)
            scores -= np.logaddexp.reduce(scores, 1, keepdims=True)
        if not (labels := topology.labels(scores.argmax(1))):
            return Suggestion()
        peaks, _ = View(scores, 0, 0).characters(labels, topology)
        confidence = float(np.exp(topology.log_probability(labels, scores)))
        return Suggestion.of(alphabet.text(labels), confidence, peaks.tolist())

    return suggest
