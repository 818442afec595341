"""Noticing test images whose very text is trained on, more often than chance would have it."""

import math
from collections import Counter
from collections.abc import Sequence

_LEAST_IMAGES, _LEAST_EXCESS = 3, 0.15


class Straddling:
    """Sums and short numbers repeat by chance, and flatter nothing. One meter's readings do not."""

    def __init__(self) -> None:
        self._lengths: Counter[int] = Counter()
        self._places: Counter[tuple[int, int, str]] = Counter()  # by length, place and symbol

    def add(self, training_text: str) -> None:
        self._lengths[length := len(training_text)] += 1
        self._places.update((length, *place) for place in enumerate(training_text))

    def warning(self, tests: Sequence[tuple[str, int]]) -> str | None:
        """`tests` are some test labels, each with the number of training images that have it."""
        repeated = sum(times > 0 for _, times in tests)
        chances = [self._chance(*test) for test in tests]
        by_luck = sum(chances) + 2 * math.sqrt(sum(p * (1 - p) for p in chances))
        if repeated < _LEAST_IMAGES or repeated - by_luck < _LEAST_EXCESS * len(tests):
            return None
        example = max(tests, key=lambda test: test[1])[0]
        return (
            f"{repeated / len(tests):.0%} of the test images have a text that is also trained on, "
            f"such as {example!r}. If they show the same object, the score will flatter. Set "
            "convert.group=text, or to a column or regex that tells the objects apart."
        )

    def _chance(self, text: str, times: int) -> float:
        """Of a repeat, if each place's symbols were drawn apart from the others'."""
        if not (alike := self._lengths[len(text)]):
            return 0.0
        if len(text) == 1:
            return float(times > 0)
        # Without the repeats themselves, which would make their text look likely.
        counts = (self._places[len(text), *place] - times for place in enumerate(text))
        return 1 - (1 - math.prod(count / max(1, alike - times) for count in counts)) ** alike
