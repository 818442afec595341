"""The one training loop: step, validate, keep the best weights, stop early, restart after a stall.

A `Model` gives it any network with its loss, and a `Plan` the numbers. Logging and checkpoints are
callbacks.
"""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, Field

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import progress
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.optimiser import Schedule
from glyphline.pipeline.train.plan import DEFAULT_RATE, Plan
from glyphline.pipeline.train.settings import DEFAULT_FLAT_START
from glyphline.pipeline.train.trainer import Arrays, Batch, Model, SampleLosses, Trainer, Validation
from glyphline.tracking.run import now_ms

log = logging.getLogger(__name__)

_STEPS_PER_LOSS = 25  # the loss that is shown and logged is a mean over this many steps
_MAX_SKIPPED = 25  # steps in a row that may overflow
_MIN_FALL = 0.1  # of the training loss from one window to the next, or it may have stalled
_RESTART_SEEDS = 1_000_003  # apart, so that a restart is not the next seed's run


class Batches(NamedTuple):
    """Each function takes the number of steps done, and gives this worker's batches from there.

    A step takes one batch for each device, so a batch holds one replica's share of `batch_size`.
    """

    training: Callable[[int], Iterable[Batch]]  # endless
    validation: tf.data.Dataset | None = None  # without it, the last weights are kept
    samples: int = 0  # to train on, if the hardest of them are to be listed


class Fitted(NamedTuple):
    network: keras.Model
    state: "TrainState"
    trainer: Trainer


class Snapshot(NamedTuple):
    """All that `fit` needs to carry on as if it had never stopped."""

    state: "TrainState"
    variables: Arrays  # from `Trainer.values`


Callback = Callable[["TrainState", Trainer], None]  # follows each step


def fit(
    model: Model,
    batches: Batches,
    plan: Plan,
    hardware: Hardware | None = None,
    resume: Snapshot | None = None,
    callbacks: Sequence[Callback] = (),
    title: str = "training",
    weights: Sequence[NDArray[np.generic]] = (),
    reuse: Trainer | None = None,
) -> Fitted:
    """The network has the weights that validated best, or with `last_fit`, the last ones.

    It starts from `weights`, if any are given. An earlier fit's trainer for the same model, batch
    size and seed may be given to `reuse`, which overwrites that fit's network.
    """
    hardware = hardware or Hardware("auto")

    def new_attempt(schedule: Schedule) -> Attempt:
        passes = plan.steps * plan.batch_size / batches.samples if batches.samples else 0
        stall = StallDetector(model.stall_window, -schedule.flat_start)
        return Attempt(schedule, stall, SampleLosses(passes, batches.samples))

    def new_trainer() -> Trainer:
        seed = plan.seed + state.restarts * _RESTART_SEEDS
        losses = state.attempt.sample_losses
        new = (
            reuse if reuse and not state.restarts else Trainer(model, plan, hardware, seed, losses)
        )
        if weights or new is reuse:
            new.reset(weights, losses)
        return new

    schedule = Schedule.of(plan.steps, plan.learning_rate, plan.flat_start)
    state = resume.state if resume else TrainState(attempt=new_attempt(schedule))
    trainer = new_trainer()
    if resume:
        trainer.restore(resume.variables)

    stream = iter(batches.training(state.steps))
    with progress(title, state.planned_steps, done_before=state.steps) as update:
        while state.steps < state.planned_steps:
            attempt, schedule = state.attempt, state.attempt.schedule
            state.steps += 1
            step = attempt.step = attempt.step + 1

            # Learn from one batch.
            rates = schedule.at(step)
            loss = state.note_loss(trainer.step(stream, rates), trainer.skipped)
            metrics = {"train_loss": attempt.loss, "learning_rate": rates.learning}
            metrics |= {"skipped_steps": state.skipped} if plan.scales_loss else {}

            # Steps that the user set are a budget, so a restart needs half of them left.
            in_time = step <= schedule.planned // (2 if plan.fixed_steps else 1)
            may_restart = in_time and state.restarts < plan.restarts
            suspected = attempt.stall.suspects(loss) and may_restart

            # Validate, keep the best weights, and stop early once they no longer gain.
            due = schedule.validates(step, plan.validations)
            validating = batches.validation is not None and (suspected or due)
            stalled = False
            if validating:
                result = trainer.validate(batches.validation)
                check_finite("The loss", [result.loss], state.steps)
                metrics |= result.metrics()
                state.validations.append((state.steps, result))
                if plan.last_fit or not state.best or result.beats(state.best.validation):
                    state.keep(result, trainer.ema_model.get_weights())
                stalled = attempt.stall.confirms(result) and suspected
                if attempt.gains(result):
                    attempt.last_gain = step
                elif not stalled and 0 < plan.patience <= step - attempt.last_gain:
                    schedule.end_early(step)
                attempt.results.append(result)
            if validating or step % _STEPS_PER_LOSS == 0 or step == schedule.end:
                state.metrics.append((metrics, state.steps, now_ms()))

            # After a stall, start again from new weights, more gently.
            if stalled:
                steps_left = plan.steps - (state.steps if plan.fixed_steps else 0)
                state.restart(new_attempt(_gentler(schedule, steps_left)))
                trainer = new_trainer()

            update(state.steps, _status(attempt, state.skipped), state.planned_steps)
            for callback in callbacks:
                callback(state, trainer)

    state.end_attempt()
    if state.best and not plan.last_fit:
        trainer.ema_model.set_weights(state.best_weights)
    check_finite("A weight", trainer.ema_model.get_weights(), state.steps)
    return Fitted(trainer.ema_model, state, trainer)


@dataclass
class StallDetector:
    """A run has stalled if its loss has stopped falling while it still only guesses."""

    window: int  # steps
    steps: int  # since the flat start
    losses: list[float] = field(default_factory=list)  # of the last two windows
    clear: bool = False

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
        self.clear |= result.above_chance and not result.blind_spot
        return not self.clear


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
        return fmean(self.losses)

    def gains(self, result: Validation) -> bool:
        """Early stopping starts to wait only once the plateau is behind."""
        return not self.results or not result.above_chance or result.gains_on(self.results)


@dataclass
class Best:
    step: int
    validation: Validation
    restarts: int  # before the attempt that gave it
    hard_samples: dict[str, float] = field(default_factory=dict)  # once that attempt has ended


class TrainState(BaseModel):
    """A checkpoint holds it as JSON, and `best_weights` beside the trainer's variables."""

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
        assert self.best, "a fit with validation batches ends with a validation"
        return self.best

    def note_loss(self, loss: float, skipped: bool) -> float:
        """A step that overflowed did no harm, so the loss before stands in, unless that goes on."""
        self.skipped += skipped
        self.skipped_in_a_row = (self.skipped_in_a_row + 1) * skipped
        losses = self.attempt.losses
        if 0 < self.skipped_in_a_row < _MAX_SKIPPED and losses and not math.isfinite(loss):
            loss = losses[-1]
        check_finite("The loss", [loss], self.steps)
        self.attempt.losses = [*losses[1 - _STEPS_PER_LOSS :], loss]
        return loss

    def keep(self, result: Validation, weights: Arrays) -> None:
        check_finite("A weight", weights, self.steps)
        self.best, self.best_weights = Best(self.steps, result, self.restarts), weights

    def restart(self, attempt: Attempt) -> None:
        log.warning(
            "Training has stalled at step %d, with a loss of %.2f. Starting again with a learning "
            "rate of %g and a flat start of %d steps.",
            *(self.steps, self.attempt.loss),
            *(attempt.schedule.peak_rate, attempt.schedule.flat_start),
        )
        self.end_attempt()
        self.attempt, self.restarts = attempt, self.restarts + 1

    def end_attempt(self) -> None:
        if self.best and self.best.restarts == self.restarts:
            self.best.hard_samples = self.attempt.sample_losses.hardest()


def check_finite(subject: str, values: Iterable[ArrayLike], step: int) -> None:
    """Weights need it too: pooling and ReLU can hide a broken one from the loss."""
    for value in values:
        if not np.isfinite(largest := np.abs(value).max()):
            raise GlyphlineError(
                f"{subject} became {largest} at step {step}, so no model was saved. "
                "Lower train.learning_rate."
            )


def _gentler(stalled: Schedule, steps: int) -> Schedule:
    """A lower rate and a longer flat start, and at least as careful as the defaults."""
    rate = min(stalled.peak_rate / 2, DEFAULT_RATE)
    return Schedule.of(steps, rate, max(2 * stalled.flat_start, DEFAULT_FLAT_START))


def _status(attempt: Attempt, skipped: int) -> str:
    status = f"loss {attempt.loss:.3f}"
    if attempt.results:
        status += f"  val accuracy {attempt.results[-1].accuracy:.1%}"
    return status + (f"  {skipped} skipped" if skipped else "")
