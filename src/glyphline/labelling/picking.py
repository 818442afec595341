"""Active learning: which images to label next, by uncertainty and diversity.

One pass keeps a shortlist of the most uncertain, so memory does not grow with the folder. Each pick
is then the one with the highest product of its uncertainty and its distance from the earlier picks.
"""

import logging
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from glyphline.core.progress import tracked
from glyphline.core.project import relative
from glyphline.core.threads import on_all_cores
from glyphline.images import thumbnails
from glyphline.images.decoding import BadImageError, Pixels
from glyphline.images.thumbnails import NEAR_COPY, Thumbnail, thumbnail
from glyphline.reading.confidence import is_noise
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.printing import visible
from glyphline.reading.reader import Reader, located_line

log = logging.getLogger(__name__)

MAX_PICKS = 2000

_CANDIDATES_PER_PICK = 4
_MAX_LABELLED = 20_000  # images that are compared with
_SAME_TEXT_NEAR_COPY = 0.9  # the correlation from which two images of one text are near copies
_MIN_DETAIL = 1.0  # grey levels, for a model that does not know how faint its text may be
_MAX_UNCERTAINTY = 0.6
# A crop with an empty reading is more often rubbish than hard text, so it comes last. A photograph
# in which nothing is found teaches the locator either way, but such must not crowd out the rest.
_MAX_MISSED = 1 / 3  # of the picks, while there are others
_NO_TEXT_UNCERTAINTY = 1e-9
_BLANK, _COPY, _UNREAD = "blank", "near copies", "unreadable"


class Pick(NamedTuple):
    image: Path
    text: str
    confidence: float
    missed: bool = False  # a locator found no text in it

    @property
    def uncertainty(self) -> float:
        """Capped, as the least confident are mostly illegible. At the cap, chance decides."""
        if not (self.text or self.missed):
            return _NO_TEXT_UNCERTAINTY
        jitter = zlib.crc32(os.fsencode(self.image.name)) / 2**32
        return min(1 - self.confidence, _MAX_UNCERTAINTY * (1 + jitter / 100))


def pick(
    model: OnnxModel,
    images: Iterable[Path],
    labelled: Mapping[Path, str],
    count: int,
    total: int | None = None,
) -> list[Pick]:
    """Up to `count`, the most useful first. None is a near copy of one that is `labelled`."""
    known = _thumbnails_of(reader := Reader(model), model, labelled)
    calibration = model.info.calibration
    min_detail = max(_MIN_DETAIL, calibration.least_contrast / 2 if calibration else 0)

    def examined(path: Path) -> tuple[Pick, Thumbnail] | str:
        try:
            line, located = located_line(reader, model, path)
            pixels = model.fitted(line)
        except BadImageError as error:
            log.warning("%s: %s.", visible(str(path)), error.reason)
            return _UNREAD
        noise = calibration and calibration.refuses_noise and is_noise(line)
        if noise or _detail(pixels) < min_detail:
            return _BLANK
        reading = located or reader.read(line)
        missed = reader.finds_text and not reading.text
        return Pick(path, reading.text, reading.confidence, missed), thumbnail(pixels)

    size = _CANDIDATES_PER_PICK * count
    shortlist: dict[int, Pick] = {}
    shortlisted, uncertainties = _Thumbnails(size), np.full(size, -1.0)
    left_out: Counter[str] = Counter()
    for found in tracked(on_all_cores(examined, images), "reading", total):
        if isinstance(found, str):
            left_out[found] += 1
            continue
        candidate, thumb = found
        missed = [at for at, each in shortlist.items() if each.missed] if candidate.missed else []
        full = len(missed) >= count  # so it can only take the place of another such
        place = min(missed, key=uncertainties.__getitem__) if full else int(uncertainties.argmin())
        if candidate.uncertainty <= uncertainties[place]:
            continue
        if known.copy_of(thumb, candidate.text) is not None:
            left_out[_COPY] += 1
            continue
        if (near_copy := shortlisted.copy_of(thumb, candidate.text)) is not None:
            left_out[_COPY] += 1
            if candidate.uncertainty <= uncertainties[place := near_copy]:
                continue
        shortlist[place], uncertainties[place] = candidate, candidate.uncertainty
        shortlisted.put(place, thumb, candidate.text)
    if left_out:
        log.info("Left out: %s.", ", ".join(f"{n:,} {why}" for why, n in sorted(left_out.items())))
    return _most_diverse([shortlist[place] for place in sorted(shortlist)], shortlisted, count)


def label_studio_tasks(picks: Iterable[Pick], model_version: str) -> list[dict[str, Any]]:
    """The picks as tasks for Label Studio, each with the model's suggestion.

    Paths start from the working folder, which is its document root. `split` comes back in its
    export, so that picked images are only used to train.
    """
    return [
        {
            "data": {"image": _label_studio_url(pick.image), "split": "train"},
            "predictions": [
                {
                    "model_version": model_version,
                    "score": pick.confidence,
                    "result": _label_studio_result(pick),
                }
            ],
        }
        for pick in picks
    ]


class _Thumbnails:
    """A fixed number of thumbnails, each with its text, in which to search for near copies."""

    def __init__(self, size: int) -> None:
        self.thumbnails = np.zeros((size, thumbnails.SIZE), np.float32)
        self.texts = np.full(size, None, object)

    def put(self, place: int, thumb: Thumbnail, text: str) -> None:
        self.thumbnails[place], self.texts[place] = thumb, text

    def copy_of(self, thumb: Thumbnail, text: str) -> int | None:
        # `@` would start BLAS's threads, which only spin beside the reader's.
        alike = np.einsum("ij,j->i", self.thumbnails, thumb)
        close = np.flatnonzero(alike >= _SAME_TEXT_NEAR_COPY)
        return next((int(i) for i in close if alike[i] >= NEAR_COPY or self.texts[i] == text), None)


def _most_diverse(candidates: list[Pick], shortlisted: _Thumbnails, count: int) -> list[Pick]:
    """Two images are close if they look alike, and the more so if their readings do."""
    uncertainties = np.array([candidate.uncertainty for candidate in candidates])
    features = (
        shortlisted.thumbnails[: len(candidates)],
        _symbol_vectors([c.text for c in candidates]),
    )
    nearest, picks = np.ones(len(candidates)), list[Pick]()
    while len(picks) < count and nearest.max(initial=-1) >= 0:
        best = int(np.where(nearest < 0, -1, uncertainties * nearest).argmax())
        picks.append(candidates[best])
        alike = np.mean([rows @ rows[best] for rows in features], 0)
        nearest = np.minimum(nearest, (1 - alike).clip(0, 1))
        nearest[best] = -1
        if sum(each.missed for each in picks) >= _MAX_MISSED * count:
            uncertainties[[each.missed for each in candidates]] = _NO_TEXT_UNCERTAINTY
    return picks


def _symbol_vectors(texts: list[str]) -> NDArray[np.float32]:
    """[texts, symbols]: which each has, in rows of unit length."""
    columns = {symbol: at for at, symbol in enumerate(sorted(set("".join(texts))))}
    rows = np.zeros((len(texts), len(columns)), np.float32)
    for row, text in zip(rows, texts, strict=True):
        row[[columns[symbol] for symbol in text]] = 1 / np.sqrt(len(set(text)) or 1)
    return rows


def _thumbnails_of(reader: Reader, model: OnnxModel, labelled: Mapping[Path, str]) -> _Thumbnails:
    known = _Thumbnails(size := min(len(labelled), _MAX_LABELLED))
    for place, path in enumerate(tracked(islice(labelled, size), "comparing", size)):
        try:
            known.put(
                place, thumbnail(model.fitted(located_line(reader, model, path)[0])), labelled[path]
            )
        except BadImageError:
            continue  # nothing can be a copy of it
    return known


def _detail(pixels: Pixels) -> float:
    """The contrast that is left without grain, uneven light, and stripes from edge to edge."""
    grey = thumbnails.small_grey(pixels)
    grey -= grey.mean(1, keepdims=True)
    columns = np.arange(grey.shape[1])
    light = np.polyval(np.polyfit(columns, grey.mean(0), 2), columns)
    return float((grey - light).std())


def _label_studio_url(image: Path) -> str:
    return f"/data/local-files/?d={quote(relative(image).as_posix())}"


def _label_studio_result(pick: Pick) -> list[dict[str, Any]]:
    area = {"from_name": "text", "to_name": "image", "type": "textarea"}
    return [area | {"value": {"text": [pick.text]}}] if pick.text else []
