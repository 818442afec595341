"""The sets of label sequences that a search can be limited to.

An `Automaton` is a deterministic automaton over class numbers, for a pattern or a length. A `Trie`
holds a word list as a tree of its prefixes, in a few bytes for each node.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.ctc import time_limit
from glyphline.ctc.topology import Indices, Labels

State = TypeVar("State", bound=Hashable)

_MAX_EDGES = 1_000_000


class TooLargeError(GlyphlineError):
    def __init__(self) -> None:
        super().__init__("The pattern or length is too large to search. Simplify it.")


class Automaton:
    """State 0 is the start. State `s` owns the edges `first[s]` to `first[s + 1]`."""

    def __init__(
        self,
        start: State,
        moves: Callable[[State], Iterable[tuple[int, State]]],
        accepts: Callable[[State], bool],
    ) -> None:
        """Explore from `start`. `moves` gives `(label, next state)`, in order of label."""
        states, numbers = [start], {start: 0}
        self._first = [0]
        self._labels: list[int] = []
        self._targets: list[int] = []
        for state in states:  # which grows
            time_limit.check()
            for label, target in moves(state):
                if target not in numbers:
                    numbers[target] = len(states)
                    states.append(target)
                self._labels.append(label)
                self._targets.append(numbers[target])
            self._first.append(len(self._labels))
            if len(self._labels) > _MAX_EDGES:
                raise TooLargeError
        self.accepting = np.array([accepts(state) for state in states])
        self.first: Indices = np.array(self._first, np.intp)
        self.labels: Indices = np.array(self._labels, np.intp)
        self.targets: Indices = np.array(self._targets, np.intp)
        self.sources: Indices = np.repeat(np.arange(len(states)), np.diff(self.first))
        # For each edge, the one that repeats its label straight after it, or -1.
        self.repeats: Indices = np.array(
            list(map(self._edge, self._targets, self._labels)), np.intp
        )

    @staticmethod
    def of_anything(labels: Iterable[int]) -> "Automaton":
        return Automaton(0, lambda _: ((label, 0) for label in labels), lambda _: True)

    @staticmethod
    def of_length(length: int, labels: range) -> "Automaton":
        def moves(done: int) -> Iterator[tuple[int, int]]:
            return ((label, done + 1) for label in (labels if done < length else ()))

        return Automaton(0, moves, lambda done: done == length)

    def targets_of(self, edges: Indices) -> Indices:
        return self.targets[edges]

    def __and__(self, other: "Automaton") -> "Automaton":
        def moves(pair: tuple[int, int]) -> Iterator[tuple[int, tuple[int, int]]]:
            for ours in range(self._first[pair[0]], self._first[pair[0] + 1]):
                if (theirs := other._edge(pair[1], self._labels[ours])) >= 0:
                    yield self._labels[ours], (self._targets[ours], other._targets[theirs])

        return Automaton((0, 0), moves, lambda at: self.accepting[at[0]] & other.accepting[at[1]])

    def __contains__(self, labels: Labels) -> bool:
        state = 0
        for label in labels:
            if (edge := self._edge(state, label)) < 0:
                return False
            state = self._targets[edge]
        return bool(self.accepting[state])

    @property
    def allows_text(self) -> bool:
        """Whether anything but the empty sequence is accepted."""
        return bool(self.accepting[self.targets].any())

    def _edge(self, state: int, label: int) -> int:
        end = self._first[state + 1]
        edge = bisect_left(self._labels, label, self._first[state], end)
        return edge if edge < end and self._labels[edge] == label else -1


class Trie:
    """Numbered level by level, so edge `e` leads to node `e + 1`, and node 0 is the root."""

    def __init__(self, words: Iterable[str]) -> None:
        """A character stands for the label of its code point, as strings are small and quick."""
        ordered = sorted(words)
        flat = np.frombuffer("".join(ordered).encode("utf-32-le", "surrogatepass"), np.int32)
        lengths = np.fromiter(map(len, ordered), np.intp, len(ordered))
        del ordered
        ends = lengths.cumsum()
        at, nodes, count = ends - lengths, np.zeros(len(ends), np.int32), 1
        labels, parents, accepted = [], [], []
        while len(at):
            accepted.append(nodes[done := at == ends])
            at, ends, nodes = at[~done], ends[~done], nodes[~done]
            symbols, new = flat[at], np.ones(len(at), bool)
            new[1:] = (nodes[1:] != nodes[:-1]) | (symbols[1:] != symbols[:-1])
            labels.append(symbols[new])
            parents.append(nodes[new])
            at, nodes, count = (
                at + 1,
                new.cumsum(dtype=np.int32) + (count - 1),
                count + int(new.sum()),
            )
        self.labels = np.concatenate([*labels, flat[:0]])
        numbers = np.arange(count + 1, dtype=np.int32)
        self.first = np.searchsorted(np.concatenate([*parents, flat[:0]]), numbers).astype(np.int32)
        self.accepting = np.zeros(count, bool)
        for finished in accepted:
            self.accepting[finished] = True

    def targets_of(self, edges: Indices) -> Indices:
        return edges + 1

    def __contains__(self, labels: Labels) -> bool:
        first, known, node = self.first.data, self.labels.data, 0
        for label in labels:
            edge = bisect_left(known, label, first[node], end := first[node + 1])
            if edge == end or known[edge] != label:
                return False
            node = edge + 1
        return bool(self.accepting[node])

    @property
    def allows_text(self) -> bool:
        return len(self.labels) > 0
