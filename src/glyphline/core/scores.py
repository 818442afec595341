"""Exact-match accuracy and character error rate, of one model or of several side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

Pair = tuple[str, str]  # a label with its reading


@dataclass(frozen=True)
class Score:
    accuracy: float  # the share of texts with no error
    accuracy_low: float  # its 95% Wilson interval, which holds up near 0 and 1
    accuracy_high: float
    cer: float  # the character error rate: edits for each character of the labels
    count: int

    def __str__(self) -> str:
        """For a noun to follow."""
        interval = f"95% interval {self.accuracy_low:.1%} to {self.accuracy_high:.1%}"
        return f"{self.accuracy:.1%} ({interval}) on {self.count:,}"


def score(pairs: Sequence[Pair]) -> Score:
    from rapidfuzz.distance import Levenshtein  # the base install reads scores, and makes none

    count, right = len(pairs), sum(label == reading for label, reading in pairs)
    edits = sum(Levenshtein.distance(label, reading) for label, reading in pairs)
    cer = edits / sum(len(label) for label, _ in pairs)
    return Score(right / count, *wilson_interval(right, count), cer, count)


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    from scipy.stats import binomtest  # only now: it takes half a second

    low, high = binomtest(right, count).proportion_ci(0.95, "wilson")
    return float(low), float(high)


class Candidate(BaseModel, frozen=True):
    """One of the models that a training compared."""

    name: str
    score: Score
    images: str  # says which images it was scored on
    kept: bool = False  # whether it is the model that was saved
    megabytes: float | None = None  # of its ONNX file
    milliseconds: float | None = None  # for each image, on one core

    def __str__(self) -> str:
        size = f", {self.megabytes:.1f} MB, {self.milliseconds:.1f} ms" if self.megabytes else ""
        return f"{self.name}: {self.score.accuracy:.1%} of {self.score.count:,} {self.images}{size}"
