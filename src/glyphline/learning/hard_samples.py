"""Which training samples resisted longest. A wrong label ends up memorised, but is learnt late."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from glyphline.reading.model_info import key_mark

_LEAST_PASSES = 3  # with fewer, nothing is memorised, and the final model shows wrong labels itself
_LEAST_EXCESS = 0.1
_MOST_KEPT = 1000  # they travel in the model file


class LossLedger:
    """Each sample's mean loss above the median of its batches."""

    def __init__(self, passes: float) -> None:
        self._wanted = passes >= _LEAST_PASSES
        self._sums: defaultdict[bytes, list[float]] = defaultdict(lambda: [0.0, 0.0])

    def add(self, keys: Iterable[bytes], losses: NDArray[np.float32]) -> None:
        if not self._wanted:
            return
        usual = float(np.median(losses))
        weight = 1 / (1 + usual) ** 2  # on the plateau, a loss says nothing of its label
        for key, loss in zip(keys, losses.tolist(), strict=True):
            sums = self._sums[key]
            sums[0] += weight * (loss - usual)
            sums[1] += weight

    def hardest(self) -> dict[str, float]:
        """By `key_mark`."""
        means = ((excess / weight, key) for key, (excess, weight) in self._sums.items())
        return {
            key_mark(key.decode()): round(mean, 2)
            for mean, key in heapq.nlargest(_MOST_KEPT, means)
            if mean >= _LEAST_EXCESS
        }
