"""Platt scaling: fitting a model's confidence to its accuracy on held-out labels."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from glyphline.images.samples import Record
from glyphline.reading import confidence
from glyphline.report.readings import Scored

# A Gaussian prior around no change. It is what keeps a small or error-free split from giving
# certainty to every reading.
_PRIOR = (1.0, 0.0), (0.3, 1.0)  # the means of the slope and the shift, and their deviations
# After refitting, a model is right somewhat more often than its folds were, at the same confidence.
_REFITTED_PRIOR = (0.85, 0.3), (0.2, 0.4)
_MIN_SLOPE = 0.1
_CUT_OFF_PRIOR = 4  # readings at a photograph's edge, that the usual chance counts for

_MAX_NOISY_SHARE = 0.01  # of the validation images that may look like noise, for it to be refused


def calibrate(
    held_out: Iterable[Scored], records: Iterable[Record], refitted: bool
) -> confidence.Calibration:
    """`held_out` has the model's uncalibrated readings. `records` show how faint text can be."""
    texts: list[tuple[float, bool]] = []
    cut_off: list[tuple[float, bool]] = []
    characters: list[tuple[float, bool]] = []
    measured = [(confidence.contrast(r.pixels), confidence.is_noise(r.pixels)) for r in records]
    (contrasts, noisy), images = zip(*measured, strict=True), 0
    for _, label, reading, *_ in held_out:
        images += 1
        if reading.reason == "cut_off":
            cut_off.append(
                (reading.confidence / confidence.WHOLE_IF_CUT_OFF, reading.text == label)
            )
        elif reading.text:  # an empty reading has no confidence in any case
            texts.append((reading.confidence, reading.text == label))
        edits = Levenshtein.editops(reading.text, label)
        wrong = {edit.src_pos for edit in edits if edit.tag != "insert"}
        characters += [
            (character.confidence, at not in wrong)
            for at, character in enumerate(reading.characters)
        ]
    curve = fit_curve(texts, refitted and bool(texts))
    whole = sum(right for _, right in cut_off) + _CUT_OFF_PRIOR * confidence.WHOLE_IF_CUT_OFF
    expected = sum(curve.of_one(probability) for probability, _ in cut_off) + _CUT_OFF_PRIOR
    return confidence.Calibration(
        text=curve,
        whole_if_cut_off=round(min(1, whole / expected), 3),
        character=fit_curve(characters),
        images=images,
        least_contrast=confidence.least_contrast(contrasts),
        refuses_noise=sum(noisy) <= _MAX_NOISY_SHARE * len(contrasts),
    )


def fit_curve(outcomes: Sequence[tuple[float, bool]], refitted: bool = False) -> confidence.Curve:
    """The likeliest curve, given probabilities and whether each proved right."""
    usual, deviations = np.array(_REFITTED_PRIOR if refitted else _PRIOR)
    probabilities, right = np.array(outcomes, np.float64).reshape(-1, 2).T
    inputs = np.stack([confidence.log_odds(probabilities), np.ones(len(right))], axis=1)

    def cost_and_gradient(line: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        pull = (line - usual) / deviations**2
        cost = -log_expit((inputs @ line) * (2 * right - 1)).sum() + pull @ (line - usual) / 2
        return cost, inputs.T @ (expit(inputs @ line) - right) + pull

    bounds = [(_MIN_SLOPE, None), (None, None)]
    line = minimize(cost_and_gradient, usual, jac=True, bounds=bounds, tol=1e-14).x
    return confidence.Curve(slope=round(line[0], 4), shift=round(line[1], 4))
