"""A paired significance test of two models on the same images."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel
from rapidfuzz.distance import Levenshtein

from glyphline.core.scores import Pair, Score, score

_SIGNIFICANCE = 0.05


class Difference(BaseModel, frozen=True):
    """From another model to this one."""

    other: Score
    gained: int  # images that only this one reads right
    lost: int
    p_better: float  # the p-value: the chance that an equal model would seem as much better
    p_worse: float

    @classmethod
    def of(cls, theirs: Sequence[Pair], ours: Sequence[Pair]) -> Self:
        """Sign tests, on whole texts and on edits. Edits tell more where both models err."""
        edits = [
            (Levenshtein.distance(*before), Levenshtein.distance(*after))
            for before, after in zip(theirs, ours, strict=True)
        ]
        gained, lost = (sum(pair[at] > pair[1 - at] == 0 for pair in edits) for at in (0, 1))
        nearer, further = (sum(pair[at] > pair[1 - at] for pair in edits) for at in (0, 1))
        return cls(
            other=score(theirs),
            gained=gained,
            lost=lost,
            p_better=min(_sign_test(gained, lost), _sign_test(nearer, further)),
            p_worse=min(_sign_test(lost, gained), _sign_test(further, nearer)),
        )

    def verdict(self) -> str:
        counts = f"{self.gained:,} image(s) gained and {self.lost:,} lost"
        if self.p_better <= _SIGNIFICANCE and self.gained >= self.lost:
            return f"This model is better, with {counts}."
        if self.p_worse <= _SIGNIFICANCE and self.lost >= self.gained:
            return f"This model is worse, with {counts}."
        return f"These {self.other.count:,} images cannot decide which is better: {counts}."


def _sign_test(wins: int, losses: int) -> float:
    from scipy.stats import binom  # only now: it takes half a second

    return float(binom.sf(wins - 1, wins + losses, 0.5))
