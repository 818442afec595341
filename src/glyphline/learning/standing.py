"""Where a training stands: all that the loop needs to carry on as if it had never stopped."""

from dataclasses import dataclass, field
from typing import NamedTuple

from glyphline.learning.schedule import Schedule
from glyphline.learning.stall import StallWatch
from glyphline.learning.trainer import Arrays, Tally
from glyphline.learning.validation import Validation


@dataclass
class Attempt:
    schedule: Schedule
    watch: StallWatch
    step: int = 0
    last_gain: int = 0  # a step
    losses: list[float] = field(default_factory=list)  # of the last few steps
    loss: float = 0  # their mean
    results: list[Validation] = field(default_factory=list)


@dataclass
class Best:
    step: int
    validation: Validation
    restarts: int  # before the attempt that gave it
    hard_samples: dict[str, float] = field(default_factory=dict)  # once that attempt has ended


@dataclass
class Standing:
    attempt: Attempt
    steps: int = 0  # of all attempts
    restarts: int = 0
    best: Best | None = None


class Snapshot(NamedTuple):
    standing: Standing
    tally: Tally
    variables: Arrays  # the trainer's: weights, their average, and the optimiser's
    best_weights: Arrays
