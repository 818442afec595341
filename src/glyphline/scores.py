"""How good a set of readings is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from rapidfuzz.distance import Levenshtein


@dataclass(frozen=True)
class Score:
    accuracy: float  # the share of strings read wholly right
    accuracy_low: float  # its 95% Wilson interval, which holds up near 0 and 1
    accuracy_high: float
    cer: float  # edits for each character of the labels
    count: int


def score(pairs: Sequence[tuple[str, str]]) -> Score:
    """Score `(label, reading)` pairs."""
    count = len(pairs)
    accuracy = sum(label == reading for label, reading in pairs) / count
    edits = sum(Levenshtein.distance(label, reading) for label, reading in pairs)
    cer = edits / sum(len(label) for label, _ in pairs)
    return Score(accuracy, *wilson_interval(accuracy, count), cer, count)


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    pull = NormalDist().inv_cdf(0.975) ** 2 / count
    middle = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    # The clamps only undo rounding, at a share of exactly 0 or 1.
    return min(share, max(0.0, middle - reach)), max(share, min(1.0, middle + reach))
