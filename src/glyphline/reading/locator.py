"""Finding text in a photograph: a search of the whole, then refining each proposal.

The network gives each cell of 8 by 8 pixels a score, and the box of the text that it lies in. The
same network refines a box, in a window where that box is level and of a fixed size.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glyphline.images.boxes import (
    Points,
    axes,
    lengthened,
    overlap,
    parallelogram,
    rectangle,
    sides,
    size_of,
    without_overlaps,
)
from glyphline.images.decoding import Pixels, to_pixels
from glyphline.images.pyramid import OUTSIDE, Pyramid
from glyphline.model_info import LocatorInfo

OUTPUT = "cells"  # float32 [batch, height / 8, width / 8, 10]
STRIDE, SIDE_MULTIPLE = 8, 16
# A cell's channels. The box's axis has twice its angle, so that it is the same either way up.
SCORE, CENTRE, LOG_SIDES = 0, slice(1, 3), slice(3, 5)
AXIS, SHEAR, DIRECTION = slice(5, 7), slice(7, 8), slice(8, 10)
CHANNELS = 10
UNIT = 32  # pixels, of the centre's offset and of the sides

WINDOW = 160, 80  # in which a box is refined
WINDOW_TEXT_SIZE = 56  # of the box there, as the root of its area
_WINDOW_ASPECTS = 1.6, 4.0  # other boxes are stretched to these

# Scores are log-odds.
_MIN_SCORE = -3.0  # of a proposal
_WEAK_PROPOSAL = -1.0  # below it, one is not worth refining once a sure text has been found
PLAUSIBLE = -2.0  # after `score_offset`: from here to 0, a box is doubtful but ends the search
SCORE_MARGIN = 2.5  # by which a new text may score below the weaker labelled ones, and be sure
_UNUSUAL_SIZE = 1.35  # times the usual sizes, from which a text has lost all of that margin

_SCALE_STEP, _MAX_SIDE, _MAX_ENLARGEMENT = 2.5, 2048, 2
MAX_TRIM = 0.12  # of a text's height, by which a second cut is shorter at each end
_MAX_RESIZE = 2.0  # of a box by one refinement
_CLEAR_END = 0.25  # of a text's height: about the gap between two characters


class Detection(NamedTuple):
    corners: Points  # [4, 2], clockwise from the first character's top left
    score: float  # the log-odds that it is such a text
    upright: float = 1.0  # the chance that the text is this way up, and not the other
    whole: bool = False  # the image is a crop of the text
    margin: float = 0.0  # to read beyond each end, in its heights

    @property
    def chance(self) -> float:
        """A crop has no surroundings to be judged by, so its reading alone decides."""
        return 1.0 if self.whole else _chance(self.score)

    def upside_down(self) -> "Detection":
        return self._replace(corners=np.roll(self.corners, 2, 0), upright=1 - self.upright)

    def cut_from(self, photograph: Pyramid, reader_height: int) -> Image.Image:
        return photograph.cut(lengthened(self.corners, self.margin), 2 * reader_height)

    def is_cut_off(self, size: tuple[int, int]) -> bool:
        """Whether the photograph ends in it, or so close to an end that it may hide a character."""
        centre, along, down = axes(lengthened(self.corners, _CLEAR_END + 0.6 * self.margin))
        reach = parallelogram(centre, along, down * 0.9)
        return not self.whole and bool((reach < 0).any() or (reach > size).any())


class Locator:
    def __init__(self, run: Callable[[Pixels], NDArray[np.float32]], info: LocatorInfo) -> None:
        """`run` takes an RGB image to its cells."""
        self._run, self.info = run, info

    def find(self, photograph: Pyramid, limit: int) -> list[Detection]:
        """From up to `limit` proposals at each scale: any crop first, and then the best."""
        crops, found, offset = list[Detection](), list[Detection](), self.info.score_offset
        (width, height), (narrow, wide) = photograph.size, self.info.crop_aspects
        if narrow <= width / height <= wide:
            inner = self.refined_once(photograph, whole := rectangle(0, 0, width, height))
            share = np.divide(sides(inner.corners), photograph.size).min()
            if inner.score < _MIN_SCORE or share < self.info.crop_share:
                found += [inner] if (inner := self.refined(photograph, inner)).score >= 0 else []
            elif (crops := [Detection(whole, inner.score - offset, whole=True)])[0].score >= 0:
                return crops
        for finer, sizes in enumerate(self.search_sizes(photograph)):
            for proposal in self.proposals(photograph, sizes, limit):
                if proposal.score < _WEAK_PROPOSAL and any(each.score >= offset for each in found):
                    break
                box = self.refined(photograph, proposal)
                if box.score >= (SCORE_MARGIN if finer else 0):  # a finer search has more to reject
                    found.append(self._with_size_prior(box, photograph))
            plausible = (each.score >= max(0, offset + PLAUSIBLE) for each in found)
            if any(plausible) or any(crop.score >= PLAUSIBLE for crop in crops):
                break
        texts, margin = _apart(found), self.info.end_margin
        return crops + [each._replace(score=each.score - offset, margin=margin) for each in texts]

    def search_sizes(self, photograph: Pyramid) -> Iterator[list[float]]:
        """The usual longest sides, and then finer ones, for text smaller than in training."""
        side: float = min(self.info.search_size, _MAX_ENLARGEMENT * max(photograph.size))
        yield [side, side / _SCALE_STEP]
        while (finer := min(side * _SCALE_STEP, _MAX_SIDE, max(photograph.size))) > 1.5 * side:
            yield [side := finer]

    def proposals(self, photograph: Pyramid, longest: list[float], limit: int) -> list[Detection]:
        """From the photograph at each of the `longest` sides."""
        found = []
        for side in longest:
            size = np.maximum(1, np.multiply(photograph.size, side / max(photograph.size)).round())
            width, height = map(int, size)
            rows, columns = (-(-each // SIDE_MULTIPLE) * SIDE_MULTIPLE for each in (height, width))
            pixels = np.full((rows, columns, 3), OUTSIDE[0], np.uint8)
            pixels[:height, :width] = to_pixels(photograph.resized((width, height)))
            for each in detections(self._run(pixels), _MIN_SCORE, limit):
                found.append(each._replace(corners=each.corners * photograph.size / size))
        return _apart(found)[:limit]

    def refined(self, photograph: Pyramid, proposal: Detection) -> Detection:
        """Twice, as the first window may only have brought the text into view."""
        first = self.refined_once(photograph, proposal.corners)
        if first.score < _MIN_SCORE:
            return first
        second = self.refined_once(photograph, first.corners)
        return second._replace(score=(first.score + second.score) / 2)

    def refined_once(self, photograph: Pyramid, corners: Points) -> Detection:
        view = window_view(corners)
        cells = self._run(np.asarray(photograph.warped(view, WINDOW)))
        for each in detections(cells, _MIN_SCORE, 3):
            placed = each.corners @ view[:, :2].T + view[:, 2]
            resize = size_of(each.corners) / WINDOW_TEXT_SIZE
            if overlap(placed, corners) and 1 / _MAX_RESIZE < resize < _MAX_RESIZE:
                return each._replace(corners=placed)
        return Detection(corners, -math.inf)

    def _with_size_prior(self, found: Detection, photograph: Pyramid) -> Detection:
        """Refining hides a text's size, which often tells it from other kinds."""
        size, (small, large) = size_of(found.corners) / max(photograph.size), self.info.text_sizes
        unusual = math.log(max(1, small / size, size / large), _UNUSUAL_SIZE)
        return found._replace(score=found.score - SCORE_MARGIN * min(1, unusual))


def window_view(corners: Points) -> Points:
    """[2, 3]: from the pixels of the window in which a box is refined, to the photograph's."""
    centre, along, _ = axes(corners)
    width, height = sides(corners)
    stretch = math.sqrt(min(max(width / height, _WINDOW_ASPECTS[0]), _WINDOW_ASPECTS[1]))
    down = np.array([-along[1], along[0]]) * height / width
    linear = np.stack([along / stretch, down * stretch], 1) / WINDOW_TEXT_SIZE
    return np.column_stack([linear, centre - linear @ WINDOW / 2])


def cell_centres(rows: int, columns: int) -> Points:
    """[rows, columns, 2], as x and y."""
    return (np.indices((rows, columns))[::-1].transpose(1, 2, 0) + 0.5) * STRIDE


def encoded(corners: Points, at: Points) -> Points:
    """[cells, channels]: what the cells `at` those points should give for a box."""
    (centre, along, down), (width, height) = axes(corners), sides(corners)
    angle, cells = math.atan2(along[1], along[0]), np.ones((len(at), CHANNELS))
    cells[:, CENTRE] = (centre - at) / UNIT
    cells[:, LOG_SIDES] = math.log(width / UNIT), math.log(height / UNIT)
    cells[:, AXIS] = math.cos(2 * angle), math.sin(2 * angle)
    cells[:, SHEAR] = along @ down / (width * height)
    cells[:, DIRECTION] = along / width
    return cells


def detections(cells: NDArray[np.float32], min_score: float, limit: int) -> list[Detection]:
    """The best cells' boxes. Each is a mean over the cells that agree on its centre."""
    values = cells[chosen := cells[..., SCORE] >= min_score].astype(np.float64)
    values[:, CENTRE] = cell_centres(*cells.shape[:2])[chosen] + values[:, CENTRE] * UNIT
    values[:, LOG_SIDES] = values[:, LOG_SIDES].clip(-3, 3)
    found: list[Detection] = []
    while len(values) and len(found) < limit:
        best = values[values[:, SCORE].argmax()]
        centre, along, down = axes(_decoded(best).corners)
        # In the best box's own widths and heights.
        apart = np.abs(np.linalg.solve(np.stack([along, down], 1), (values[:, CENTRE] - centre).T))
        weights = (apart.max(0) < 0.3) / (1 + np.exp(-values[:, SCORE])) ** 2
        mean = _decoded(weights @ values / weights.sum())
        found.append(mean._replace(score=float(best[SCORE])))
        values = values[apart.max(0) > 0.5]
    return found


def _decoded(cell: Points) -> Detection:
    """Its centre is in pixels."""
    angle = math.atan2(*cell[AXIS][::-1]) / 2
    along = np.array([math.cos(angle), math.sin(angle)])
    if (logit := float(cell[DIRECTION] @ along)) < 0:
        along = -along
    width, height = UNIT * np.exp(cell[LOG_SIDES])
    down = np.array([-along[1], along[0]]) + cell[SHEAR] * along
    corners = parallelogram(cell[CENTRE], along * width, down * height)
    return Detection(corners, 0.0, _chance(abs(logit)))


def _chance(log_odds: float) -> float:
    return 0.5 + math.tanh(log_odds / 2) / 2


def _apart(found: Iterable[Detection]) -> list[Detection]:
    return without_overlaps(sorted(found, key=lambda each: -each.score), lambda each: each.corners)
