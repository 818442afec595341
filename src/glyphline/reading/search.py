"""Choosing the likeliest labels from the frames of one image, or of several views of it."""

import math
from collections.abc import Sequence

import numpy as np

from glyphline.ctc import time_limit
from glyphline.ctc.automaton import Automaton, Trie
from glyphline.ctc.beam import MAX_WIDTH, beam_search
from glyphline.ctc.checks import check_count
from glyphline.ctc.prefix_search import prefix_search
from glyphline.ctc.topology import CtcTopology, Decoded, Labels, Scores, likeliest_first

_DEFAULT_WIDTH = 16
_UNBEATABLE = math.log(0.5)  # the probabilities of all texts sum to 1


def check_widths(beam_width: int | None, top: int) -> None:
    check_count("top", top, MAX_WIDTH)
    if beam_width is not None:
        check_count("The beam width", beam_width, MAX_WIDTH)
        check_count("top, which the beam width limits,", top, beam_width)


class Search:
    """Greedy, unless there is a constraint, a beam width, or more than one reading to give."""

    def __init__(
        self,
        topology: CtcTopology,
        allowed: Automaton | Trie | None,
        beam_width: int | None,
        top: int,
    ) -> None:
        self._topology, self._allowed, self._top = topology, allowed, top
        self._greedy = allowed is None and beam_width is None and top == 1
        self._format_prior: tuple[Automaton | Trie, float] | None = None
        self._width = beam_width or max(_DEFAULT_WIDTH, min(2 * top, MAX_WIDTH))

    def prefer(self, usual: Automaton | Trie, odds: float) -> None:
        """Set a format prior: a `usual` text wins unless another is `odds` times as likely."""
        self._format_prior = usual, math.log(odds)

    @time_limit.counted()
    def best(self, views: Sequence[Scores], first: Sequence[Decoded] = ()) -> list[Decoded]:
        """Up to `top`, each with its exact probability, as a mean over `views`.

        `first` is what this gave for the first view alone, if that is known.
        """
        if len(views) == 1:
            found = self._in_one_view(views[0])
        else:
            # Crops shift the frames, so views can only be combined by their texts.
            texts = {decoded.labels for decoded in first}
            for log_probs in views:
                texts.update(self._candidates(log_probs))
            found = likeliest_first([self.scored(labels, views) for labels in texts])
        if (
            self._format_prior
            and found
            and found[0].labels
            and found[0].labels not in self._format_prior[0]
        ):
            usual = self._likeliest_in_format(views, found, *self._format_prior)
            found = [
                *usual,
                *(each for each in found if not usual or each.labels != usual[0].labels),
            ]
        return found[: self._top]

    def prior(self, labels: Labels) -> float:
        """1, or less for a text that lacks the usual format."""
        if not self._format_prior or labels in self._format_prior[0]:
            return 1.0
        return math.exp(-self._format_prior[1])

    def unconstrained(self) -> "Search":
        return self if self._allowed is None else Search(self._topology, None, None, 1)

    def scored(self, labels: Labels, views: Sequence[Scores]) -> Decoded:
        time_limit.check()
        each = [self._topology.log_probability(labels, log_probs) for log_probs in views]
        if len(each) == 1:
            return Decoded(labels, each[0])
        return Decoded(labels, float(np.logaddexp.reduce(each)) - math.log(len(each)))

    def _candidates(self, log_probs: Scores) -> list[Labels]:
        if self._greedy:
            return [self._topology.labels(log_probs.argmax(1))]
        return [decoded.labels for decoded in self._in_one_view(log_probs)]

    def _in_one_view(self, log_probs: Scores) -> list[Decoded]:
        greedy = self._topology.labels(log_probs.argmax(1))
        found = []
        if self._allowed is None or greedy in self._allowed:
            found.append(self.scored(greedy, [log_probs]))
            if self._greedy or (self._top == 1 and found[0].log_probability > _UNBEATABLE):
                return found
        if isinstance(self._allowed, Trie):
            beam = prefix_search(log_probs, self._topology, self._allowed, self._width, self._top)
        else:
            beam = beam_search(log_probs, self._topology, self._width, self._allowed)
        # Scored again, so that a text's probability does not depend on how it was found.
        others = (labels for labels, _ in beam[: self._top + _DEFAULT_WIDTH] if labels != greedy)
        found += [self.scored(labels, [log_probs]) for labels in others]
        return likeliest_first(found)[: self._top]

    def _likeliest_in_format(
        self, views: Sequence[Scores], found: list[Decoded], usual: Automaton | Trie, bonus: float
    ) -> list[Decoded]:
        """One text or none. To beat the floor on average, a text must beat it in some view."""
        floor = found[0].log_probability - bonus
        if not (fitting := [each for each in found if each.labels in usual]):
            # One pass: a shape allows nearly every prefix, so a wider one is slow.
            each = (
                prefix_search(view, self._topology, usual, _DEFAULT_WIDTH, 1, floor, widen=False)
                for view in views
            )
            texts = {decoded.labels for own in each for decoded in own}
            fitting = likeliest_first([self.scored(labels, views) for labels in texts])
        return [each for each in fitting[:1] if each.log_probability >= floor]
