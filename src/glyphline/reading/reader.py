"""Images in, text out."""

import math
import os
from collections.abc import Iterable
from functools import partial

import numpy as np
from PIL import Image

from glyphline.core.errors import GlyphlineError
from glyphline.core.threads import on_all_cores
from glyphline.ctc.alphabet import BLANK
from glyphline.ctc.topology import Decoded
from glyphline.images.boxes import BoxLike
from glyphline.images.decoding import ImageLike, decode, errors_naming, is_array
from glyphline.images.preprocessing import WHOLE, unpadded
from glyphline.reading.constraints import allowed_texts
from glyphline.reading.onnx_model import ExportedInfo, OnnxModel, load_model
from glyphline.reading.result import Alternative, Character, Reading, deferring
from glyphline.reading.search import Search, check_widths
from glyphline.reading.views import View, read_views

__all__ = ["Reader", "Reading"]


class Reader:
    """Reads images with a file that `glyphline export` wrote, or with `models:/NAME@champion`.

    `pattern`, `length` and `words` limit what a reading may be, in place of the model's own
    pattern, which `pattern=""` turns off. Reading changes no state, so threads can share a reader.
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
        multi_view: bool | None = None,
        min_confidence: float = 0.0,
    ) -> None:
        if not 0 <= min_confidence <= 1:
            raise GlyphlineError(f"min_confidence must be from 0 to 1, not {min_confidence}.")
        check_widths(beam_width, top)
        self._model = model if isinstance(model, OnnxModel) else load_model(os.fspath(model))
        self._alphabet, self._info = self._model.alphabet, self._model.info
        if pattern is None and length is None and words is None:
            self._search = self._model.default_search(beam_width, top)
        else:
            allowed = allowed_texts(self._alphabet, pattern, length, words)
            self._search = Search(self._alphabet.topology, allowed, beam_width, top)
        self._multi_view = self._info.multi_view if multi_view is None else multi_view
        self._min_confidence = min_confidence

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
        no_text = bool(calibration and calibration.finds_no_text(original[rows, columns], pixels))
        confidences = [0.0] * len(found) if no_text else self._confidences(found)
        texts = [self._alphabet.text(decoded.labels) for decoded in found]
        alternatives = tuple(map(Alternative, texts, confidences))
        text, confidence = alternatives[0]
        doubtful = no_text or not text or confidence < self._min_confidence
        reading = Reading(text, confidence, (), alternatives, True, doubtful)
        # Until it is asked, a reading holds only the classes in its text.
        classes = [BLANK, *sorted(set(found[0].labels))]
        kept = [View(view.log_probs.take(classes, 1), view.left, view.pitch) for view in views]
        return deferring(
            reading, partial(_characters, self._info, found[0], classes, kept, confidence, no_text)
        )

    def read_many(self, images: Iterable[ImageLike]) -> list[Reading]:
        """On all cores, with the same readings as one at a time."""
        if is_array(images) or isinstance(images, str | bytes | os.PathLike):
            raise TypeError("read_many takes a list of images; for one image, use read")
        return list(on_all_cores(self.read, map(self._detached, images)))

    def _detached(self, image: ImageLike) -> ImageLike:
        """Once the next is asked for, a generator may fill an array again, or close a file."""
        if isinstance(image, Image.Image):
            return np.asarray(decode(image, self._info.preprocessing.bit_depth))
        return image.copy() if isinstance(image, np.ndarray) else image

    def _confidences(self, found: list[Decoded]) -> list[float]:
        if not found[0].labels:  # no label is empty, so the image is unlike any in training
            return [0.0] * len(found)
        best, *others = (math.exp(decoded.log_probability) for decoded in found)
        if self._info.calibration:
            best, *others = map(self._info.calibration.text.of_one, (best, *others))
        if (rest := sum(others)) > 1 - best:  # only one of them can be right
            others = [other * (1 - best) / rest for other in others]
        return [best, *others]


def _characters(
    info: ExportedInfo,
    best: Decoded,
    classes: list[int],
    views: list[View],
    confidence: float,
    no_text: bool,
) -> tuple[Character, ...]:
    """`views` have only `classes`."""
    alphabet, labels = info.as_alphabet(), tuple(map(classes.index, best.labels))
    topology, view = alphabet.topology, views[0]
    if len(views) > 1:
        view = max(views, key=lambda v: topology.log_probability(labels, v.log_probs))
    peaks, positions = view.characters(labels, topology)
    # A character is right whenever the whole text is.
    confidences = np.maximum(peaks, np.exp(best.log_probability))
    if info.calibration:
        confidences = np.maximum(info.calibration.character(confidences), confidence) * (
            not no_text
        )
    text, order = alphabet.text(best.labels), alphabet.places(best.labels)
    return tuple(map(Character, text, confidences[order].tolist(), positions[order].tolist()))
