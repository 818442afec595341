"""The alphabet, the CTC blank, and the way between text and per-frame classes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

BLANK = 0  # class 0, as cuDNN wants it; symbol i of the alphabet is class i + 1


def frames_needed(text: str) -> int:
    """CTC needs a frame for each character, and a blank between each doubled pair."""
    return len(text) + sum(left == right for left, right in pairwise(text))


@dataclass(frozen=True)
class Alphabet:
    symbols: str

    @property
    def class_count(self) -> int:
        return len(self.symbols) + 1

    @cached_property
    def classes(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols, start=BLANK + 1)}

    def encode(self, text: str) -> list[int]:
        return [self.classes[symbol] for symbol in text]

    def decode(self, scores: NDArray[np.floating]) -> str:
        """Greedy reading of `scores` [frames, classes]."""
        path = scores.argmax(axis=-1)
        # Repeats merge before blanks go, so that `1, blank, 1` reads `11`.
        starts = np.diff(path, prepend=BLANK) != 0
        return "".join(self.symbols[index - 1] for index in path[starts & (path != BLANK)])

    def probability(self, text: str, log_probs: NDArray[np.floating]) -> float:
        """The sum over all paths through `log_probs` [frames, classes] that spell `text`."""
        states = np.full(2 * len(text) + 1, BLANK)  # blank, first symbol, blank, second, ...
        states[1::2] = self.encode(text)
        may_skip_blank = states[2:] != states[:-2]
        reach = np.zeros(len(states))
        reach[0] = 1.0
        for emitted in np.exp(log_probs[:, states], dtype=np.float64):
            moved = reach.copy()
            moved[1:] += reach[:-1]
            moved[2:] += reach[:-2] * may_skip_blank
            reach = moved * emitted
        return min(1.0, float(reach[-2:].sum()))
