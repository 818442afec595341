"""The alphabet, the CTC blank, and the way between text and per-frame classes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from glyphline.core.labels import reordered, reordering
from glyphline.ctc.topology import CtcTopology, Labels, Scores

BLANK = 0  # class 0, as cuDNN wants it; symbol i of the alphabet is class i + 1


def frames_needed(text: str, *, collapse: bool = False, merge: bool = True) -> int:
    """A frame for each character, and where repeats merge, a blank between each doubled pair."""
    return len(text) + doubled_pairs(text) * (-1 if collapse else merge)


def doubled_pairs(text: str) -> int:
    return sum(left == right for left, right in pairwise(text))


@dataclass(frozen=True)
class Alphabet:
    symbols: str
    merge_repeated: bool = True  # whether a class in neighbouring frames is one character
    right_to_left: bool = False  # whether labels run through the frames from the right

    @property
    def class_count(self) -> int:
        return len(self.symbols) + 1

    @cached_property
    def classes(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols, start=BLANK + 1)}

    @cached_property
    def topology(self) -> CtcTopology:
        return CtcTopology(BLANK, self.merge_repeated)

    def encode(self, text: str) -> Labels:
        along = reordered(text)[::-1] if self.right_to_left else text
        return tuple(self.classes[symbol] for symbol in along)

    def spells(self, text: str) -> bool:
        return self.classes.keys() >= set(text)

    def text(self, labels: Labels) -> str:
        along = "".join(self.symbols[label - 1] for label in labels)
        return reordered(along[::-1]) if self.right_to_left else along

    def places(self, labels: Labels) -> list[int]:
        """For each character of their text, its place among `labels`."""
        if not self.right_to_left:
            return list(range(len(labels)))
        shown = "".join(self.symbols[label - 1] for label in reversed(labels))
        return [len(labels) - 1 - place for place in reordering(shown)]

    def decode(self, scores: Scores) -> str:
        """Greedy reading of `scores` [frames, classes]."""
        return self.text(self.topology.labels(scores.argmax(axis=-1)))
