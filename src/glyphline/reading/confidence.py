"""From the model's own probabilities to the chance of being right."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, Field

from glyphline.core.images import Pixels

_SUREST = 1 - 1e-6  # beyond this, float32 has no more to say
_LEAST = 1e-30
_FAINTEST, _BLANK_SHARE = 0.01, 0.2  # a share of the images, and one of their contrast
_MOST_PAIRS = 4096  # of neighbouring pixels, for the noise test
_NOISE_SIGMAS, _MOST_NOISE_CORRELATION = 4, 0.15


class Curve(BaseModel, frozen=True, allow_inf_nan=False):
    """A straight line between log-odds, as in Platt scaling. It keeps the order of readings."""

    slope: float = Field(gt=0)
    shift: float

    def __call__(self, probabilities: ArrayLike) -> NDArray[np.float64]:
        return from_log_odds(self.slope * log_odds(probabilities) + self.shift)


class Calibration(BaseModel, frozen=True, allow_inf_nan=False):
    text: Curve
    character: Curve
    images: int  # that it was fitted on
    least_contrast: float  # below it, an image counts as blank
    refuses_noise: bool  # False if the validation images themselves look like noise

    def finds_no_text(self, original: Pixels, fitted: Pixels) -> bool:
        """A network that has only seen text finds some in anything, and may be sure of it."""
        blank = contrast(fitted) <= self.least_contrast
        return blank or (self.refuses_noise and is_noise(original))


def log_odds(probabilities: ArrayLike) -> NDArray[np.float64]:
    bounded = np.asarray(probabilities, np.float64).clip(_LEAST, _SUREST)
    return np.asarray(np.log(bounded / (1 - bounded)))


def from_log_odds(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -values))


def contrast(pixels: Pixels) -> float:
    """The standard deviation of the channel that varies most."""
    return max(float(pixels[..., channel].std()) for channel in range(pixels.shape[2]))


def least_contrast(of_text: Sequence[float]) -> float:
    """Up to which an image is blank, given the contrasts of images that hold text."""
    return _BLANK_SHARE * float(np.quantile(of_text, _FAINTEST))


def is_noise(pixels: Pixels) -> bool:
    """Whether no pixel says anything of its neighbours, to the right or below.

    Resizing would make neighbours alike, so this takes the image at its own size.
    """
    height, width = pixels.shape[:2]
    step = math.ceil(math.sqrt(height * width / _MOST_PAIRS))
    own = pixels[:-1:step, :-1:step]
    if not (count := own.shape[0] * own.shape[1]):
        return False
    by_chance = min(_MOST_NOISE_CORRELATION, _NOISE_SIGMAS / math.sqrt(count))
    centred = _centred(own, count)
    neighbours = pixels[:-1:step, 1::step], pixels[1::step, :-1:step]
    return all(
        abs(centred @ other) < by_chance * math.sqrt((centred @ centred) * (other @ other))
        for other in (_centred(shifted, count) for shifted in neighbours)
    )


def _centred(pixels: Pixels, count: int) -> NDArray[np.float64]:
    channels = np.array(pixels.reshape(count, -1).T, np.float64, order="C")
    channels -= channels.mean(1, keepdims=True)
    return channels.ravel()
