"""An image as the network sees it, whole or cropped, and where its characters lie."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glyphline.core.images import Pixels, to_image
from glyphline.ctc.topology import CtcTopology, Labels, Scores
from glyphline.reading.onnx_model import OnnxModel

_MARGIN = 1 / 16  # of the height: more would cut into the text


class View(NamedTuple):
    log_probs: Scores
    left: float  # where its first frame starts, as a share of the whole image's width
    pitch: float  # from one frame to the next, likewise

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
        return np.exp(peaks, dtype=np.float64), np.minimum(1, self.left + middles * self.pitch)


def views_of(pixels: Pixels, model: OnnxModel, crops: bool) -> list[View]:
    """The whole image first. The crops are at its corners and centre; none is mirrored."""
    height, width, channels = pixels.shape
    frame_width = model.info.frame_width
    views = [View(model.log_probs(pixels), 0, frame_width / width)]
    margin = max(1, round(height * _MARGIN))
    if not crops or min(height, width) <= 2 * margin:
        return views
    image, zoom, middle = to_image(pixels), height / (height - margin), margin / 2
    size = round((width - margin) * zoom), height
    for top, left in (0, 0), (0, margin), (margin, 0), (margin, margin), (middle, middle):
        box = left, top, left + width - margin, top + height - margin
        crop = np.asarray(image.resize(size, Image.Resampling.BILINEAR, box))
        log_probs = model.log_probs(crop.reshape(height, -1, channels))
        views.append(View(log_probs, left / width, frame_width / zoom / width))
    return views
