"""Prefix beam search over one sample's frames, optionally within an automaton.

A constrained search looks ahead with backward scores, so that the beam never fills with dead ends.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from glyphline.ctc import time_limit
from glyphline.ctc.automaton import Automaton, TooLargeError
from glyphline.ctc.topology import CtcTopology, Decoded, Indices, Scores, likeliest_first

MAX_WIDTH = 10_000

_MAX_CELLS = 100_000_000  # frames times edges


def beam_search(
    log_probs: Scores, topology: CtcTopology, width: int, allowed: Automaton | None = None
) -> list[Decoded]:
    """Up to `width` readings, likeliest first; none only if no path spells an `allowed` one.

    A probability counts the paths that stayed in the beam, so it may be a little low.
    """
    if allowed is None:
        allowed = _unconstrained(log_probs.shape[1], topology.blank)
        backward = _BackwardScores.unconstrained(len(log_probs), allowed)
    else:
        backward = _BackwardScores.of(log_probs, topology, allowed)
    if backward.after_blank[0, 0] == -np.inf:
        return []
    beam = _Beam([()], np.zeros(1, np.intp), np.full(1, -1), np.zeros(1), np.full(1, -np.inf))
    for frame, emitted in enumerate(log_probs.astype(np.float64), start=1):
        time_limit.check()
        ahead = _BackwardScores(backward.after_blank[frame], backward.after_label[frame])
        beam = _next_beam(beam, emitted, topology, allowed, ahead, width)
    totals = np.logaddexp(beam.ending_blank, beam.ending_label).clip(max=0)
    labels = (tuple(allowed.labels[list(prefix)].tolist()) for prefix in beam.prefixes)
    return likeliest_first(map(Decoded, labels, totals.tolist()))


class _Beam(NamedTuple):
    prefixes: list[tuple[int, ...]]  # each as the automaton's edges that spell it
    states: Indices
    edges: Indices  # the last of each prefix, or -1
    ending_blank: Scores  # the log-probability of the paths that spell it and end in a blank
    ending_label: Scores


class _BackwardScores(NamedTuple):
    """The log-probability of the best path from each frame on that ends in an accepting state."""

    after_blank: Scores  # [frames + 1, states]
    after_label: Scores  # [frames + 1, edges]: the frame before had this edge's label

    @classmethod
    def unconstrained(cls, frames: int, allowed: Automaton) -> "_BackwardScores":
        """With no constraint, every prefix has the same future."""
        shapes = (frames + 1, len(allowed.accepting)), (frames + 1, len(allowed.labels))
        return cls(*(np.broadcast_to(0.0, shape) for shape in shapes))

    @classmethod
    def of(cls, log_probs: Scores, topology: CtcTopology, allowed: Automaton) -> "_BackwardScores":
        frames, targets = len(log_probs), allowed.targets
        if frames * len(targets) > _MAX_CELLS:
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


def _next_beam(
    beam: _Beam,
    emitted: Scores,
    topology: CtcTopology,
    allowed: Automaton,
    ahead: _BackwardScores,
    width: int,
) -> _Beam:
    """The best of the prefixes that stay as they are, and of those that grow by an edge."""
    size, total = len(beam.prefixes), np.logaddexp(beam.ending_blank, beam.ending_label)
    last = allowed.labels[beam.edges]  # meaningless for the empty prefix, as are paths ending in it
    kept_blank = total + emitted[topology.blank]
    kept_label = beam.ending_label + (emitted[last] if topology.merge_repeated else -np.inf)

    # A row for each edge out of each prefix: edge `e` of prefix `p` is in row `e + shifts[p]`.
    counts = allowed.first[beam.states + 1] - allowed.first[beam.states]
    shifts = counts.cumsum() - counts - allowed.first[beam.states]
    parents = np.repeat(np.arange(size), counts)
    edges = np.arange(len(parents)) - shifts[parents]
    labels, before = allowed.labels[edges], total[parents]
    if topology.merge_repeated:  # a doubled label needs a blank between
        before = np.where(labels == last[parents], beam.ending_blank[parents], before)
    grown = before + emitted[labels]

    # A prefix that grows into another of the beam joins it.
    places = {prefix: place for place, prefix in enumerate(beam.prefixes)}
    joining = [(at, places[one[:-1]]) for one, at in places.items() if one and one[:-1] in places]
    if joining:
        children, their_parents = np.array(joining).T
        rows = beam.edges[children] + shifts[their_parents]
        kept_label[children] = np.logaddexp(kept_label[children], grown[rows])
        grown[rows] = -np.inf

    kept_priority = np.logaddexp(
        kept_blank + ahead.after_blank[beam.states], kept_label + ahead.after_label[beam.edges]
    )
    priority = np.concatenate([kept_priority, grown + ahead.after_label[edges]])
    best = np.argpartition(-priority, min(width, len(priority)) - 1)[:width]
    best = best[priority[best] > -np.inf]
    kept, new = best[best < size], best[best >= size] - size
    pairs = zip(parents[new].tolist(), edges[new].tolist(), strict=True)
    return _Beam(
        [beam.prefixes[at] for at in kept] + [(*beam.prefixes[at], edge) for at, edge in pairs],
        np.concatenate([beam.states[kept], allowed.targets[edges[new]]]),
        np.concatenate([beam.edges[kept], edges[new]]),
        np.concatenate([kept_blank[kept], np.full(len(new), -np.inf)]),
        np.concatenate([kept_label[kept], grown[new]]),
    )


def _best_by_state(by_blank: Scores, by_edge: Scores, allowed: Automaton) -> Scores:
    best = by_blank.copy()
    np.maximum.at(best, allowed.sources, by_edge)
    return best


@lru_cache(maxsize=8)
def _unconstrained(class_count: int, blank: int) -> Automaton:
    return Automaton.of_anything(label for label in range(class_count) if label != blank)
