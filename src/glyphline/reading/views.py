"""Test-time augmentation: reading several views of an image, and combining them.

A view is the network's output for the whole image, or for one crop or stretch of it. A model with
`multi_view` reads five crops of every image. One with `second_look` reads up to three more views,
and only when its confidence in the first is low.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glyphline.ctc import time_limit
from glyphline.ctc.topology import CtcTopology, Decoded, Labels, Scores
from glyphline.images.decoding import Pixels, to_image, to_pixels
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.search import Search

SECOND_LOOK_BELOW = math.log(0.6)  # a reading that is less likely than this gets more views
# The share of the height that is cut off above and below, and the stretch along the line.
SECOND_LOOK_VIEWS = (0.12, 1), (0.2, 1), (0, 0.85)

_SHORTER_CUT_BELOW = math.log(0.9)
_CROP_MARGIN = 1 / 16  # of the height: more would cut into the text


class View(NamedTuple):
    log_probs: Scores
    left: float  # where its first frame starts, as a share of the whole image's width
    pitch: float  # from one frame to the next, likewise; below 0 if they run leftwards
    novelty: float = 0.0

    @classmethod
    def of(cls, pixels: Pixels, model: OnnxModel, left: float, pitch: float) -> "View":
        """With its frames in the direction of reading, so that formats apply as they are typed."""
        log_probs, novelty = model.run(pixels)
        if model.alphabet.right_to_left:
            return cls(log_probs[::-1], left + len(log_probs) * pitch, -pitch, novelty)
        return cls(log_probs, left, pitch, novelty)

    def within(self, left: float, right: float) -> "View":
        """For an image that is this part of a wider one."""
        return self._replace(
            left=left + self.left * (right - left), pitch=self.pitch * (right - left)
        )

    def characters(
        self, labels: Labels, topology: CtcTopology
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each one's highest probability, and its position, on the likeliest path for `labels`."""
        path = self.log_probs.argmax(1)
        if topology.labels(path) != labels:
            path = topology.best_path(labels, self.log_probs)
        frames = np.flatnonzero(path != topology.blank)
        starts = np.flatnonzero(topology.starts(path)[frames])  # of each character, in `frames`
        peaks = np.maximum.reduceat(self.log_probs[frames, path[frames]], starts)
        middles = (frames[starts] + np.maximum.reduceat(frames, starts) + 1) / 2
        return np.exp(peaks, dtype=np.float64), np.clip(self.left + middles * self.pitch, 0, 1)


def read_views(
    pixels: Pixels, model: OnnxModel, search: Search, crops: bool = False, once: bool = False
) -> tuple[list[View], list[Decoded]]:
    """The views that an image is read from, and the likeliest texts in them.

    `crops` adds the five crops of `multi_view`, and `once` turns the model's `second_look` off.
    """

    def read(way_up: Pixels) -> tuple[list[View], list[Decoded]]:
        views = _first_views(way_up, model, crops)
        return views, search.best([view.log_probs for view in views])

    (views, found), turned = read(pixels), False
    if model.info.both_ways_up:
        other = read(upside_down := np.ascontiguousarray(pixels[::-1, ::-1]))
        if turned := _best_log_probability(other[1]) > _best_log_probability(found):
            (views, found), pixels = other, upside_down
    if model.info.second_look and not (crops or once) and found and _is_unsure(found):
        # More views will not help a clear image that simply does not fit the constraint.
        free = search.unconstrained()
        if free is search or _is_unsure(free.best([views[0].log_probs])):
            views += _second_look_views(pixels, model, found[0].labels)
            found = search.best([view.log_probs for view in views], found)
    return [view.within(1, 0) for view in views] if turned else views, found


def with_ends_trimmed(
    pixels: Pixels,
    model: OnnxModel,
    search: Search,
    views: list[View],
    found: list[Decoded],
    trim: float,
) -> tuple[list[View], list[Decoded]]:
    """Adds the views of a shorter cut, if the reading is unsure. `trim` is in heights, at each end.

    A located text is cut generously, as a lost character would go unnoticed. That may take in a
    frame or a screw.
    """
    height, width, _ = pixels.shape
    columns = round(min(trim * height, width / 4))
    if not (columns and found) or _best_log_probability(found) >= _SHORTER_CUT_BELOW:
        return views, found
    more, others = read_views(np.ascontiguousarray(pixels[:, columns:-columns]), model, search)
    views = views + [view.within(columns / width, 1 - columns / width) for view in more]
    return views, search.best([view.log_probs for view in views], [*found, *others])


def _is_unsure(found: Sequence[Decoded]) -> bool:
    return _best_log_probability(found) < SECOND_LOOK_BELOW


def _best_log_probability(found: Sequence[Decoded]) -> float:
    return found[0].log_probability if found and found[0].labels else -math.inf


def _second_look_views(pixels: Pixels, model: OnnxModel, first: Labels) -> list[View]:
    """More views, until one agrees with `first`. None crops the sides, which could lose text."""
    (height, width, _), image, views = pixels.shape, to_image(pixels), list[View]()
    for cut, stretch in SECOND_LOOK_VIEWS:
        size = max(1, round(width * stretch / (1 - 2 * cut))), height
        seen = image.resize(
            size, Image.Resampling.BILINEAR, (0, cut * height, width, (1 - cut) * height)
        )
        views.append(View.of(to_pixels(seen), model, 0, model.info.frame_width / size[0]))
        if model.alphabet.topology.labels(views[-1].log_probs.argmax(1)) == first:
            break
    return views


def _first_views(pixels: Pixels, model: OnnxModel, crops: bool) -> list[View]:
    """The whole image first. The crops are at its corners and centre; none is mirrored."""
    height, width, channels = pixels.shape
    frame_width = model.info.frame_width
    views = [View.of(pixels, model, 0, frame_width / width)]
    margin = max(1, round(height * _CROP_MARGIN))
    if not crops or min(height, width) <= 2 * margin:
        return views
    image, zoom, middle = to_image(pixels), height / (height - margin), margin / 2
    size = round((width - margin) * zoom), height
    for top, left in (0, 0), (0, margin), (margin, 0), (margin, margin), (middle, middle):
        box = left, top, left + width - margin, top + height - margin
        crop = np.asarray(image.resize(size, Image.Resampling.BILINEAR, box))
        crop = crop.reshape(height, -1, channels)
        with time_limit.counted():  # a request may ask for these
            time_limit.check()
            views.append(View.of(crop, model, left / width, frame_width / zoom / width))
    return views
