"""A network's showing on the validation split, and whether it reads the images at all."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from glyphline.core.scores import Pair, Score, score

Pairs = Sequence[Pair]

KEPT = 128

_SHUFFLES = 5
_READING = 0.25  # the least skill that counts as reading
_READING_WELL = 0.75
_PLACES = (slice(0, 1), slice(1, 2), slice(-2, -1), slice(-1, None))
_VARIED = 0.3  # a place that guessing gets wrong less often says nothing either way
_LOSS_GAIN = 0.9  # a loss must fall to this share to count as a gain
_SMALL_LOSS = 0.02  # below this, there is no gain left in it


@dataclass(frozen=True)
class Validation:
    loss: float
    score: Score
    skill: float  # the share of blind guessing's errors that are avoided: 0 to 1, or a little less
    blind_spot: bool  # some place in the labels is only guessed, while another is read well
    first: Pairs = ()  # to show

    @classmethod
    def of(cls, loss: float, pairs: Pairs) -> "Validation":
        result = score(pairs)
        others = _mismatched(pairs)
        skill = _skill(result.cer, score(others).cer)
        return cls(loss, result, skill, _has_blind_spot(pairs, others), pairs[:KEPT])

    @property
    def reads(self) -> bool:
        return self.skill >= _READING

    def metrics(self) -> dict[str, float]:
        accuracy, cer = self.score.accuracy, self.score.cer
        return {"val_loss": self.loss, "val_accuracy": accuracy, "val_cer": cer}

    def beats(self, other: "Validation") -> bool:
        return (self.score.accuracy, -self.loss) > (other.score.accuracy, -other.loss)

    def gains_on(self, earlier: Sequence["Validation"]) -> bool:
        least_loss = min(result.loss for result in earlier)
        fewer_errors = self.score.cer < min(result.score.cer for result in earlier)
        return fewer_errors or (least_loss > _SMALL_LOSS and self.loss < _LOSS_GAIN * least_loss)


def _skill(errors: float, blind_errors: float) -> float:
    if not errors:
        return 1.0
    return 1 - errors / blind_errors if blind_errors else 0.0


def _has_blind_spot(pairs: Pairs, others: Pairs) -> bool:
    """As when CTC has settled with some characters at an edge, out of sight of their ink."""
    skills = []
    for place in _PLACES:
        own, blind = (
            statistics.fmean(label[place] != reading[place] for label, reading in compared)
            for compared in (pairs, others)
        )
        if blind >= _VARIED:
            skills.append(_skill(own, blind))
    return bool(skills) and min(skills) < _READING and max(skills) > _READING_WELL


def _mismatched(pairs: Pairs) -> Pairs:
    """The same readings, each beside other images' labels.

    A network that only guesses the labels' pattern does as well there, and one that reads does not.
    """
    labels, readings = zip(*pairs, strict=True)
    rng, order = random.Random(0), list(range(len(pairs)))
    mismatched = []
    for _ in range(_SHUFFLES):
        rng.shuffle(order)
        # Among labels of one length, as an image's width may give that away.
        order.sort(key=lambda at: len(labels[at]))
        mismatched += [(labels[at], readings[order[place - 1]]) for place, at in enumerate(order)]
    return mismatched
