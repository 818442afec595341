"""What to tell the user of a model that has not learnt, or has learnt badly."""

from pathlib import Path
from typing import Literal

from glyphline.core.scores import wilson_interval
from glyphline.pipeline.train.tuning import Tuned

Outcome = Literal["learnt", "poor", "unlearnt", "trial"]

_POOR_ACCURACY = 0.5
_FAIR_STEPS = 300  # fewer can only try the pipeline out, so not learning in them is no failure
_FEW_IMAGES = 20  # to validate on, which cannot show that a model does not read
_MEMORISED = 0.5  # a training loss below this share of the validation loss


def outcome(tuned: Tuned) -> Outcome:
    state, validation = tuned.state, tuned.validation
    if validation.accuracy >= _POOR_ACCURACY:
        return "learnt"
    if validation.above_chance:
        return "poor"
    if state.steps < _FAIR_STEPS:
        return "trial"
    return "unlearnt" if validation.count >= _FEW_IMAGES else "poor"


def fault(tuned: Tuned, samples: int, picture: Path) -> str | None:
    """What is wrong, with likely causes. `picture` shows some records with their labels."""
    kind, state, validation = outcome(tuned), tuned.state, tuned.validation
    if kind == "learnt":
        return None
    if kind == "trial":
        return (
            f"The model misreads most validation images after {state.steps} steps, which only "
            "try the pipeline out. Raise train.steps, or unset it."
        )
    memorised, count = state.attempt.loss < _MEMORISED * validation.loss, validation.count
    _, at_best = wilson_interval(round(validation.accuracy * count), count)
    if kind == "poor" and at_best >= _POOR_ACCURACY and count < _FEW_IMAGES:
        return (
            f"The model misreads most validation images, but {count} are too few to tell "
            f"whether it is poor. Check the labels in {picture}, then score it on more labelled "
            "images with `glyphline evaluate --source`."
        )
    if kind == "poor":
        cure = "more labelled images" if memorised else "more train.steps or samples"
        return (
            f"The model misreads most validation images, with "
            f"{validation.error_rate:.0%} of characters wrong: it is poor. Check the "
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
