"""Paths through one sample's frames, and the labels that they spell."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Labels: TypeAlias = tuple[int, ...]
Scores: TypeAlias = NDArray[np.floating]  # [frames, classes]
Indices: TypeAlias = NDArray[np.intp]

_MIN_SUM = -1e5  # of log-probabilities, below which their differences would lose precision


class Decoded(NamedTuple):
    labels: Labels
    log_probability: float


def likeliest_first(found: Iterable[Decoded]) -> list[Decoded]:
    return sorted(found, key=lambda decoded: (-decoded.log_probability, decoded.labels))


@dataclass(frozen=True)
class CtcTopology:
    """How a path, which has a class for each frame, becomes labels."""

    blank: int
    merge_repeated: bool = True

    def labels(self, path: Indices) -> Labels:
        return tuple(path[self.starts(path)].tolist())

    def starts(self, path: Indices) -> NDArray[np.bool_]:
        """The frames at which a label begins."""
        starts: NDArray[np.bool_] = path != self.blank
        if self.merge_repeated:  # before the blanks go, so that `1, blank, 1` spells `11`
            starts[1:] &= path[1:] != path[:-1]
        return starts

    def log_probability(self, labels: Labels, log_probs: Scores) -> float:
        """Of all the paths that spell `labels`, together."""
        sums = np.zeros((len(labels) + 1, len(log_probs) + 1))
        log_probs.take([self.blank, *labels], 1).T.cumsum(1, np.float64, sums[:, 1:])
        if labels and self.merge_repeated and len(log_probs) and sums[:, -1].min() > _MIN_SUM:
            return min(0.0, _label_by_label(labels, sums))
        reach = _Lattice(self, labels).reach(log_probs, np.logaddexp)
        return min(0.0, float(np.logaddexp(*reach[-1, -2:])))

    def loss_and_gradient(self, labels: Labels, log_probs: Scores) -> tuple[float, Scores]:
        """The gradient is by the logits: the softmax, less each class's share of the paths."""
        lattice = _Lattice(self, labels)
        forward = lattice.reach(log_probs, np.logaddexp)
        if (total := float(np.logaddexp(*forward[-1, -2:]))) == -np.inf:
            return np.inf, np.zeros_like(log_probs)
        backward = _Lattice(self, labels[::-1]).reach(log_probs[::-1], np.logaddexp)
        emitted = log_probs[:, lattice.classes].clip(min=np.finfo(np.float64).min)  # in both
        shares = np.exp(forward[1:, 2:] + backward[:0:-1, :1:-1] - emitted - total)
        gradient = np.exp(log_probs)
        np.subtract.at(gradient.T, lattice.classes, shares.T)
        return -total, gradient

    def best_path(self, labels: Labels, log_probs: Scores) -> Indices:
        """The likeliest path that spells `labels`. There must be one."""
        lattice = _Lattice(self, labels)
        reach = lattice.reach(log_probs, np.maximum)
        state = len(lattice.classes) - 1 - int(reach[-1, -2] > reach[-1, -1])
        states = []
        for before in reach[-2::-1]:
            states.append(state)
            two_back, one_back, same = before[state : state + 3]
            ways = same + lattice.stay[state], one_back, two_back + lattice.skip[state]
            state -= ways.index(max(ways))
        return lattice.classes[states[::-1]]


def _label_by_label(labels: Labels, sums: Scores) -> float:
    """The forward algorithm with a step for each label, not each frame, which is a third the time.

    `sums` are running sums over the frames, for the blank and then each label. Measured against
    them, the paths that stay in a state are the running total of those that have entered it.
    """
    above_blank = sums[1:, :-1] - sums[0, :-1]
    blank, entering = np.zeros(sums.shape[1] - 1), np.full(sums.shape[1] - 1, -np.inf)
    for label, before, above in zip(labels, (None, *labels), above_blank, strict=False):
        if label == before:  # a doubled label needs a blank between
            blank = np.concatenate([[-np.inf], blank[:-1]])
        staying = np.logaddexp.accumulate(blank - above)
        np.add(staying[:-1], above[1:], entering[1:])
        blank = np.logaddexp.accumulate(entering)
    return float(np.logaddexp(staying[-1] + sums[-1, -1], blank[-1] + sums[0, -1]))


class _Lattice:
    """The states `blank, first label, blank, second label, ..., blank`, and the moves into them."""

    def __init__(self, topology: CtcTopology, labels: Labels) -> None:
        self.classes: Indices = np.full(2 * len(labels) + 1, topology.blank)
        self.classes[1::2] = labels
        # Log-weights: 0 where the move is allowed.
        self.stay, self.skip = np.zeros((2, len(self.classes)))
        self.skip[::2] = -np.inf
        if topology.merge_repeated:
            self.skip[2:][self.classes[2:] == self.classes[:-2]] = -np.inf
        else:
            self.stay[1::2] = -np.inf

    def reach(self, log_probs: Scores, combine: np.ufunc) -> Scores:
        """[1 + frames, 2 + states]: the first row is the start, and two columns are padding."""
        reach = np.full((len(log_probs) + 1, len(self.classes) + 2), -np.inf)
        reach[0, 2] = 0.0
        rows = reach[:-1, :-2], reach[:-1, 1:-1], reach[:-1, 2:], reach[1:, 2:]
        emitted = log_probs[:, self.classes].astype(np.float64)
        for two_back, one_back, same, after, gain in zip(*rows, emitted, strict=True):
            np.add(combine(combine(same + self.stay, one_back), two_back + self.skip), gain, after)
        return reach
