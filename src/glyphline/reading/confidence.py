"""Calibration: from the model's own probabilities to the chance of being right.

It also tells blank images and noise from text, since a network may be confident about those.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, Field

from glyphline.images.decoding import Pixels
from glyphline.reading.result import Reading

WHOLE_IF_CUT_OFF = 0.5  # the chance that a text at a photograph's edge has lost nothing

_MIN_PROBABILITY = 1e-30
_MAX_PROBABILITY = 1 - 1e-6  # float32 cannot tell higher ones apart
# An image is blank below this share of the contrast that text images have at this quantile.
_BLANK_CONTRAST_SHARE, _FAINT_TEXT_QUANTILE = 0.2, 0.01
_MAX_PAIRS = 4096  # of neighbouring pixels, for the noise test
_QUICK_TEST_PIXELS = 512
_SMOOTH_CORRELATION = 0.5  # noise never has as much among that many pixels
_NOISE_SIGMAS, _MAX_NOISE_CORRELATION = 4, 0.15


class Curve(BaseModel, frozen=True, allow_inf_nan=False):
    """A straight line between log-odds, as in Platt scaling. It keeps the order of readings."""

    slope: float = Field(gt=0)
    shift: float

    def __call__(self, probabilities: ArrayLike) -> NDArray[np.float64]:
        return from_log_odds(self.slope * log_odds(probabilities) + self.shift)

    def of_one(self, probability: float) -> float:
        """The same, without NumPy's cost for each call."""
        bounded = min(max(probability, _MIN_PROBABILITY), _MAX_PROBABILITY)
        line = self.slope * math.log(bounded / (1 - bounded)) + self.shift
        return math.exp(min(line, 0)) / (1 + math.exp(-abs(line)))


class Calibration(BaseModel, frozen=True, allow_inf_nan=False):
    text: Curve
    character: Curve
    images: int  # that it was fitted on
    least_contrast: float  # below it, an image counts as blank
    refuses_noise: bool  # False if the validation images themselves look like noise
    whole_if_cut_off: float = Field(WHOLE_IF_CUT_OFF, gt=0, le=1)

    def finds_no_text(self, original: Pixels, fitted: Pixels) -> bool:
        """A network that has only seen text finds some in anything, and may be sure of it."""
        blank = all(spread <= self.least_contrast for spread in _spreads(fitted))
        return blank or (self.refuses_noise and is_noise(original))


def calibrated(calibration: Calibration | None, probability: float, cut_off: bool = False) -> float:
    """The confidence of a text that has this `probability`."""
    if not calibration:
        return probability * (WHOLE_IF_CUT_OFF if cut_off else 1)
    return calibration.text.of_one(probability) * (calibration.whole_if_cut_off if cut_off else 1)


def recalibrated(calibration: Calibration | None, reading: Reading) -> float:
    """The confidence of a `reading` that was made without any calibration."""
    cut_off = reading.reason == "cut_off"
    probability = reading.confidence / calibrated(None, 1, cut_off)
    return probability and calibrated(calibration, probability, cut_off)


class Threshold(BaseModel, frozen=True, allow_inf_nan=False):
    """The confidence below which a reading is doubtful, and what held-out labels showed of it."""

    confidence: float = Field(ge=0, le=1)
    wanted_accuracy: float
    reached: bool  # if not, this is the most accurate threshold that the labels support
    coverage: float  # the share of readings that are not doubtful
    accuracy: float | None  # that those are expected to have

    def __str__(self) -> str:
        wanted = f"{100 * self.wanted_accuracy:g}%"
        if self.accuracy is None:
            return f"No threshold reaches {wanted} accuracy, so nearly every reading is doubtful."
        kept = (
            f"{self.coverage:.0%} of the readings can go unchecked, at an accuracy of about "
            f"{min(self.accuracy, 0.999):.1%}. Those with a confidence under "
            f"{self.confidence} are marked as doubtful."
        )
        return kept if self.reached else f"No threshold reaches {wanted} accuracy. At best, {kept}"


def log_odds(probabilities: ArrayLike) -> NDArray[np.float64]:
    bounded = np.asarray(probabilities, np.float64).clip(_MIN_PROBABILITY, _MAX_PROBABILITY)
    return np.asarray(np.log(bounded / (1 - bounded)))


def from_log_odds(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -values))


def contrast(pixels: Pixels) -> float:
    """The standard deviation of the channel that varies most."""
    return max(_spreads(pixels))


def _spreads(pixels: Pixels) -> Iterator[float]:
    for channel in range(pixels.shape[2]):
        values = pixels[..., channel].astype(np.float64).ravel()
        # `dot` may start BLAS's threads.
        mean, squares = values.sum() / len(values), np.einsum("i,i", values, values) / len(values)
        yield math.sqrt(max(0, squares - mean * mean))


def least_contrast(of_text: Sequence[float]) -> float:
    """The contrast up to which an image is blank, given those of images that hold text."""
    return _BLANK_CONTRAST_SHARE * float(np.quantile(of_text, _FAINT_TEXT_QUANTILE))


def is_noise(pixels: Pixels) -> bool:
    """Whether no pixel says anything of its neighbours, to the right or below.

    Resizing would make neighbours alike, so this takes the image at its own size.
    """
    height, width = pixels.shape[:2]
    step = math.ceil(math.sqrt(height * width / _MAX_PAIRS))
    own = pixels[:-1:step, :-1:step]
    if not (count := own.shape[0] * own.shape[1]):
        return False
    if count >= _QUICK_TEST_PIXELS and _is_plainly_smooth(pixels):
        return False
    by_chance = min(_MAX_NOISE_CORRELATION, _NOISE_SIGMAS / math.sqrt(count))
    centred = _centred(own, count)
    neighbours = pixels[:-1:step, 1::step], pixels[1::step, :-1:step]
    return all(
        abs(centred @ other) < by_chance * math.sqrt((centred @ centred) * (other @ other))
        for other in (_centred(shifted, count) for shifted in neighbours)
    )


def _is_plainly_smooth(pixels: Pixels) -> bool:
    """A quick test on some rows of one channel, which settles it for nearly every image of text."""
    rows = pixels[:: max(1, pixels.shape[0] * pixels.shape[1] // _QUICK_TEST_PIXELS), :, 0]
    values = rows.astype(np.float32).ravel()[: 4 * _QUICK_TEST_PIXELS]
    values -= values.sum() / len(values)
    return bool(values[1:] @ values[:-1] > _SMOOTH_CORRELATION * (values @ values))


def _centred(pixels: Pixels, count: int) -> NDArray[np.float64]:
    channels = np.array(pixels.reshape(count, -1).T, np.float64, order="C")
    channels -= channels.mean(1, keepdims=True)
    return channels.ravel()
