"""Looking ahead in a constrained search, so that the beam never fills with dead ends."""

from typing import NamedTuple

import numpy as np

from glyphline.ctc import time_limit
from glyphline.ctc.automaton import Automaton, TooLargeError
from glyphline.ctc.topology import CtcTopology, Scores

_MOST_CELLS = 100_000_000  # frames times edges


class BackwardScores(NamedTuple):
    """The log-probability of the best path from each frame on that ends in an accepting state."""

    after_blank: Scores  # [frames + 1, states]
    after_label: Scores  # [frames + 1, edges]: the frame before had this edge's label

    @classmethod
    def open(cls, frames: int, allowed: Automaton) -> "BackwardScores":
        """With no constraint, every prefix has the same future."""
        shapes = (frames + 1, len(allowed.accepting)), (frames + 1, len(allowed.labels))
        return cls(*(np.broadcast_to(0.0, shape) for shape in shapes))

    @classmethod
    def of(cls, log_probs: Scores, topology: CtcTopology, allowed: Automaton) -> "BackwardScores":
        frames, targets = len(log_probs), allowed.targets
        if frames * len(targets) > _MOST_CELLS:
            raise TooLargeError
        after_blank = np.empty((frames + 1, len(allowed.accepting)), np.float32)
        after_label = np.empty((frames + 1, len(targets)), np.float32)
        after_blank[-1] = np.where(allowed.accepting, 0, -np.inf)
        after_label[-1] = after_blank[-1, targets]
        doubling = np.flatnonzero(allowed.repeats >= 0)
        doubled, doubling_at = allowed.repeats[doubling], targets[doubling]

        for frame, emitted in reversed(list(enumerate(log_probs.astype(np.float32)))):
            time_limit.check()
            by_blank = emitted[topology.blank] + after_blank[frame + 1]
            by_edge = emitted[allowed.labels] + after_label[frame + 1]
            best = after_blank[frame] = _best_by_state(by_blank, by_edge, allowed)
            after_label[frame] = best[targets]
            if topology.merge_repeated:
                # The same label again stays on its edge. So where the best move would have doubled
                # that label, the next best counts.
                leads = by_edge == best[allowed.sources]
                leads &= np.bincount(allowed.sources, leads, len(best))[allowed.sources] == 1
                second = _best_by_state(by_blank, np.where(leads, -np.inf, by_edge), allowed)
                barred = leads[doubled]
                after_label[frame, doubling[barred]] = second[doubling_at[barred]]
                np.maximum(after_label[frame], by_edge, out=after_label[frame])
        return cls(after_blank, after_label)


def _best_by_state(by_blank: Scores, by_edge: Scores, allowed: Automaton) -> Scores:
    best = by_blank.copy()
    np.maximum.at(best, allowed.sources, by_edge)
    return best
