"""The training loop: it validates, stops early, and starts again when it has stalled."""

import logging
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from glyphline.errors import GlyphlineError
from glyphline.learning.feed import Batch
from glyphline.learning.plan import Plan
from glyphline.learning.quiet_keras import keras
from glyphline.learning.schedule import Schedule
from glyphline.learning.settings import TrainSettings
from glyphline.learning.stall import StallWatch, gentler
from glyphline.learning.standing import Attempt, Best, Snapshot, Standing
from glyphline.learning.trainer import Arrays, Trainer
from glyphline.learning.validation import Validation
from glyphline.progress import progress
from glyphline.quiet_tensorflow import tf

log = logging.getLogger(__name__)

_STEPS_PER_LOSS = 25  # the loss that is shown and logged is a mean over this many steps

Report = Callable[[int, dict[str, float]], None]
OnValidation = Callable[[int, Validation], None]
AfterStep = Callable[[Callable[[], Snapshot]], None]  # a snapshot is taken only if it is called for


class NotLearntError(GlyphlineError):
    """The training itself has failed, so resuming it would only fail again."""


@dataclass(frozen=True)
class Hooks:
    report: Report
    on_validation: OnValidation = lambda step, result: None
    after_step: AfterStep = lambda snapshot: None


@dataclass(frozen=True)
class Fitted:
    network: keras.Model  # with the weights that did best on the validation split
    best_step: int
    validation: Validation
    steps: int  # of all attempts
    restarts: int
    final_loss: float  # in training
    hard_samples: dict[str, float]


def fit(
    new_trainer: Callable[[int], Trainer],
    training: Iterator[Batch],
    validation: tf.data.Dataset,
    plan: Plan,
    settings: TrainSettings,
    hooks: Hooks,
    resumed: Snapshot | None = None,
) -> Fitted:
    """`new_trainer` takes the number of restarts so far. `training` starts after `resumed`."""
    trainer = new_trainer(resumed.standing.restarts if resumed else 0)
    if resumed:
        trainer.restore(resumed.tally, resumed.variables)
        standing = resumed.standing
    else:
        schedule = Schedule.of(plan.steps, plan.learning_rate, settings.flat_start)
        standing = Standing(_attempt(schedule, trainer))
    best_weights = resumed.best_weights if resumed else []
    loop = _Loop(training, validation, plan, hooks, standing, best_weights)

    while True:
        schedule = standing.attempt.schedule
        # Steps that the user set are a budget, so a second start needs half of them left.
        until = schedule.planned // (2 if settings.steps else 1)
        finished = loop.run(trainer, until if standing.restarts < settings.restarts else 0)
        assert standing.best, "an attempt always ends with a validation"
        if standing.best.restarts == standing.restarts:
            standing.best.hard_samples = trainer.tally.ledger.hardest()
        if finished:
            break
        schedule = gentler(schedule, plan.steps - standing.steps if settings.steps else plan.steps)
        log.warning(
            "Training has stalled at step %d, with a loss of %.2f. Starting again with a learning "
            "rate of %g and a flat start of %d steps.",
            *(standing.steps, standing.attempt.loss, schedule.peak_rate, schedule.flat_start),
        )
        standing.restarts += 1
        trainer = new_trainer(standing.restarts)
        standing.attempt = _attempt(schedule, trainer)

    trainer.averaged.set_weights(loop.best_weights)
    return Fitted(
        network=trainer.averaged,
        best_step=standing.best.step,
        validation=standing.best.validation,
        steps=standing.steps,
        restarts=standing.restarts,
        final_loss=standing.attempt.loss,
        hard_samples=standing.best.hard_samples,
    )


def _attempt(schedule: Schedule, trainer: Trainer) -> Attempt:
    return Attempt(schedule, StallWatch.of(schedule.flat_start, trainer.class_count))


@dataclass
class _Loop:
    batches: Iterator[Batch]
    validation: tf.data.Dataset
    plan: Plan
    hooks: Hooks
    standing: Standing
    best_weights: Arrays

    def run(self, trainer: Trainer, may_restart_until: int) -> bool:
        """Train to the end of the attempt's schedule, or return False at a stall."""
        standing, attempt = self.standing, self.standing.attempt
        schedule, results, count = attempt.schedule, attempt.results, self.plan.validations
        validation_steps = {math.ceil(schedule.planned * n / count) for n in range(1, count + 1)}

        with progress("training", schedule.end, done_before=attempt.step) as update:
            while attempt.step < schedule.end:
                step = attempt.step = attempt.step + 1
                standing.steps += 1
                rate = schedule.rate(step)
                latest = self._finite(trainer.step(self.batches, rate, schedule.trust(step)))
                attempt.losses = [*attempt.losses[1 - _STEPS_PER_LOSS :], latest]
                attempt.loss = statistics.fmean(attempt.losses)
                metrics = {"train_loss": attempt.loss, "learning_rate": rate}
                suspect = attempt.watch.suspects(latest) and step <= may_restart_until

                if suspect or step in validation_steps or step == schedule.end:
                    result = self._validate(trainer, metrics)
                    if attempt.watch.confirms(result) and suspect:
                        return False
                    # The wait starts only once the plateau is behind.
                    if not results or not result.reads or result.gains_on(results):
                        attempt.last_gain = step
                    elif 0 < self.plan.patience <= step - attempt.last_gain:
                        schedule.end_early(step)
                    results.append(result)
                elif step % _STEPS_PER_LOSS == 0:
                    self.hooks.report(standing.steps, metrics)
                accuracy = f"{results[-1].score.accuracy:.1%}" if results else "-"
                update(step, f"loss {attempt.loss:.3f}  val accuracy {accuracy}", schedule.end)
                self.hooks.after_step(lambda: self._snapshot(trainer))
        return True

    def _validate(self, trainer: Trainer, metrics: dict[str, float]) -> Validation:
        standing, result = self.standing, trainer.validate(self.validation)
        scores = {
            "val_loss": self._finite(result.loss),
            "val_accuracy": result.score.accuracy,
            "val_cer": result.score.cer,
        }
        self.hooks.report(standing.steps, metrics | scores)
        self.hooks.on_validation(standing.steps, result)
        if standing.best is None or result.beats(standing.best.validation):
            self.best_weights = self._all_finite(trainer.averaged.get_weights())
            standing.best = Best(standing.steps, result, standing.restarts)
        return result

    def _snapshot(self, trainer: Trainer) -> Snapshot:
        variables = self._all_finite(trainer.values())
        return Snapshot(self.standing, trainer.tally, variables, self.best_weights)

    def _finite(self, value: float, subject: str = "The loss") -> float:
        if not math.isfinite(value):
            raise NotLearntError(
                f"{subject} became {value} at step {self.standing.steps}, so no model was saved. "
                "Lower train.learning_rate."
            )
        return value

    def _all_finite(self, arrays: Arrays) -> Arrays:
        """Pooling and ReLU can hide a broken weight from the loss."""
        for array in arrays:
            self._finite(float(np.abs(array).max()), "A weight")
        return arrays
