"""All that a training needs to carry on as if it had never stopped."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from glyphline.pipeline.train.hard_samples import SampleLosses
from glyphline.pipeline.train.schedule import Schedule
from glyphline.pipeline.train.stall import StallDetector
from glyphline.pipeline.train.validation import Validation


@dataclass
class Attempt:
    """A stall ends one, and the next starts from new weights."""

    schedule: Schedule
    stall: StallDetector
    sample_losses: SampleLosses
    step: int = 0
    last_gain: int = 0  # a step
    losses: list[float] = field(default_factory=list)  # of the last few steps
    results: list[Validation] = field(default_factory=list)

    @property
    def loss(self) -> float:
        return statistics.fmean(self.losses)


@dataclass
class Best:
    step: int
    validation: Validation
    restarts: int  # before the attempt that gave it
    hard_samples: dict[str, float] = field(default_factory=dict)  # once that attempt has ended


class TrainState(BaseModel):
    """A checkpoint holds it as JSON, and its arrays beside the trainer's variables."""

    attempt: Attempt
    steps: int = 0  # of all attempts
    restarts: int = 0
    skipped: int = 0  # steps that overflowed in float16
    skipped_in_a_row: int = 0
    best: Best | None = None
    best_weights: list[Any] = Field([], exclude=True)
    # All so far, so that a resumed run can fill any gap in its curves.
    metrics: list[tuple[dict[str, float], int, int]] = []  # with the step and the time
    validations: list[tuple[int, Validation]] = []

    @property
    def planned_steps(self) -> int:
        """Of all attempts, if this is the last."""
        return self.steps - self.attempt.step + self.attempt.schedule.end

    @property
    def kept(self) -> Best:
        assert self.best, "an attempt ends with a validation"
        return self.best

    def end_attempt(self) -> None:
        if self.kept.restarts == self.restarts:
            self.kept.hard_samples = self.attempt.sample_losses.hardest()
