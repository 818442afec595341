"""Measuring a model's calibration, and choosing the confidence threshold for a wanted accuracy."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from glyphline.core.scores import wilson_interval

_BINS = 15
_CURVE_POINTS = 100
_MIN_THRESHOLD = 0.5  # a reading that is more likely wrong than right is doubtful in any case
_MIN_DECIMALS = 3
_MIN_TEST_IMAGES = 100  # on fewer, even a calibrated model shows an error of about 0.1


class Outcome(NamedTuple):
    confidence: float
    right: bool


class OperatingPoint(BaseModel, frozen=True):
    """The readings whose confidence is at least `threshold`."""

    threshold: float
    coverage: float  # their share of all
    accuracy: float | None  # None if there are none

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], threshold: float) -> Self:
        kept = [outcome.right for outcome in outcomes if outcome.confidence >= threshold]
        accuracy = sum(kept) / len(kept) if kept else None
        return cls(threshold=threshold, coverage=len(kept) / len(outcomes), accuracy=accuracy)


class Bin(BaseModel, frozen=True):
    """Readings of about the same confidence."""

    confidence: float
    accuracy: float
    low: float  # the accuracy's 95% interval
    high: float


class CalibrationReport(BaseModel, frozen=True):
    """Measured on the test split. Only the threshold comes from the validation split."""

    ece: float
    bins: list[Bin]
    curve: list[OperatingPoint]
    wanted_accuracy: float
    val_count: int
    chosen: OperatingPoint | None  # None if no threshold gave the wanted accuracy
    test_count: int | None = None
    last_fit: bool = False  # the model was refitted on the validation split, so that was not used

    @classmethod
    def of(
        cls, test: Sequence[Outcome], val: Sequence[Outcome], wanted: float, last_fit: bool = False
    ) -> Self:
        threshold = None if last_fit else threshold_for(val, wanted)
        return cls(
            ece=calibration_error(test),
            bins=_bins(test),
            curve=_curve(test),
            wanted_accuracy=wanted,
            val_count=len(val),
            chosen=None if threshold is None else OperatingPoint.of(test, threshold),
            test_count=len(test),
            last_fit=last_fit,
        )

    @property
    def can_be_judged(self) -> bool:
        return (self.test_count or _MIN_TEST_IMAGES) >= _MIN_TEST_IMAGES

    def metrics(self) -> dict[str, float]:
        metrics = {"ece": self.ece}
        if self.chosen:
            metrics["threshold"] = self.chosen.threshold
            metrics["threshold_coverage"] = self.chosen.coverage
            if self.chosen.accuracy is not None:
                metrics["threshold_accuracy"] = self.chosen.accuracy
        return metrics

    def advice(self) -> str:
        wanted = f"{100 * self.wanted_accuracy:g}% accuracy"
        error = f"The expected calibration error is {self.ece:.3f}."
        if not self.can_be_judged:
            error = f"{self.test_count} test images are too few to measure the calibration."
        if self.last_fit:
            needed = round(3 / (1 - self.wanted_accuracy))
            return (
                f"{error} The data cannot decide on a threshold for {wanted}: that takes about "
                f"{needed:,} validation images that the model was not trained on."
            )
        if not self.val_count:
            return f"{error} Choosing a threshold for {wanted} needs a validation split."
        if not self.chosen:
            return f"{error} No threshold gives {wanted} on the validation split."
        advice = (
            f"{error} For {wanted}, use --min-confidence {self.chosen.threshold}. That keeps "
            f"{self.chosen.coverage:.1%} of the test images"
        )
        if self.chosen.accuracy is not None:
            advice += f", and {self.chosen.accuracy:.1%} of those are right"
        # With no error in n, the error rate is below 3 / n, at 95% confidence.
        if self.val_count * (1 - self.wanted_accuracy) < 3:
            advice += f". {self.val_count:,} validation images are too few to be sure of it"
        return f"{advice}."


def calibration_error(outcomes: Sequence[Outcome]) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, by bin."""
    confidences, right = np.array(outcomes, np.float64).T
    gaps = np.bincount(_bin_of(confidences), confidences - right)
    return float(np.abs(gaps).sum() / len(outcomes))


def threshold_for(outcomes: Sequence[Outcome], wanted: float) -> float | None:
    """The lowest threshold above which both accuracy and mean confidence reach `wanted`."""
    ranked = sorted(outcomes, reverse=True)
    lowest, errors, claimed = None, 0, 0.0
    for kept, (confidence, right) in enumerate(ranked, start=1):
        if confidence < _MIN_THRESHOLD:
            break
        errors, claimed = errors + (not right), claimed + confidence
        ends_a_tie = kept == len(ranked) or ranked[kept].confidence < confidence
        # One standard deviation more, as the lowest threshold that passes tends to be a lucky one.
        few_errors = errors + math.sqrt(errors) <= (1 - wanted) * kept
        if ends_a_tie and few_errors and claimed >= wanted * kept:
            lowest = confidence
    if lowest is None:
        return None
    # A reading that is itself likely enough lowers no accuracy, whether or not the split had one.
    if all(right for confidence, right in ranked if wanted <= confidence < lowest):
        lowest = max(_MIN_THRESHOLD, min(lowest, wanted))
    below = max((confidence for confidence, _ in ranked if confidence < lowest), default=0)
    return _short(lowest, below)


def _short(threshold: float, below: float) -> float:
    """With as few decimals as keep the same readings. `below` is the best of those left out."""
    for decimals in range(_MIN_DECIMALS, 12):
        if below < (short := math.floor(threshold * 10**decimals) / 10**decimals) <= threshold:
            return float(short)
    return threshold


def _bins(outcomes: Sequence[Outcome]) -> list[Bin]:
    confidences, right = np.array(outcomes, np.float64).T
    places, bins = _bin_of(confidences), []
    for place in np.unique(places):
        own = places == place
        accuracy = float(right[own].mean())
        low, high = wilson_interval(int(right[own].sum()), int(own.sum()))
        bins.append(Bin(confidence=confidences[own].mean(), accuracy=accuracy, low=low, high=high))
    return bins


def _bin_of(confidences: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.minimum((confidences * _BINS).astype(np.intp), _BINS - 1)


def _curve(outcomes: Sequence[Outcome]) -> list[OperatingPoint]:
    """From the most confident readings to all of them, in about equal steps of coverage."""
    ranked = sorted((outcome.confidence for outcome in outcomes), reverse=True)
    ends = (math.ceil(len(ranked) * step / _CURVE_POINTS) for step in range(1, _CURVE_POINTS + 1))
    thresholds = dict.fromkeys(ranked[end - 1] for end in ends)
    return [OperatingPoint.of(outcomes, threshold) for threshold in thresholds]
