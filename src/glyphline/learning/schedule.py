"""The learning rate over one attempt: it warms up, holds, then falls to nothing.

Much of the accuracy comes while it falls, so stopping early means falling early.
"""

import math

_WARM_UP_STEPS = 30
_HOLD = 0.4  # of the steps
_EARLY_FALL = 0.4  # of the steps done
_MOST_FLAT = 0.25  # of the steps


class Schedule:
    """Steps count from 1."""

    def __init__(self, steps: int, peak_rate: float, flat_start: int) -> None:
        self.end = steps
        self.peak_rate = peak_rate
        self.flat_start = min(flat_start, int(steps * _MOST_FLAT))
        self._warm_up = max(1, min(_WARM_UP_STEPS, steps // 10))
        self._fall_from = int(steps * _HOLD), 1.0  # a step, and the share of the peak at it

    def rate(self, step: int) -> float:
        start, share = self._fall_from
        left = (self.end + 1 - step) / (self.end + 1 - start)
        return self.peak_rate * min(step / self._warm_up, share * min(1, left))

    def trust(self, step: int) -> float:
        """In the network's own alignments: see `ctc.py`."""
        return min(1, step / (self.flat_start + 1))

    def end_early(self, step: int) -> None:
        """Fall from here, unless the planned end comes sooner."""
        if (end := step + math.ceil(step * _EARLY_FALL)) < self.end:
            self._fall_from = step, self.rate(step) / self.peak_rate
            self.end = end
