"""Random texts that fit a pattern, or of the kinds that people photograph."""

import random
import string
from collections.abc import Sequence

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.ctc.alphabet import Alphabet
from glyphline.ctc.pattern import pattern_automaton

PRINTABLE = "".join(sorted(string.digits + string.ascii_letters + string.punctuation))

_MAX_LENGTH, _MAX_DISTINCT_LENGTHS, _LENGTHS_IF_UNBOUNDED = 64, 24, 8


def everyday_text(rng: random.Random, words: Sequence[str]) -> str:
    """A number, a code or a word. It has only `PRINTABLE` symbols, if the `words` do."""
    kind = rng.random()
    if kind < 0.24:
        return _number(rng)
    if kind < 0.54:
        return _code(rng)
    if kind < 0.88:
        word = rng.choice([str.upper, str.upper, str.title, str.title, str.lower])(
            rng.choice(words)
        )
        return word + rng.choice(".,!?:'") * (rng.random() < 0.04)
    symbols = PRINTABLE if kind > 0.95 else string.ascii_letters + string.digits
    return "".join(rng.choices(symbols, k=rng.randint(1, 7)))


def _number(rng: random.Random) -> str:
    digits = rng.choices(string.digits, k=rng.choice([1, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7]))
    if rng.random() < 0.3:  # a counter
        zeros = rng.randrange(len(digits) // 2 + 1)
        digits[:zeros] = "0" * zeros
    if len(digits) > 1 and rng.random() < 0.55:
        decimals = min(len(digits) - 1, rng.choice([1, 1, 1, 2, 2, 3]))
        digits.insert(-decimals, rng.choices(".:-,/", [30, 3, 2, 1, 1])[0])
    return "-" * (rng.random() < 0.03) + "".join(digits)


def _code(rng: random.Random) -> str:
    letters = rng.uniform(0.2, 0.8)
    symbols = [
        rng.choice(string.ascii_uppercase if rng.random() < letters else string.digits)
        for _ in range(rng.randint(2, 7))
    ]
    if rng.random() < 0.3:
        symbols.insert(rng.randrange(len(symbols)), rng.choice("----..::/_+#="))
    return "".join(symbols)


class PatternTexts:
    """Each length that a regex allows is as likely as another, and so is each text of a length."""

    def __init__(self, pattern: str, symbols: str) -> None:
        self._alphabet = Alphabet(symbols)
        self._automaton = automaton = pattern_automaton(pattern, self._alphabet.classes)
        # In proportion to the ways from each state to an end, in 0, 1, 2, ... more symbols.
        self._ways = [automaton.accepting.astype(float)]
        for _ in range(_MAX_LENGTH):
            onward = self._ways[-1][automaton.targets]
            ways = np.bincount(automaton.sources, onward, len(automaton.accepting))
            self._ways.append(ways / (ways.max() or 1))
        self._lengths = [length for length in range(1, _MAX_LENGTH + 1) if self._ways[length][0]]
        if not self._lengths:
            raise GlyphlineError(f"'{pattern}' allows no text of up to {_MAX_LENGTH} characters.")
        if len(self._lengths) > _MAX_DISTINCT_LENGTHS:  # as with + or *
            del self._lengths[_LENGTHS_IF_UNBOUNDED:]

    def draw(self, rng: random.Random) -> str:
        automaton, state, labels = self._automaton, 0, []
        for left in reversed(range(rng.choice(self._lengths))):
            edges = range(automaton.first[state], automaton.first[state + 1])
            weights = self._ways[left][automaton.targets[edges.start : edges.stop]]
            (edge,) = rng.choices(edges, weights.tolist())
            labels.append(int(automaton.labels[edge]))
            state = automaton.targets[edge]
        return self._alphabet.text(tuple(labels))
