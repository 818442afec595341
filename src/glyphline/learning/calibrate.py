"""Fitting a model's confidence to how often it is right on the validation split."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from glyphline.data.sample import Record
from glyphline.reading.confidence import (
    Calibration,
    Curve,
    contrast,
    from_log_odds,
    is_noise,
    log_odds,
)
from glyphline.reading.reader import Reader

# A Gaussian prior around no change. It is what keeps a small or faultless split from giving
# certainty to every reading.
_UNCHANGED = np.array([1.0, 0.0])  # slope and shift
_PRIOR_PRECISION = 1 / np.array([0.3, 1.0]) ** 2
_LEAST_SLOPE = 0.1
_ROUNDS = 100
_RARE = 0.01  # of the validation images
_BLANK_SHARE = 0.2  # of the contrast of the faintest validation images


def calibrate(reader: Reader, records: Iterable[Record]) -> Calibration:
    """`reader` must give the model's own probabilities."""
    texts: list[tuple[float, bool]] = []
    characters: list[tuple[float, bool]] = []
    contrasts, noisy = [], 0
    for record in records:
        reading = reader.read(record.pixels)
        contrasts.append(contrast(record.pixels))
        noisy += is_noise(record.pixels)
        if reading.text:  # an empty reading has no confidence in any case
            texts.append((reading.confidence, reading.text == record.text))
        edits = Levenshtein.editops(reading.text, record.text)
        wrong = {edit.src_pos for edit in edits if edit.tag != "insert"}
        characters += [
            (one.confidence, at not in wrong) for at, one in enumerate(reading.characters)
        ]
    return Calibration(
        text=fit_curve(texts),
        character=fit_curve(characters),
        images=len(contrasts),
        least_contrast=_BLANK_SHARE * float(np.quantile(contrasts, _RARE)),
        refuses_noise=noisy <= _RARE * len(contrasts),
    )


def fit_curve(outcomes: Sequence[tuple[float, bool]]) -> Curve:
    """The likeliest curve, given probabilities and whether each proved right: Newton's method."""
    probabilities, right = np.array(outcomes, np.float64).reshape(-1, 2).T
    inputs = np.stack([log_odds(probabilities), np.ones(len(right))], axis=1)

    def cost(line: NDArray[np.float64]) -> float:
        misfit = np.logaddexp(0, (inputs @ line) * (1 - 2 * right)).sum()
        return float(misfit + _PRIOR_PRECISION @ (line - _UNCHANGED) ** 2 / 2)

    line = _UNCHANGED
    for _ in range(_ROUNDS):
        chances = from_log_odds(inputs @ line)
        gradient = inputs.T @ (chances - right) + _PRIOR_PRECISION * (line - _UNCHANGED)
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + np.diag(_PRIOR_PRECISION)
        step = np.linalg.solve(curvature, gradient)
        if line[0] <= _LEAST_SLOPE and step[0] > 0:  # at the bound, only the shift is free
            step = np.array([0, gradient[1] / curvature[1, 1]])
        # A full step may overshoot.
        tries = (np.maximum(line - step / 2**cut, [_LEAST_SLOPE, -np.inf]) for cut in range(20))
        least = cost(line)
        if (better := next((one for one in tries if cost(one) < least), None)) is None:
            break
        line = better
    return Curve(slope=round(line[0], 4), shift=round(line[1], 4))
