"""Telling a stalled run from a slow one, and how the next attempt differs."""

from dataclasses import dataclass, field
from statistics import fmean

from glyphline.pipeline.train.plan import USUAL_RATE
from glyphline.pipeline.train.schedule import Schedule
from glyphline.pipeline.train.validation import Validation

_WINDOW = 150  # steps, and at least one for each class: a large alphabet takes longer to start
_MIN_FALL = 0.1  # of the training loss, from one window to the next


@dataclass
class StallDetector:
    """A run has stalled if its loss has stopped falling, and it has not begun to read."""

    window: int
    steps: int  # since the flat start
    losses: list[float] = field(default_factory=list)  # of the last two windows
    clear: bool = False

    @classmethod
    def of(cls, flat_start: int, class_count: int) -> "StallDetector":
        return cls(max(_WINDOW, class_count), -flat_start)

    def suspects(self, loss: float) -> bool:
        """Call this at every step. When it says yes, validate."""
        self.steps += 1
        self.losses.append(loss)
        del self.losses[: -2 * self.window]
        if self.clear or self.steps < 2 * self.window or self.steps % self.window:
            return False
        before, now = fmean(self.losses[: self.window]), fmean(self.losses[self.window :])
        return now > before * (1 - _MIN_FALL)

    def confirms(self, result: Validation) -> bool:
        """Call this with every validation."""
        self.clear |= result.reads and not result.blind_spot
        return not self.clear


def gentler(stalled: Schedule, steps: int) -> Schedule:
    """A lower rate and a longer flat start, and at least as careful as the defaults."""
    rate = min(stalled.peak_rate / 2, USUAL_RATE)
    return Schedule.of(steps, rate, max(2 * stalled.flat_start, 100))
