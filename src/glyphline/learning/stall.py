"""Telling a stalled run from a slow one, and how the next attempt differs."""

import statistics
from collections import deque

from glyphline.learning.plan import USUAL_RATE
from glyphline.learning.schedule import Schedule
from glyphline.learning.settings import TrainSettings
from glyphline.learning.validation import Validation

_WINDOW = 150  # steps, and at least one for each class: a large alphabet takes longer to start
_LEAST_FALL = 0.1  # of the training loss, from one window to the next


class StallWatch:
    """A run has stalled if its loss has stopped falling, and it has not begun to read."""

    def __init__(self, flat_start: int, class_count: int) -> None:
        self._window = max(_WINDOW, class_count)
        self._losses: deque[float] = deque(maxlen=2 * self._window)
        self._steps = -flat_start
        self._clear = False

    def suspects(self, loss: float) -> bool:
        """Call this at every step. When it says yes, validate."""
        self._steps += 1
        self._losses.append(loss)
        if self._clear or self._steps < 2 * self._window or self._steps % self._window:
            return False
        losses = list(self._losses)
        before, now = (statistics.fmean(losses[at : at + self._window]) for at in (0, self._window))
        return now > before * (1 - _LEAST_FALL)

    def confirms(self, result: Validation) -> bool:
        """Call this with every validation."""
        self._clear |= result.reads and not result.blind_spot
        return not self._clear


def gentler(stalled: Schedule, steps: int) -> Schedule:
    """A lower rate and a longer flat start, and at least as careful as the defaults."""
    rate = min(stalled.peak_rate / 2, USUAL_RATE)
    return Schedule(steps, rate, max(2 * stalled.flat_start, TrainSettings().flat_start))
