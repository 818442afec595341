"""Fitting one reader, and judging it and its start on labels that neither was trained on."""

import logging
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from glyphline.core.quiet_tensorflow import keras
from glyphline.core.scores import Candidate, score
from glyphline.model.network import with_standard_layers
from glyphline.model_info import ModelInfo
from glyphline.pipeline.train.cross_validation import Ended, Fits, Job, fit_folds_and_refit
from glyphline.pipeline.train.ctc_model import validation_of
from glyphline.pipeline.train.fit import Fitted, TrainState
from glyphline.pipeline.train.held_out import Fold, Unseen, exported
from glyphline.pipeline.train.locator.training import LocatorTraining
from glyphline.pipeline.train.starts import Images
from glyphline.pipeline.train.trainer import SampleLosses, Validation
from glyphline.pipeline.train.training import Training
from glyphline.reading.onnx_model import OnnxModel
from glyphline.report.held_out import HeldOutReading, fair_pairs

log = logging.getLogger(__name__)


class Tuned(NamedTuple):
    network: keras.Model
    state: TrainState
    held_out: dict[str, HeldOutReading]  # by key, if it was then refitted on those labels
    compared: list[Candidate]
    is_untuned: bool = False  # whether the start did as well, and is kept as it was

    @property
    def validation(self) -> Validation:
        """On the fair labels that were held out, if they are more than the validation split."""
        on_val, pairs = self.state.kept.validation, fair_pairs(self.held_out)
        return validation_of(on_val.loss, pairs) if len(pairs) > on_val.count else on_val

    def held_out_metrics(self) -> dict[str, float]:
        if not (pairs := fair_pairs(self.held_out)):
            return {}
        return {"held_out_accuracy": (found := score(pairs)).accuracy, "held_out_cer": found.cer}


def fit_reader(
    training: Training, fits: Fits, report: Callable[[TrainState], None] = lambda _: None
) -> tuple[Fitted, list[Ended]]:
    """With the folds' fits, if there are any."""
    name = "training the student" if training.from_teacher else "training"
    job = Job(name, training.model, training.batches, training.plan)
    if training.folds:
        return fit_folds_and_refit(fits, job, training.folds, training.feed.without, report)
    return fits.run(job._replace(callbacks=[lambda state, _: report(state)])), []


def judged(
    training: Training,
    fitted: Fitted,
    ended: Sequence[Ended],
    unseen: Unseen,
    locating: LocatorTraining | None,
    info: ModelInfo,
) -> Tuned:
    start, data, (network, state, trainer) = training.start, training.data, fitted
    compares = start.known and not training.from_teacher
    if not (ended or compares):
        return Tuned(network, state, {}, [])
    keys: Sequence[Set[str]] = training.folds or [set()]
    locators = locating.held_out_locators() if locating else [None] * len(keys)
    spare = with_standard_layers(training.model.network())
    first_weights = spare.get_weights()

    def model_with(weights: Sequence[object], held_out: Set[str] = frozenset()) -> OnnxModel:
        spare.set_weights(weights)
        return exported(spare, start, info, data, held_out)

    each = [fold.weights for fold in ended] or [network.get_weights()]
    models = map(model_with, each, keys)
    after = unseen.read_by(list(map(Fold, keys, models, locators)), details=bool(ended))
    held_out = unseen.inherited() | after if ended else {}
    if not compares or not fair_pairs(after):
        return Tuned(network, state, held_out, [])

    untrained = model_with(first_weights)
    folds = [Fold(own, untrained, locator) for own, locator in zip(keys, locators, strict=True)]
    before = unseen.read_by(folds, details=bool(ended and start.is_ppocr))
    name = "labelled images, cross-validated" if ended[1:] else "validation images"
    images = Images((r for r in unseen.crops() if unseen.is_fair(r.key)), name)
    compared = start.compared(fair_pairs(before), fair_pairs(after), images)
    for candidate in compared:
        log.info("%s.", candidate)
    if compared[-1].kept:
        return Tuned(network, state, held_out, compared)
    trainer.reset((), SampleLosses(0))
    state.keep(trainer.validate(training.feed.validation), [])
    return Tuned(trainer.ema_model, state, before if ended else {}, compared, is_untuned=True)
