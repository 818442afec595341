"""Choosing the likeliest labels from the frames of one image, or of several views of it."""

import math
from collections.abc import Sequence

import numpy as np

from glyphline.ctc.automaton import Automaton
from glyphline.ctc.beam import MOST_WIDTH, beam_search
from glyphline.ctc.checks import check_count
from glyphline.ctc.topology import CtcTopology, Decoded, Labels, Scores, likeliest_first

USUAL_WIDTH = 16
_UNBEATABLE = math.log(0.5)  # the probabilities of all texts sum to 1


class Search:
    """Greedy, unless there is a format, a beam width, or more than one reading to give."""

    def __init__(
        self, topology: CtcTopology, allowed: Automaton | None, beam_width: int | None, top: int
    ) -> None:
        check_count("top", top, MOST_WIDTH)
        if beam_width is not None:
            check_count("The beam width", beam_width, MOST_WIDTH)
            check_count("top, which the beam width limits,", top, beam_width)
        self._topology, self._allowed, self._top = topology, allowed, top
        self._greedy = allowed is None and beam_width is None and top == 1
        self._usual: tuple[Search, Automaton, float] | None = None
        self._width = beam_width or max(USUAL_WIDTH, min(2 * top, MOST_WIDTH))

    def prefer(self, usual: Automaton, odds: float) -> None:
        """Put a `usual` text first, if the likeliest is under `odds` times as likely."""
        self._usual = Search(self._topology, usual, None, 1), usual, math.log(odds)

    def best(self, views: Sequence[Scores]) -> list[Decoded]:
        """Up to `top`, each with its exact probability, as a mean over `views`."""
        found = self._likeliest(views)
        if not (self._usual and found and found[0].labels):
            return found
        search, usual, bonus = self._usual
        if found[0].labels in usual or not (fitting := search.best(views)):
            return found
        if fitting[0].log_probability + bonus < found[0].log_probability:
            return found
        return [*fitting, *(each for each in found if each.labels != fitting[0].labels)][
            : self._top
        ]

    def without_format(self) -> "Search":
        return self if self._allowed is None else Search(self._topology, None, None, 1)

    def _likeliest(self, views: Sequence[Scores]) -> list[Decoded]:
        found = [self._in_one(log_probs) for log_probs in views]
        if len(views) == 1:
            return found[0]
        # Crops shift the frames, so views can only be combined by their texts.
        texts = {decoded.labels for own in found for decoded in own}
        return likeliest_first([self.scored(labels, views) for labels in texts])[: self._top]

    def _in_one(self, log_probs: Scores) -> list[Decoded]:
        greedy = self._topology.labels(log_probs.argmax(1))
        found = []
        if self._allowed is None or greedy in self._allowed:
            found.append(self.scored(greedy, [log_probs]))
            if self._greedy or (self._top == 1 and found[0].log_probability > _UNBEATABLE):
                return found
        beam = beam_search(log_probs, self._topology, self._width, self._allowed)
        # Scored again, so that a text's probability does not depend on how it was found.
        others = (labels for labels, _ in beam[: self._top + USUAL_WIDTH] if labels != greedy)
        found += [self.scored(labels, [log_probs]) for labels in others]
        return likeliest_first(found)[: self._top]

    def scored(self, labels: Labels, views: Sequence[Scores]) -> Decoded:
        each = [self._topology.log_probability(labels, log_probs) for log_probs in views]
        return Decoded(labels, float(np.logaddexp.reduce(each)) - math.log(len(each)))
