"""How good a set of readings is."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

# MERGED core.scores: How good a set of readings is.
Pair = tuple[str, str]  # a label with its reading


@dataclass(frozen=True)
class Score:
    accuracy: float  # the share of strings read wholly right
    accuracy_low: float  # its 95% Wilson interval, which holds up near 0 and 1
    accuracy_high: float
    cer: float  # edits for each character of the labels
    count: int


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


# MERGED core.candidates: Models that a training measured side by side.
class Candidate(BaseModel, frozen=True):
    name: str
    score: Score
    images: str  # which it was scored on
    kept: bool = False  # whether it is the model that was saved
    megabytes: float | None = None  # of its ONNX file
    milliseconds: float | None = None  # for each image, on one core

    def __str__(self) -> str:
        size = f", {self.megabytes:.1f} MB, {self.milliseconds:.1f} ms" if self.megabytes else ""
        return f"{self.name}: {self.score.accuracy:.1%} of {self.score.count:,} {self.images}{size}"
