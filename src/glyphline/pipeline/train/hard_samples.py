"""Which training samples resisted longest. A wrong label ends up memorised, but is learnt late."""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from glyphline.model_info import key_mark

_MIN_PASSES = 3  # with fewer, nothing is memorised, and the final model shows wrong labels itself
_MAX_SAMPLES = 200_000  # of which the network is too small to memorise many; it bounds the memory
_MIN_EXCESS = 0.1
_MAX_KEPT = 1000


@dataclass
class SampleLosses:
    """Each sample's mean loss above the median of its batches."""

    passes: float
    samples: int = 0
    # By `key_mark`: the weighted excess, and the weight.
    sums: dict[str, tuple[float, float]] = field(default_factory=dict)

    def add(self, keys: Iterable[bytes], losses: NDArray[np.float32]) -> None:
        if self.passes < _MIN_PASSES or self.samples > _MAX_SAMPLES:
            return
        usual = float(np.median(losses))
        weight = 1 / (1 + usual) ** 2  # on the plateau, a loss says nothing of its label
        for key, loss in zip(keys, losses.tolist(), strict=True):
            if key:  # a rendered line has none
                self._add(key_mark(key.decode()), weight * (loss - usual), weight)

    def merge(self, sums: Mapping[str, tuple[float, float]]) -> None:
        for mark, (excess, weight) in sums.items():
            self._add(mark, excess, weight)

    def hardest(self) -> dict[str, float]:
        means = ((excess / weight, mark) for mark, (excess, weight) in self.sums.items())
        hardest = heapq.nlargest(_MAX_KEPT, means)
        return {mark: round(mean, 2) for mean, mark in hardest if mean >= _MIN_EXCESS}

    def _add(self, mark: str, excess: float, weight: float) -> None:
        before = self.sums.get(mark, (0.0, 0.0))
        self.sums[mark] = before[0] + excess, before[1] + weight
