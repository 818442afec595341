"""A locator as `fit` trains it: its batches of windows, its loss, and scoring its boxes."""

import random
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.images.decoding import Pixels
from glyphline.model.network import build_locator
from glyphline.pipeline.train.locator.windows import (
    BOX_WEIGHT,
    SCORE_WEIGHT,
    SIDE,
    TARGET_CHANNELS,
    Scene,
    Windows,
)
from glyphline.pipeline.train.trainer import Model, SampleResult, Validation
from glyphline.reading.locator import (
    AXIS,
    CENTRE,
    DIRECTION,
    LOG_SIDES,
    SCORE,
    SHEAR,
    STRIDE,
)

# For each device. Decoding a photograph costs as much as several windows, so each gives four.
BATCH_SIZE, SCENES_PER_BATCH = 16, 4

_BOX_LOSS, _DIRECTION_LOSS = 4.0, 1.0  # their weights, beside the score's


class WindowBatch(NamedTuple):
    images: tf.Tensor  # uint8 [batch, height, width, 3]
    targets: tf.Tensor  # float32 [batch, rows, columns, channels]
    keys: tf.Tensor  # string [batch], all empty

    @classmethod
    def of(cls, images: tf.Tensor, targets: tf.Tensor) -> "WindowBatch":
        return cls(
            tf.ensure_shape(images, [None, SIDE, SIDE, 3]),
            tf.ensure_shape(targets, [None, SIDE // STRIDE, SIDE // STRIDE, TARGET_CHANNELS]),
            tf.fill(tf.shape(images)[:1], ""),
        )


def drawn_windows(
    windows: Windows, scenes: Sequence[Scene], rng: random.Random
) -> tuple[Pixels, NDArray[np.float32]]:
    """One batch's pixels and targets."""
    drawn = [
        windows.draw(scene, rng.choice(scenes), at % 2 == 1, rng)
        for scene in scenes
        for at in range(BATCH_SIZE // SCENES_PER_BATCH)
    ]
    pixels, targets = zip(*drawn, strict=True)
    return np.stack(pixels), np.stack(targets)


class LocatorModel(Model):
    def __init__(self, weights: Sequence[NDArray[np.float32]] = ()) -> None:
        self._weights = weights

    def network(self) -> keras.Model:
        network = build_locator()
        if self._weights:
            network.set_weights(self._weights)
        return network

    def batch_spec(self, network: keras.Model) -> WindowBatch:
        cells = [None, SIDE // STRIDE, SIDE // STRIDE, TARGET_CHANNELS]
        images = tf.TensorSpec([None, SIDE, SIDE, 3], tf.uint8)
        return WindowBatch(images, tf.TensorSpec(cells), tf.TensorSpec([None], tf.string))

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        score = tf.nn.sigmoid_cross_entropy_with_logits(targets[..., SCORE], outputs[..., SCORE])
        agreement = tf.reduce_sum(outputs[..., DIRECTION] * targets[..., DIRECTION], -1)
        box = _BOX_LOSS * _box_errors(outputs, targets) + _DIRECTION_LOSS * tf.nn.softplus(
            -agreement
        )
        each = score * targets[..., SCORE_WEIGHT] + box * targets[..., BOX_WEIGHT]
        return tf.reduce_sum(each, [1, 2])

    def sample_results(
        self, batch: WindowBatch, outputs: tf.Tensor, losses: tf.Tensor
    ) -> list[SampleResult]:
        """Each window's loss, whether just its texts were found, and their boxes' error if any."""
        results: list[SampleResult] = []
        errors = _box_errors(outputs, batch.targets).numpy()
        for cells, wanted, error, loss in zip(
            outputs.numpy(), batch.targets.numpy(), errors, losses.numpy(), strict=True
        ):
            found, counted = cells[..., SCORE] > 0, wanted[..., SCORE_WEIGHT] > 0
            texts = counted & (wanted[..., SCORE] > 0)
            right = found[texts].any() == texts.any() and not found[counted & ~texts].any()
            results.append(
                (float(loss), bool(right), float(error[texts].mean()) if texts.any() else None)
            )
        return results

    def validation(self, results: Sequence[SampleResult]) -> Validation:
        losses, right, errors = zip(*results, strict=True)
        error = median([each for each in errors if each is not None] or [1.0])
        return Validation(fmean(losses), fmean(right), error, len(results), {"box_error": error})


def _box_errors(outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """For each cell, about how far the corners move, summed over the causes, in the text's size."""
    off = tf.abs(outputs - targets[..., : outputs.shape[-1]])
    log_width, log_height = tf.unstack(targets[..., LOG_SIDES], axis=-1)
    size, long = tf.exp((log_width + log_height) / 2), tf.exp((log_width - log_height) / 2)
    wider, higher = tf.unstack(off[..., LOG_SIDES], axis=-1)
    moved, turned, sheared = (tf.reduce_sum(off[..., part], -1) for part in (CENTRE, AXIS, SHEAR))
    return 1.5 * moved / size + long * (wider / 2 + turned / 4) + (higher + sheared / 2) / long
