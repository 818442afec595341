"""Searching label by label, with branch and bound: no text is likelier than its prefix.

Unlike `beam_search`, it never looks at the whole of what is allowed, so its time hardly depends on
the length of a word list.
"""

import math

import numpy as np

from glyphline.ctc import time_limit
from glyphline.ctc.automaton import Automaton, Trie
from glyphline.ctc.topology import CtcTopology, Decoded, Scores, likeliest_first

# Prefixes of one length exclude each other, so a lost text has under one chance in this many.
_MAX_WIDTH = 20_000
# The widest pass looks no lower: an image unlike any word has very many such prefixes.
_WIDEST_PASS_FLOOR = math.log(1e-12)
_MIN_LOG_PROBABILITY = -700  # whose exponential float64 still holds


def prefix_search(
    log_probs: Scores,
    topology: CtcTopology,
    allowed: Automaton | Trie,
    width: int,
    top: int,
    floor: float = -math.inf,
    widen: bool = True,
) -> list[Decoded]:
    """The `top` likeliest texts whose log-probability is above `floor`.

    A pass that is `width` wide finds good ones. A wider one follows only if it may have
    dropped a better one.
    """
    by_class = np.maximum(
        log_probs.T, _MIN_LOG_PROBABILITY, dtype=np.float64, order="C"
    )  # [classes, frames]
    passes = (
        (width, -math.inf),
        (min(_MAX_WIDTH, 36 * width), -math.inf),
        (_MAX_WIDTH, _WIDEST_PASS_FLOOR),
    )
    found, dropped = list[Decoded](), math.inf
    for pass_width, pass_floor in passes:
        if dropped <= (pass_floor := max(floor, pass_floor)):
            break
        better, dropped = _pass(by_class, topology, allowed, pass_width, top, pass_floor)
        found = likeliest_first({each.labels: each for each in (*found, *better)}.values())[:top]
        floor = found[-1].log_probability if len(found) == top else floor
        if not widen or pass_width == _MAX_WIDTH:
            break
    return found


def _pass(
    by_class: Scores,
    topology: CtcTopology,
    allowed: Automaton | Trie,
    width: int,
    top: int,
    floor: float,
) -> tuple[list[Decoded], float]:
    """With the highest bound among the prefixes that it had no room for."""
    probabilities, sums = np.exp(by_class), np.zeros((len(by_class), by_class.shape[1] + 1))
    by_class.cumsum(1, out=sums[:, 1:])
    # [prefixes, 1 + frames]: the paths that have spelt each so far; and those that end in a blank.
    total = blank = sums[[topology.blank]]
    prefixes, states = np.zeros((1, 0), np.intp), np.zeros(1, np.intp)
    found = [Decoded((), float(total[0, -1]))] if allowed.accepting[0] else []
    found, dropped = [each for each in found if each.log_probability > floor], -math.inf
    for _ in range(by_class.shape[1]):
        time_limit.check()
        first = allowed.first[states]
        counts = allowed.first[states + 1] - first
        rows = np.repeat(np.arange(len(states)), counts)
        edges = np.arange(len(rows)) + (first - counts.cumsum() + counts)[rows]
        labels, before = allowed.labels[edges], np.concatenate([total, blank])[:, :-1]
        sources = rows
        if topology.merge_repeated and prefixes.shape[1]:  # a doubled label needs a blank between
            sources = rows + len(states) * (labels == prefixes[rows, -1])
        highest = before.max(1).clip(min=-1e30)
        starting = np.einsum(
            "pt,pt->p", np.exp(before - highest[:, None])[sources], probabilities[labels]
        )
        with np.errstate(divide="ignore"):
            bounds = np.log(starting) + highest[sources]
        if not len(kept := np.flatnonzero(bounds > floor)):
            break
        if len(kept) > width:
            kept = kept[np.argpartition(-bounds[kept], width)]
            kept, dropped = kept[:width], max(dropped, bounds[kept[width]])

        labels, before = labels[kept], before[sources[kept]]
        if topology.merge_repeated:
            label = _staying(before, sums[labels])
        else:
            label = np.column_stack([np.full(len(kept), -np.inf), before + by_class[labels]])
        blank = _staying(label[:, :-1], sums[[topology.blank]])
        total = np.logaddexp(blank, label)
        prefixes = np.column_stack([prefixes[rows[kept]], labels])
        states = allowed.targets_of(edges[kept])
        for row in np.flatnonzero(allowed.accepting[states] & (total[:, -1] > floor)):
            found.append(Decoded(tuple(prefixes[row].tolist()), min(0.0, float(total[row, -1]))))
        if len(found) >= top:
            found = likeliest_first(found)[:top]
            floor = found[-1].log_probability
    return likeliest_first(found), dropped


def _staying(entering: Scores, sums: Scores) -> Scores:
    """The paths that enter a class at some frame and stay in it, given its running sums."""
    after = np.full((len(entering), sums.shape[1]), -np.inf)
    after[:, 1:] = np.logaddexp.accumulate(entering - sums[:, :-1], 1) + sums[:, 1:]
    return after
