"""The training loop."""

import math
import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from glyphline.alphabet import Alphabet
from glyphline.errors import GlyphlineError
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.learning.trainer import Trainer, Validation
from glyphline.progress import progress
from glyphline.quiet_tensorflow import tf

_STEPS_PER_LOSS = 25  # the loss that is shown and logged is a mean over this many steps


@dataclass(frozen=True)
class Best:
    step: int
    validation: Validation


def fit(
    network: keras.Model,
    alphabet: Alphabet,
    training: tf.data.Dataset,
    validation: tf.data.Dataset,
    settings: TrainSettings,
    report: Callable[[int, dict[str, float]], None],
) -> Best:
    """Train `network`, and leave in it the weights that did best on `validation`."""
    trainer = Trainer(network, alphabet, settings)
    rounds = range(1, settings.validations + 1)
    validation_steps = {math.ceil(settings.steps * n / settings.validations) for n in rounds}
    losses: deque[float] = deque(maxlen=_STEPS_PER_LOSS)
    best, best_weights, accuracy = None, None, "-"

    with progress("training", settings.steps) as update:
        for step, batch in enumerate(training.take(settings.steps), start=1):
            losses.append(_finite(float(trainer.step(batch)), step))
            loss = statistics.fmean(losses)
            metrics = {}
            if step in validation_steps:
                result = trainer.validate(validation)
                accuracy = f"{result.score.accuracy:.1%}"
                metrics = {
                    "val_loss": _finite(result.loss, step),
                    "val_accuracy": result.score.accuracy,
                    "val_cer": result.score.cer,
                }
                if best is None or result.beats(best.validation):
                    best, best_weights = Best(step, result), network.get_weights()
            if metrics or step % _STEPS_PER_LOSS == 0:
                rate = float(trainer.schedule(step - 1))
                report(step, {"train_loss": loss, "learning_rate": rate, **metrics})
            update(step, f"loss {loss:.3f}  val accuracy {accuracy}")

    assert best is not None, "the last step always validates"
    network.set_weights(best_weights)
    return best


def _finite(loss: float, step: int) -> float:
    if not math.isfinite(loss):
        raise GlyphlineError(
            f"The loss became {loss} at step {step}, so no model was saved. "
            "Lower train.learning_rate."
        )
    return loss
