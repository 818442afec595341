"""How good a set of readings is."""

from collections.abc import Sequence
from dataclasses import dataclass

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
