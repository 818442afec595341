"""Measuring a model's calibration, and choosing the confidence threshold for a wanted accuracy."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from glyphline.core.scores import wilson_interval
from glyphline.reading.confidence import Threshold
from glyphline.report.readings import Scored

_BINS = 15
_CURVE_POINTS = 100
_MIN_THRESHOLD = 0.5  # a reading that is more likely wrong than right is doubtful in any case
_MIN_DECIMALS = 3
_MIN_KEPT = 20  # readings: fewer show no accuracy
_EVEN_WEIGHT = 100  # readings, whose errors count for as much as their confidences
_MIN_TEST_IMAGES = 100  # on fewer, even a calibrated model shows an error of about 0.1


class Outcome(NamedTuple):
    confidence: float
    right: bool
    doubtful: bool = False  # whatever the threshold


def outcomes_of(rows: Iterable[Scored]) -> list[Outcome]:
    """Of readings that were made with a `min_confidence` of 0."""
    return [
        Outcome(row.reading.confidence, row.outcome == "right", row.reading.doubtful)
        for row in rows
    ]


class OperatingPoint(BaseModel, frozen=True):
    """The readings whose confidence is at least `threshold`."""

    threshold: float
    coverage: float  # their share of all
    accuracy: float | None  # None if there are none

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], threshold: float, doubts: bool = False) -> Self:
        """`doubts` also leaves out the readings that are doubtful for another reason."""
        sure = (each for each in outcomes if not (doubts and each.doubtful))
        kept = [outcome.right for outcome in sure if outcome.confidence >= threshold]
        accuracy = sum(kept) / len(kept) if kept else None
        return cls(threshold=threshold, coverage=len(kept) / len(outcomes), accuracy=accuracy)


class Bin(BaseModel, frozen=True):
    """Readings of about the same confidence."""

    confidence: float
    accuracy: float
    low: float  # the accuracy's 95% interval
    high: float


class CalibrationReport(BaseModel, frozen=True):
    """Measured on the test split. Only the threshold comes from the held-out labels."""

    ece: float
    bins: list[Bin]
    curve: list[OperatingPoint]
    wanted_accuracy: float
    val_count: int  # of those labels
    chosen: OperatingPoint | None  # None if no threshold gave the wanted accuracy
    test_count: int | None = None
    last_fit: bool = (
        False  # the model was refitted on the validation split, and no other labels were held out
    )

    @classmethod
    def of(
        cls, test: Sequence[Outcome], val: Sequence[Outcome], wanted: float, last_fit: bool = False
    ) -> Self:
        threshold = threshold_for([each._replace(doubtful=False) for each in val], wanted)
        return cls(
            ece=calibration_error(test),
            bins=_bins(test),
            curve=_curve(test),
            wanted_accuracy=wanted,
            val_count=len(val),
            chosen=OperatingPoint.of(test, threshold.confidence) if threshold.reached else None,
            test_count=len(test),
            last_fit=last_fit and not val,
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
            return f"{error} No threshold gives {wanted} on the held-out labels."
        advice = (
            f"{error} For {wanted}, use --min-confidence {self.chosen.threshold}. That keeps "
            f"{self.chosen.coverage:.1%} of the test images"
        )
        if self.chosen.accuracy is not None:
            advice += f", and {self.chosen.accuracy:.1%} of those are right"
        # With no error in n, the error rate is below 3 / n, at 95% confidence.
        if self.val_count * (1 - self.wanted_accuracy) < 3:
            advice += f". {self.val_count:,} held-out labels are too few to be sure of it"
        return f"{advice}."


def calibration_error(outcomes: Sequence[Outcome]) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, by bin."""
    confidences, right, _ = np.array(outcomes, np.float64).T
    gaps = np.bincount(_bin_of(confidences), confidences - right)
    return float(np.abs(gaps).sum() / len(outcomes))


def threshold_for(outcomes: Sequence[Outcome], wanted: float) -> Threshold:
    """The lowest at which the readings are `wanted` accurate, or else the most accurate one."""
    ranked = sorted((each for each in outcomes if not each.doubtful), reverse=True)
    confidences, right, _ = np.array(ranked, np.float64).reshape(-1, 3).T
    kept = np.arange(1, len(ranked) + 1)
    # A few readings hold too few errors to count, so there their calibrated confidences weigh in.
    claimed, counted = np.cumsum(1 - confidences), np.cumsum(1 - right)
    weight = kept / (kept + _EVEN_WEIGHT)
    errors = weight * counted + (1 - weight) * claimed
    # One standard deviation more, as the lowest threshold that passes tends to be a lucky one.
    at_worst = np.maximum.reduce([errors + weight * np.sqrt(errors), claimed, counted])
    below = np.append(confidences[1:], 0)
    possible = (confidences >= _MIN_THRESHOLD) & (below < confidences)
    if not possible.any():
        return Threshold(
            confidence=wanted, wanted_accuracy=wanted, reached=False, coverage=0, accuracy=None
        )
    enough = kept >= min(_MIN_KEPT, len(outcomes) / 4)
    if reached := (passing := possible & enough & (at_worst <= (1 - wanted) * kept)).any():
        last = np.flatnonzero(passing)[-1]
    else:
        last = np.where(possible, (errors + np.sqrt(errors) + 1) / kept, np.inf).argmin()
    lowest = confidences[last]
    # A reading that is itself likely enough lowers no accuracy, whether or not the labels had one.
    if reached and below[last] < wanted:
        lowest = max(_MIN_THRESHOLD, min(lowest, wanted))
    return Threshold(
        confidence=_short(lowest, below[last]),
        wanted_accuracy=wanted,
        reached=bool(reached),
        coverage=kept[last] / len(outcomes),
        accuracy=1 - max(errors[last], counted[last]) / kept[last],
    )


def _short(threshold: float, below: float) -> float:
    """With as few decimals as keep the same readings. `below` is the best of those left out."""
    for decimals in range(_MIN_DECIMALS, 12):
        if below < (short := math.floor(threshold * 10**decimals) / 10**decimals) <= threshold:
            return float(short)
    return threshold


def _bins(outcomes: Sequence[Outcome]) -> list[Bin]:
    confidences, right, _ = np.array(outcomes, np.float64).T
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
