"""Do no harm: a head is trained only if, on labels that it has not seen, it beats having none."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

from glyphline.core.progress import tracked
from glyphline.core.scores import Candidate, Pair, score
from glyphline.core.threads import on_all_cores
from glyphline.pipeline.train.hard_samples import SampleLosses
from glyphline.pipeline.train.input_pipeline import WorkerShare
from glyphline.pipeline.train.record_set import RecordSet
from glyphline.pipeline.train.schedule import Schedule
from glyphline.pipeline.train.setup import Setup, new_trainer
from glyphline.pipeline.train.tuning import Tuning

log = logging.getLogger(__name__)

_FOLDS, _FOLD_STEPS = 3, 0.5  # the second as a share of the training's
_ENOUGH_TO_VALIDATE = 100  # images, which then serve as the only fold


def cross_validated(setup: Setup) -> tuple[Setup, list[Candidate]]:
    """With the plan of learning nothing, if tuning does not gain."""
    tuning, plan, seed = setup.tuning, setup.plan, setup.settings.seed
    if not tuning or setup.lesson:
        return setup, []
    trainer = new_trainer(setup, seed, SampleLosses(0))
    untrained, steps = trainer.values(), math.ceil(plan.steps * _FOLD_STEPS)
    schedule, share = (
        Schedule.of(steps, plan.learning_rate, 0),
        WorkerShare(replicas=setup.hardware.replicas),
    )
    masked: list[Pair] = []
    tuned: list[Pair] = []
    for learnt, held_out in _folds(tuning):
        validation = tuning.features.validation_batches(held_out)
        batches = iter(tuning.features.training_batches(learnt, plan.batch_size, seed, share))
        trainer.restore(untrained)
        masked += trainer.readings(validation)
        for step in tracked(range(1, steps + 1), "cross-validating", steps):
            trainer.step(batches, schedule.at(step))
        tuned += trainer.readings(validation)

    train, val = tuning.images
    crossed = val.count < _ENOUGH_TO_VALIDATE
    as_it_comes = list(
        on_all_cores(
            lambda record: (record.text, tuning.recogniser.read(record.pixels)),
            train + val if crossed else val,
        )
    )
    gains = beats(tuned, masked)
    images = "labelled images, cross-validated" if crossed else "validation images"
    candidates = [
        Candidate(name=name, score=score(pairs), images=images, kept=kept)
        for name, pairs, kept in (
            ("PP-OCR as it comes", as_it_comes, False),
            ("PP-OCR masked to the alphabet", masked, not gains),
            ("PP-OCR tuned", tuned, gains),
        )
    ]
    for candidate in candidates:
        log.info("%s.", candidate)
    if gains:
        return setup, candidates
    log.info("Keeping the masked model: tuning does not beat it.")
    why = "tuning does not beat the masked model"
    reasons = plan.reasons | dict.fromkeys(("steps", "learning_rate", "last_fit"), why)
    plan = replace(plan, steps=1, learning_rate=0.0, last_fit=False, reasons=reasons)
    return replace(setup, plan=plan), candidates


def beats(ours: list[Pair], theirs: list[Pair]) -> bool:
    """By two images or more. No wider margin is asked, as a fold learns less than the real head."""
    right, to_beat = (sum(label == read for label, read in pairs) for pairs in (ours, theirs))
    return right > to_beat + 1 or not to_beat


def _folds(tuning: Tuning) -> Iterator[tuple[RecordSet, RecordSet]]:
    """Features to learn from, and those to judge by. Copies stay with their originals."""
    if tuning.images[1].count >= _ENOUGH_TO_VALIDATE:
        yield tuning.training, tuning.val
        return
    labelled = tuning.train + tuning.val
    keys = [record.key for record in labelled]
    for fold in range(min(_FOLDS, len(keys))):
        held_out = set(keys[fold::_FOLDS])
        yield (
            RecordSet.of(record for record in tuning.last_fit if record.key not in held_out),
            RecordSet.of(record for record in labelled if record.key in held_out),
        )
