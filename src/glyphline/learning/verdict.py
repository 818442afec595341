"""What to tell the user of a model that has not learnt, or has learnt badly."""

from typing import Literal

from glyphline.learning.fit import Fitted

Outcome = Literal["learnt", "poor", "unlearnt", "trial"]

_POOR_ACCURACY = 0.5
_FAIR_STEPS = 300  # fewer can only try the pipeline out, so not learning in them is no failure
_MEMORISED = 0.5  # a training loss below this share of the validation loss


def outcome(fitted: Fitted) -> Outcome:
    if fitted.validation.score.accuracy >= _POOR_ACCURACY:
        return "learnt"
    if fitted.validation.reads:
        return "poor"
    return "unlearnt" if fitted.steps >= _FAIR_STEPS else "trial"


def explanation(fitted: Fitted, samples: int, picture: object) -> str:
    """`picture` names the file that shows some records with their labels."""
    kind = outcome(fitted)
    memorised = fitted.final_loss < _MEMORISED * fitted.validation.loss
    if kind == "trial":
        return (
            f"The model misreads most validation images: it has learnt nothing in {fitted.steps} "
            "steps. Raise train.steps, or unset it."
        )
    if kind == "poor":
        cure = "more samples, or train.start_from" if memorised else "more train.steps or samples"
        return (
            f"The model misreads most validation images, with {fitted.validation.score.cer:.0%} "
            f"of characters wrong. Check the labels in {picture}, then try {cure}."
        )
    causes = (
        f"{samples:,} training images are too few, or unlike the validation images, as it has "
        "only memorised them"
        if memorised
        else "the text is too small or faint (try convert.height or convert.color); it runs right "
        "to left or over several lines; there are too few train.steps"
    )
    tries = f" and {fitted.restarts + 1} attempts" if fitted.restarts else ""
    return (
        f"The model did not learn: after {fitted.steps:,} steps{tries}, it misreads the validation "
        f"images as a blind guess would. Likely causes: the labels do not match the images (see "
        f"{picture}); {causes}."
    )
