"""Images in, text out."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from glyphline.core.errors import GlyphlineError
from glyphline.core.threads import on_all_cores
from glyphline.ctc.alphabet import BLANK
from glyphline.ctc.topology import Decoded
from glyphline.images.boxes import Box, BoxLike, as_corners, holds, sides, size_of, without_overlaps
from glyphline.images.decoding import (
    BadImageError,
    ImageLike,
    Pixels,
    decode,
    errors_naming,
    is_array,
)
from glyphline.images.preprocessing import WHOLE, is_tall, unpadded
from glyphline.images.pyramid import Pyramid
from glyphline.reading.confidence import WHOLE_IF_CUT_OFF, calibrated
from glyphline.reading.constraints import allowed_texts
from glyphline.reading.locator import MAX_TRIM, PLAUSIBLE, Detection
from glyphline.reading.onnx_model import ExportedInfo, OnnxModel, load_model
from glyphline.reading.profile import EDGES, FOUND, Measured, measure, measure_place
from glyphline.reading.result import (
    Alternative,
    Character,
    Reading,
    Reason,
    deferring,
    main_reading,
)
from glyphline.reading.search import Search, check_widths
from glyphline.reading.views import View, read_views, with_ends_trimmed

__all__ = ["Reader", "Reading"]

_MAX_CANDIDATES, _MAX_TEXTS = 4, 64  # in a photograph, for `read` and for `read_all`
_PLAINLY_UPRIGHT = 0.95  # below this chance, a text is read both ways up
_MIN_LEGIBLE = 0.02  # the confidence below which a located text may well be something else
_LIKELY_TEXT = (
    0.5  # above this chance, a locator's score says no more of whether a reading is right
)


class _Place(NamedTuple):
    """Where the locator found a text."""

    found: Detection
    cut_off: bool


class _Candidate(NamedTuple):
    reading: Reading
    legibility: float = (
        0.0  # the chance of its box and of its text together, by which boxes compete
    )


class Reader:
    """Reads images with a file that `glyphline export` wrote, or with `models:/NAME@champion`.

    `pattern`, `length` and `words` limit what a reading may be, in place of the model's own
    pattern, which `pattern=""` turns off. `min_confidence` takes the place of the model's own
    threshold for doubt. Reading changes no state, so threads can share a reader, and it can be
    pickled or forked for other processes.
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
        min_confidence: float | None = None,
    ) -> None:
        if min_confidence is not None and not 0 <= min_confidence <= 1:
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
        own = self._info.threshold.confidence if self._info.threshold else 0.0
        self._min_confidence = own if min_confidence is None else min_confidence

    @property
    def finds_text(self) -> bool:
        """Whether the model has a locator, and so takes whole photographs."""
        return self._model.locator is not None

    def read(self, image: ImageLike, box: BoxLike | None = None) -> Reading:
        """Read a path, the bytes of an image file, a PIL image or a uint8 array.

        A `box` says where the text is, in pixels: left, top, right and bottom, or its corners.
        Without one, a model that has a locator finds the text, or the most prominent of several.
        """
        with errors_naming(image):
            if box is not None or not self.finds_text:
                lines = (self._model.line(image, way) for way in self._ways_to_read(image, box))
                return max(
                    (self._read_line(line).reading for line in lines), key=lambda r: r.confidence
                )
            return main_reading(self._located(image, _MAX_CANDIDATES))

    def read_all(self, image: ImageLike) -> list[Reading]:
        """Every text of the kind that the model was trained on, the most confident first."""
        if not self.finds_text:
            return [reading] if (reading := self.read(image)).text else []
        with errors_naming(image):
            return [reading for reading in self._located(image, _MAX_TEXTS) if reading.text]

    def read_crop(self, image: ImageLike) -> Reading:
        """Read the whole image as one text, without the locator."""
        with errors_naming(image):
            return self._read_line(self._model.line(image)).reading

    def read_many(self, images: Iterable[ImageLike]) -> list[Reading]:
        """On all cores, with the same readings as one at a time."""
        if is_array(images) or isinstance(images, str | bytes | os.PathLike):
            raise TypeError("read_many takes a list of images; for one image, use read")
        return list(on_all_cores(self.read, map(self._detached, images)))

    def _ways_to_read(self, image: ImageLike, box: BoxLike | None) -> list[BoxLike | None]:
        """Where texts lie at any angle, a rectangle does not say how, so the locator looks."""
        locator = self._model.locator
        if box is None or not (locator and locator.info.turned):
            return [box]
        if len(given := np.array(Box.of(box).points)) * 2 == np.size(box):  # it has corners
            return [box]
        along = given if np.divide(*sides(given)) > 1 else np.roll(given, -1, 0)
        photograph = Pyramid(image, self._info.preprocessing.bit_depth)
        found = locator.refined(photograph, Detection(along, 0))
        if found.score < 0 or not holds(given, found.corners.mean(0)[None])[0]:
            found = Detection(along, 0, upright=0.5)
        return [way.corners.tolist() for way in _ways_up(found)]

    def _located(self, image: ImageLike, limit: int) -> list[Reading]:
        """The most confident first."""
        assert self._model.locator
        photograph, candidates = Pyramid(image, self._info.preprocessing.bit_depth), []
        for found in self._model.locator.find(photograph, limit):
            for each in _ways_up(found):
                with suppress(BadImageError):  # a box too thin to read, or mostly beyond the edge
                    read = self._read_detection(photograph, each)
                    # With a low score, only a legible text shows that there is one.
                    if each.score >= PLAUSIBLE or read.legibility >= _MIN_LEGIBLE * each.chance:
                        candidates.append(read)
        ranked = (each.reading for each in sorted(candidates, key=lambda each: -each.legibility))
        readings = without_overlaps(list(ranked), lambda each: np.array(each.box))
        return sorted(readings, key=lambda each: -each.confidence)

    def _read_detection(self, photograph: Pyramid, found: Detection) -> _Candidate:
        crop = found.cut_from(photograph, self._info.height)
        cut_off = found.is_cut_off(photograph.size)
        if self._info.preprocessing.turns_tall and is_tall(crop):
            found = found._replace(corners=np.roll(found.corners, -1, 0), margin=0)
        return self._read_line(self._model.line(crop), _Place(found, cut_off))

    def _read_line(self, original: Pixels, place: _Place | None = None) -> _Candidate:
        rows, columns = unpadded(original) if self._info.trims_padding else WHOLE
        pixels = self._model.fitted(original[rows, columns])
        views, found = read_views(pixels, self._model, self._search, self._multi_view)
        if place:
            trim = min(place.found.margin, MAX_TRIM)
            views, found = with_ends_trimmed(pixels, self._model, self._search, views, found, trim)
        if (rows, columns) != WHOLE:
            left, right = columns.start / original.shape[1], columns.stop / original.shape[1]
            views = [view.within(left, right) for view in views]
        box = None
        if place:
            corners, margin = place.found.corners, place.found.margin
            width, height = sides(corners)  # positions are in the box, without that margin
            views = [
                view.within(-margin * height / width, 1 + margin * height / width) for view in views
            ]
            if (views[0].pitch < 0) != self._alphabet.right_to_left:  # it was read upside down
                corners, views = np.roll(corners, 2, 0), [view.within(1, 0) for view in views]
            box = as_corners(corners)
        if not found:
            return _Candidate(Reading("", 0.0, fits=False, doubtful=True, box=box, reason="no_fit"))

        calibration, texts = self._info.calibration, [self._alphabet.text(d.labels) for d in found]
        no_text = bool(calibration and calibration.finds_no_text(original[rows, columns], pixels))
        chance, legibility, doubt = self._judged(place, found[0]) if place else (1.0, 0.0, None)
        # Any text that the locator believes in is more prominent than one that it doubts.
        prominence = legibility if doubt or not box else 1 + size_of(corners) ** 3 * legibility**0.5
        confidences = self._confidences(found, chance, doubt == "cut_off")
        if no_text or not texts[0]:  # no label is empty, so the image is unlike any in training
            doubt, confidences, prominence, legibility = "no_text", [0.0] * len(found), 0.0, 0.0
        elif views[0].novelty > 1 and doubt != "cut_off":
            doubt = "unfamiliar"
        elif confidences[0] < self._min_confidence:
            doubt = doubt or "unsure"
        alternatives = tuple(map(Alternative, texts, confidences))
        text, confidence = alternatives[0]
        reading = Reading(
            text, confidence, (), alternatives, True, bool(doubt), box, doubt, prominence
        )
        # Until it is asked, a reading holds only the classes in its text.
        classes = [BLANK, *sorted(set(found[0].labels))]
        kept = [View(view.log_probs.take(classes, 1), view.left, view.pitch) for view in views]
        characters = partial(_characters, self._info, found[0], classes, kept, confidence, no_text)
        return _Candidate(deferring(reading, characters), legibility)

    def _judged(self, place: _Place, best: Decoded) -> tuple[float, float, Reason | None]:
        """The chance that it is the right place, the text's legibility there, and any doubt."""
        found, cut_off = place
        # A text of an unusual format may well be of another kind.
        fitting = found.upright * (1 if found.whole else self._search.prior(best.labels))
        legibility = found.chance * fitting * math.exp(best.log_probability)
        unsure = found.chance < _LIKELY_TEXT or (legibility < _MIN_LEGIBLE and not found.whole)
        return (
            min(1, found.chance / _LIKELY_TEXT) * fitting,
            legibility * (WHOLE_IF_CUT_OFF if cut_off else 1),
            "cut_off" if cut_off else "unsure" if unsure else None,
        )

    def _detached(self, image: ImageLike) -> ImageLike:
        """Once the next is asked for, a generator may fill an array again, or close a file."""
        if isinstance(image, Image.Image):
            return np.asarray(decode(image, self._info.preprocessing.bit_depth))
        return image.copy() if isinstance(image, np.ndarray) else image

    def _confidences(self, found: list[Decoded], chance: float, cut_off: bool) -> list[float]:
        raw = (chance * math.exp(decoded.log_probability) for decoded in found)
        best, *others = (calibrated(self._info.calibration, each, cut_off) for each in raw)
        if (rest := sum(others)) > 1 - best:  # only one of them can be right
            others = [other * (1 - best) / rest for other in others]
        return [best, *others]


def located_line(
    reader: Reader, model: OnnxModel, image: ImageLike
) -> tuple[Pixels, Reading | None]:
    """The text as a record would hold it, with its reading if a locator has searched for it.

    Where none is found, that is the whole image.
    """
    reading = reader.read(image) if reader.finds_text else None
    return model.line(image, reading.box if reading else None), reading


def measured_photograph(
    reader: Reader, model: OnnxModel, image: ImageLike, trained_on: bool = False
) -> Measured:
    """For a profile: whether the text is found and where, and then what a crop of it is like."""
    if not (reading := reader.read(image)).box:
        return Measured({FOUND: 0}, frozenset())
    values, symbols = measure(model.fitted(model.line(image, reading.box)), reading, trained_on)
    values = {name: values[name] for name in values if name not in EDGES}  # the locator's own doing
    return Measured(values | measure_place(np.array(reading.box), Pyramid(image).size), symbols)


def readings_of(
    reader: Reader, image: ImageLike, box: BoxLike | None, every: bool
) -> list[Reading]:
    """What a request asks for: one reading, or `every` text, of which there may be none."""
    if every and box is None:
        return reader.read_all(image)
    return [reading] if (reading := reader.read(image, box)).text or not every else []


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


def _ways_up(found: Detection) -> list[Detection]:
    return [found] if found.upright >= _PLAINLY_UPRIGHT else [found, found.upside_down()]
