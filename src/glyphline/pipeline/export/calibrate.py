"""Fitting a model's confidence to how often it is right on the validation split."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from glyphline.core.progress import tracked
from glyphline.core.threads import on_all_cores
from glyphline.images.samples import Record, Split
from glyphline.reading import confidence
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.profile import Measured, Profile, measure
from glyphline.reading.reader import Reader
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records

# MERGED pipeline.export.calibrate: Fitting a model's confidence to how often it is right on the validation split.
# A Gaussian prior around no change. It is what keeps a small or faultless split from giving
# certainty to every reading.
_UNCHANGED = np.array([1.0, 0.0])  # slope and shift
_PRIOR_PRECISION = 1 / np.array([0.3, 1.0]) ** 2
_MIN_SLOPE = 0.1

_RARE = 0.01  # of the validation images


def calibrate(
    reader: Reader, records: Iterable[Record], learnt: bool = False
) -> confidence.Calibration:
    """`reader` must give the model's own probabilities. Records that it has `learnt` from say
    nothing of those, and only show how faint an image may be.
    """
    texts: list[tuple[float, bool]] = []
    characters: list[tuple[float, bool]] = []
    contrasts, noisy = [], 0
    for record in records:
        reading = reader.read(record.pixels)
        contrasts.append(confidence.contrast(record.pixels))
        noisy += confidence.is_noise(record.pixels)
        if learnt:
            continue
        if reading.text:  # an empty reading has no confidence in any case
            texts.append((reading.confidence, reading.text == record.text))
        edits = Levenshtein.editops(reading.text, record.text)
        wrong = {edit.src_pos for edit in edits if edit.tag != "insert"}
        characters += [
            (character.confidence, at not in wrong)
            for at, character in enumerate(reading.characters)
        ]
    return confidence.Calibration(
        text=fit_curve(texts),
        character=fit_curve(characters),
        images=0 if learnt else len(contrasts),
        least_contrast=confidence.least_contrast(contrasts),
        refuses_noise=noisy <= _RARE * len(contrasts),
    )


def fit_curve(outcomes: Sequence[tuple[float, bool]]) -> confidence.Curve:
    """The likeliest curve, given probabilities and whether each proved right."""
    probabilities, right = np.array(outcomes, np.float64).reshape(-1, 2).T
    inputs = np.stack([confidence.log_odds(probabilities), np.ones(len(right))], axis=1)

    def cost_and_gradient(line: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        pull = _PRIOR_PRECISION * (line - _UNCHANGED)
        cost = -log_expit((inputs @ line) * (2 * right - 1)).sum() + pull @ (line - _UNCHANGED) / 2
        return cost, inputs.T @ (expit(inputs @ line) - right) + pull

    bounds = [(_MIN_SLOPE, None), (None, None)]
    line = minimize(cost_and_gradient, _UNCHANGED, jac=True, bounds=bounds, tol=1e-14).x
    return confidence.Curve(slope=round(line[0], 4), shift=round(line[1], 4))


# MERGED pipeline.export.profiling: The profile that `drift` compares new images with.
_MOST, _ENOUGH = 500, 200  # images


def held_out_first(records: Path, manifest: Manifest) -> Iterator[tuple[Split, Record]]:
    """The validation images. Where they are too few, test and then training images follow."""
    splits: list[Split] = ["val", "test", "train"]
    for split in filter(manifest.counts.get, splits):
        for record in read_records(manifest.checked_shards(records, split)):
            yield split, record


def profile_of(model: OnnxModel, records: Path, manifest: Manifest) -> Profile:
    reader, info = Reader(model), model.info
    learnt = ["train", *["val"] * info.last_fit] if info.data_hash == manifest.data_hash else []
    count = min(max(min(manifest.counts["val"], _MOST), _ENOUGH), sum(manifest.counts.values()))

    def measured(image: tuple[Split, Record]) -> Measured:
        split, record = image
        return measure(record.pixels, reader.read(record.pixels), split in learnt)

    each = on_all_cores(measured, islice(held_out_first(records, manifest), count))
    return Profile.of(list(tracked(each, "profiling", count)))
