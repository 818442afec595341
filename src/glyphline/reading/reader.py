"""Images in, text out."""

import os
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from glyphline.core.boxes import BoxLike
from glyphline.core.errors import GlyphlineError
from glyphline.core.images import ImageLike, errors_naming, is_array
from glyphline.core.margins import WHOLE, unpadded
from glyphline.ctc.topology import Decoded
from glyphline.reading.constraints import allowed_texts
from glyphline.reading.onnx_model import OnnxModel, load_model
from glyphline.reading.result import Alternative, Character, Reading
from glyphline.reading.search import Search
from glyphline.reading.views import View, read_views

__all__ = ["Reader", "Reading"]


class Reader:
    """Reads images with a file that `glyphline export` wrote, or with `models:/NAME@champion`.

    `pattern`, `length` and `words` limit what a reading may be, in place of the model's own
    pattern, which `pattern=""` lifts. Reading changes no state, so threads may share a reader.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | OnnxModel,
        *,
        pattern: str | None = None,
        length: int | None = None,
        words: Iterable[str] | None = None,
        top: int = 1,
        beam_width: int | None = None,
        multi_view: bool = False,
        min_confidence: float = 0.0,
    ) -> None:
        if not 0 <= min_confidence <= 1:
            raise GlyphlineError(f"The least confidence must be from 0 to 1, not {min_confidence}.")
        self._model = model if isinstance(model, OnnxModel) else load_model(os.fspath(model))
        self._alphabet, self._info = self._model.alphabet, self._model.info
        if pattern is None and length is None and words is None:
            self._search = self._model.own_search(beam_width, top)
        else:
            allowed = allowed_texts(self._alphabet, pattern, length, words)
            self._search = Search(self._alphabet.topology, allowed, beam_width, top)
        self._multi_view, self._min_confidence = multi_view, min_confidence

    def read(self, image: ImageLike, box: BoxLike | None = None) -> Reading:
        """Read a path, the bytes of an image file, a PIL image or a uint8 array.

        A `box` says where the text is, in pixels: left, top, right and bottom, or its corners.
        """
        with errors_naming(image):
            original = self._model.line(image, box)
            rows, columns = unpadded(original) if self._info.trims_padding else WHOLE
            pixels = self._model.fitted(original[rows, columns])
        views, found = read_views(pixels, self._model, self._search, self._multi_view)
        if (rows, columns) != WHOLE:
            left, right = columns.start / original.shape[1], columns.stop / original.shape[1]
            views = [view.within(left, right) for view in views]
        if not found:
            return Reading("", 0.0, fits=False, doubtful=True)

        calibration = self._info.calibration
        no_text = calibration and calibration.finds_no_text(original[rows, columns], pixels)
        confidences = np.zeros(len(found)) if no_text else self._confidences(found)
        texts = [self._alphabet.text(decoded.labels) for decoded in found]
        alternatives = tuple(map(Alternative, texts, confidences.tolist()))
        text, confidence = alternatives[0]
        characters = self._characters(found[0], views, confidence)
        if no_text:
            characters = tuple(character._replace(confidence=0.0) for character in characters)
        return Reading(
            text, confidence, characters, alternatives, doubtful=confidence < self._min_confidence
        )

    def read_many(self, images: Iterable[ImageLike]) -> list[Reading]:
        if is_array(images) or isinstance(images, str | bytes | os.PathLike):
            raise TypeError("read_many takes a list of images; for one image, use read")
        return [self.read(image) for image in images]

    def _confidences(self, found: list[Decoded]) -> NDArray[np.float64]:
        chances: NDArray[np.float64] = np.exp([decoded.log_probability for decoded in found])
        if not found[0].labels:  # no label is empty, so the image is unlike any that it learnt from
            return np.zeros(len(found))
        if self._info.calibration:
            chances = self._info.calibration.text(chances)
        if (rest := chances[1:].sum()) > 1 - chances[0]:  # only one of them can be right
            chances[1:] *= (1 - chances[0]) / rest
        return chances

    def _characters(
        self, best: Decoded, views: list[View], confidence: float
    ) -> tuple[Character, ...]:
        topology, view = self._alphabet.topology, views[0]
        if len(views) > 1:
            view = max(views, key=lambda v: topology.log_probability(best.labels, v.log_probs))
        peaks, positions = view.characters(best.labels, topology)
        # A character is right whenever the whole text is.
        chances = np.maximum(peaks, np.exp(best.log_probability))
        if self._info.calibration:
            chances = np.maximum(self._info.calibration.character(chances), confidence)
        text = self._alphabet.text(best.labels)
        order = self._alphabet.places(best.labels)
        return tuple(map(Character, text, chances[order].tolist(), positions[order].tolist()))
