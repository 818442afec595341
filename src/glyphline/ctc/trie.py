"""A list of label sequences as a tree of their prefixes, in a few bytes for each node."""

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from glyphline.ctc.topology import Indices, Labels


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
