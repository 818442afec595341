"""The training loop: it validates, stops early, and starts again when it has stalled."""

import logging
import math
import statistics
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from glyphline.errors import GlyphlineError
from glyphline.learning.feed import Batch
from glyphline.learning.plan import Plan
from glyphline.learning.quiet_keras import keras
from glyphline.learning.schedule import Schedule
from glyphline.learning.settings import TrainSettings
from glyphline.learning.stall import StallWatch, gentler
from glyphline.learning.trainer import Trainer
from glyphline.learning.validation import Validation
from glyphline.progress import progress
from glyphline.quiet_tensorflow import tf

log = logging.getLogger(__name__)

_STEPS_PER_LOSS = 25  # the loss that is shown and logged is a mean over this many steps

Report = Callable[[int, dict[str, float]], None]
OnValidation = Callable[[int, Validation], None]


@dataclass(frozen=True)
class Best:
    step: int
    validation: Validation
    trainer: Trainer
    weights: list[object]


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
    new_trainer: Callable[[], Trainer],
    training: tf.data.Dataset,
    validation: tf.data.Dataset,
    plan: Plan,
    settings: TrainSettings,
    report: Report,
    on_validation: OnValidation | None = None,
) -> Fitted:
    loop = _Loop(iter(training), validation, plan, report, on_validation)
    schedule = Schedule(plan.steps, plan.learning_rate, settings.flat_start)
    restarts = 0
    while True:
        # Steps that the user set are a budget, so a second start needs half of them left.
        until = 0 if restarts == settings.restarts else schedule.end // (2 if settings.steps else 1)
        if loop.attempt(new_trainer(), schedule, may_restart_until=until):
            break
        restarts += 1
        schedule = gentler(schedule, plan.steps - loop.steps if settings.steps else plan.steps)
        log.warning(
            "Training has stalled at step %d, with a loss of %.2f. Starting again with a learning "
            "rate of %g and a flat start of %d steps.",
            *(loop.steps, loop.loss, schedule.peak_rate, schedule.flat_start),
        )
    best = loop.best
    assert best is not None, "the last step always validates"
    network, hardest = best.trainer.averaged, best.trainer.ledger.hardest()
    network.set_weights(best.weights)
    return Fitted(network, best.step, best.validation, loop.steps, restarts, loop.loss, hardest)


class _Loop:
    def __init__(
        self,
        batches: Iterator[Batch],
        validation: tf.data.Dataset,
        plan: Plan,
        report: Report,
        on_validation: OnValidation | None,
    ) -> None:
        self.steps = 0
        self.loss = math.inf
        self.best: Best | None = None
        self._batches = batches
        self._validation = validation
        self._plan = plan
        self._report = report
        self._on_validation = on_validation

    def attempt(self, trainer: Trainer, schedule: Schedule, may_restart_until: int) -> bool:
        """Train to the schedule's end, or return False at a stall."""
        count = self._plan.validations
        validation_steps = {math.ceil(schedule.end * n / count) for n in range(1, count + 1)}
        losses: deque[float] = deque(maxlen=_STEPS_PER_LOSS)
        results: list[Validation] = []
        watch, step, last_gain = StallWatch(schedule.flat_start, trainer.class_count), 0, 0

        with progress("training", schedule.end) as update:
            while step < schedule.end:
                step, self.steps = step + 1, self.steps + 1
                rate = schedule.rate(step)
                latest = trainer.step(next(self._batches), rate, schedule.trust(step))
                losses.append(_finite(latest, self.steps))
                self.loss = statistics.fmean(losses)
                metrics = {"train_loss": self.loss, "learning_rate": rate}
                suspect = watch.suspects(latest) and step <= may_restart_until

                if suspect or step in validation_steps or step == schedule.end:
                    result = self._validate(trainer, metrics)
                    if watch.confirms(result) and suspect:
                        return False
                    # The wait starts only once the plateau is behind.
                    if not results or not result.reads or result.gains_on(results):
                        last_gain = step
                    elif 0 < self._plan.patience <= step - last_gain:
                        schedule.end_early(step)
                    results.append(result)
                elif step % _STEPS_PER_LOSS == 0:
                    self._report(self.steps, metrics)
                accuracy = f"{results[-1].score.accuracy:.1%}" if results else "-"
                update(step, f"loss {self.loss:.3f}  val accuracy {accuracy}", schedule.end)
        return True

    def _validate(self, trainer: Trainer, metrics: dict[str, float]) -> Validation:
        result = trainer.validate(self._validation)
        scores = {
            "val_loss": _finite(result.loss, self.steps),
            "val_accuracy": result.score.accuracy,
            "val_cer": result.score.cer,
        }
        self._report(self.steps, metrics | scores)
        if self._on_validation:
            self._on_validation(self.steps, result)
        if self.best is None or result.beats(self.best.validation):
            self.best = Best(self.steps, result, trainer, trainer.averaged.get_weights())
        return result


def _finite(loss: float, step: int) -> float:
    if not math.isfinite(loss):
        raise GlyphlineError(
            f"The loss became {loss} at step {step}, so no model was saved. "
            "Lower train.learning_rate."
        )
    return loss
