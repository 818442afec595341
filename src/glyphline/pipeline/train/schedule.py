"""What changes from step to step. The learning rate warms up, holds, then falls to nothing.

Much of the accuracy comes while it falls, so stopping early means falling early.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

_WARM_UP_STEPS = 30
_HOLD = 0.4  # of the steps
_EARLY_FALL = 0.4  # of the steps done
_MAX_FLAT = 0.25  # of the steps
_EMA_SHARE, _MAX_EMA_STEPS = 0.1, 100  # the average reaches back over this share of the steps done


class Rates(NamedTuple):
    learning: float
    alignment_scale: float  # see `flat_start.py`
    ema: float  # the newest weights' share of their average


@dataclass
class Schedule:
    """Steps count from 1."""

    planned: int
    end: int
    peak_rate: float
    flat_start: int
    fall_from: tuple[int, float]  # a step, and the share of the peak at it

    @classmethod
    def of(cls, steps: int, peak_rate: float, flat_start: int) -> "Schedule":
        flat_start = min(flat_start, int(steps * _MAX_FLAT))
        return cls(steps, steps, peak_rate, flat_start, (int(steps * _HOLD), 1.0))

    def rate(self, step: int) -> float:
        start, share = self.fall_from
        left = (self.end + 1 - step) / (self.end + 1 - start)
        warm_up = max(1, min(_WARM_UP_STEPS, self.planned // 10))
        return self.peak_rate * min(step / warm_up, share * min(1, left))

    def at(self, step: int) -> Rates:
        ema_steps = min(_MAX_EMA_STEPS, max(1, step * _EMA_SHARE))
        return Rates(self.rate(step), min(1, step / (self.flat_start + 1)), 1 / ema_steps)

    def validates(self, step: int, count: int) -> bool:
        """At `count` evenly spaced steps of those planned, and at the end."""
        return step == self.end or step * count // self.planned > (step - 1) * count // self.planned

    def end_early(self, step: int) -> None:
        """Fall from here, unless the planned end comes sooner."""
        if (end := step + math.ceil(step * _EARLY_FALL)) < self.end:
            self.fall_from = step, self.rate(step) / self.peak_rate
            self.end = end
