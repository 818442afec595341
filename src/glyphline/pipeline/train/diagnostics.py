"""What to tell the user of a model that has not learnt, or has learnt badly."""

import logging
from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from glyphline.core.errors import GlyphlineError
from glyphline.pipeline.train.setup import Setup
from glyphline.pipeline.train.train_state import TrainState

log = logging.getLogger(__name__)

Outcome = Literal["learnt", "poor", "unlearnt", "trial"]

_POOR_ACCURACY = 0.5
_FAIR_STEPS = 300  # fewer can only try the pipeline out, so not learning in them is no failure
_FEW_IMAGES = 20  # to validate on, which cannot show that a model does not read
_MEMORISED = 0.5  # a training loss below this share of the validation loss


def check_finite(subject: str, values: Iterable[ArrayLike], step: int) -> None:
    """Weights need it too: pooling and ReLU can hide a broken one from the loss."""
    for value in values:
        if not np.isfinite(largest := np.abs(value).max()):
            raise GlyphlineError(
                f"{subject} became {largest} at step {step}, so no model was saved. "
                "Lower train.learning_rate."
            )


def fails(state: TrainState, setup: Setup) -> bool:
    return setup.settings.must_learn and outcome(state) == "unlearnt"


def check_learnt(state: TrainState, setup: Setup, picture: object, saved_in: object) -> None:
    """Comes after the model has been saved, whatever it has learnt."""
    if outcome(state) == "learnt":
        return
    message = explanation(state, setup.manifest.counts["train"], picture)
    if fails(state, setup):
        raise GlyphlineError(
            f"{message} The model is in {saved_in}. To carry on, set train.must_learn=false."
        )
    log.warning("%s", message)


def outcome(state: TrainState) -> Outcome:
    if state.kept.validation.score.accuracy >= _POOR_ACCURACY:
        return "learnt"
    if state.kept.validation.reads:
        return "poor"
    if state.steps < _FAIR_STEPS:
        return "trial"
    return "unlearnt" if state.kept.validation.score.count >= _FEW_IMAGES else "poor"


def explanation(state: TrainState, samples: int, picture: object) -> str:
    """`picture` names the file that shows some records with their labels."""
    kind = outcome(state)
    memorised = state.attempt.loss < _MEMORISED * state.kept.validation.loss
    if kind == "trial":
        return (
            f"The model misreads most validation images after {state.steps} steps, which only "
            "try the pipeline out. Raise train.steps, or unset it."
        )
    score = state.kept.validation.score
    if kind == "poor" and score.accuracy_high >= _POOR_ACCURACY and score.count < _FEW_IMAGES:
        return (
            f"The model misreads most validation images, but {score.count} cannot decide whether "
            f"it is poor. Check the labels in {picture}, then score it on more labelled images "
            "with `glyphline evaluate --source`."
        )
    if kind == "poor":
        cure = "more labelled images" if memorised else "more train.steps or samples"
        return (
            f"The model misreads most validation images, with "
            f"{score.cer:.0%} of characters wrong: it is poor. Check the "
            f"labels in {picture}, then try {cure}."
        )
    causes = (
        f"{samples:,} training images are too few, or unlike the validation images, as it has "
        "only memorised them"
        if memorised
        else "the text is too small or faint (try convert.height or convert.color); it runs right "
        "to left or over several lines; there are too few train.steps"
    )
    tries = f" and {state.restarts + 1} attempts" if state.restarts else ""
    return (
        f"The model did not learn: after {state.steps:,} steps{tries}, it misreads the validation "
        f"images as a blind guess would. Likely causes: the labels do not match the images (see "
        f"{picture}); {causes}."
    )
