"""What a set of images and their readings are like, in a few numbers that give no image away."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from glyphline.images.boxes import Points, angle_of, size_of
from glyphline.images.decoding import Pixels
from glyphline.reading.result import Reading

EDGES = "left", "right", "top", "bottom"
FOUND = "found"  # the measure that every photograph has: 1, or 0 if no text was located

_QUANTILES, _MAX_SYMBOLS = 101, 200
_BORDER_SHARE = 1 / 8  # of the height
_EPSILON = 0.01  # grey levels, so that a blank image has a finite logarithm


class Measured(NamedTuple):
    values: dict[str, float]
    symbols: frozenset[str]


class Distribution(BaseModel, frozen=True, allow_inf_nan=False):
    images: int = Field(ge=1)
    quantiles: Annotated[list[float], Field(min_length=1)]  # evenly spaced, from least to most


class Profile(BaseModel, frozen=True):
    images: int = Field(ge=1)
    measures: dict[str, Distribution]
    symbols: dict[str, int]  # the commonest, each with the number of readings that have it

    @classmethod
    def of(cls, images: Sequence[Measured]) -> "Profile":
        measures = {}
        for name in dict.fromkeys(name for image in images for name in image.values):
            values = [image.values[name] for image in images if name in image.values]
            levels = np.linspace(0, 1, min(len(values), _QUANTILES))
            quantiles = np.quantile(values, levels, method="nearest").round(3).tolist()
            measures[name] = Distribution(images=len(values), quantiles=quantiles)
        symbols = Counter(symbol for image in images for symbol in sorted(image.symbols))
        commonest = dict(symbols.most_common(_MAX_SYMBOLS))
        return cls(images=len(images), measures=measures, symbols=commonest)

    def with_readings(self, readings: Sequence[Reading]) -> "Profile":
        """Its images' own readings give way to these, of models that had not seen their images."""
        values = (
            {"length": len(r.text), "confidence": r.confidence} if r.text else {} for r in readings
        )
        if FOUND in self.measures:
            values = (each | {FOUND: float(bool(each))} for each in values)
        read = Profile.of(list(map(Measured, values, (frozenset(r.text) for r in readings))))
        scale = self.images / len(readings)
        symbols = {symbol: round(count * scale) for symbol, count in read.symbols.items()}
        return Profile(images=self.images, measures=self.measures | read.measures, symbols=symbols)


def measure(pixels: Pixels, reading: Reading, trained_on: bool = False) -> Measured:
    """`pixels` are at the model's height.

    The confidence is left out for an image that the model was `trained_on`, as it is too high.
    Stored profiles hold these numbers: a measure that changes needs a new name.
    """
    height, width, channels = pixels.shape
    grey = pixels.mean(2)
    edged = np.pad(grey, [(0, 0), (1, 1)], "edge")
    slopes, bends = np.diff(edged[:, 1:]), np.diff(edged, 2)
    strokes, border = np.abs(slopes) + _EPSILON, math.ceil(_BORDER_SHARE * height)
    bands = {
        "top": strokes[:border],
        "bottom": strokes[-border:],
        "left": strokes[:, : 2 * border],
        "right": strokes[:, -2 * border :],
    }
    values = {
        "shape": math.log2(width / height),
        "brightness": float(grey.mean()),
        "contrast": math.log2(grey.std() + _EPSILON),
        "polarity": _polarity(grey),
        "sharpness": math.log2(_rms(bends) / _rms(slopes)),
        **{side: math.log2(band.mean() / strokes.mean()) for side, band in bands.items()},
        "length": len(reading.text),
    }
    if channels == 3:
        values["colour"] = float(np.ptp(pixels, axis=2).mean())
    if not trained_on:
        values["confidence"] = reading.confidence
    return Measured(values, frozenset(reading.text))


def measure_place(box: Points, size: tuple[int, int]) -> dict[str, float]:
    """Of a text that was found in a photograph of that `size`."""
    across, down = (box.mean(0) / size).tolist()
    return {
        FOUND: 1,
        "across": across,
        "down": down,
        "size": math.log2(size_of(box) / max(size)),
        "tilt": abs(math.degrees(angle_of(box))),
    }


def _polarity(grey: NDArray[np.float64]) -> float:
    """Strokes are the rarer side of their surroundings, so the skew says if they are light."""
    reach = math.ceil(len(grey) / 6)
    sums = np.pad(grey, [(0, 0), (reach + 1, reach)], "edge").cumsum(1)
    detail = grey - (sums[:, 2 * reach + 1 :] - sums[:, : -2 * reach - 1]) / (2 * reach + 1)
    return float((detail**3).mean()) / _rms(detail) ** 3


def _rms(values: NDArray[np.float64]) -> float:
    return math.sqrt(np.square(values).mean()) + _EPSILON
