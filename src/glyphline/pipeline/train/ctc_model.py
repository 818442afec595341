"""A reader as `fit` trains it: the CTC loss with a flat start, and scoring its greedy readings.

CTC pulls each frame towards the alignments that the network already favours. An untrained one can
favour the image's edges, whose frames stand out. If labels have a pattern, it then learns to guess
that pattern there, too far from the text ever to see it, and stalls. So training starts flat, with
every alignment counted alike, and comes to trust the network's own by degrees.
"""

import heapq
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.scores import Pair, score
from glyphline.ctc.alphabet import BLANK, Alphabet
from glyphline.ctc.loss import LossOptions, counted_frames, unchecked_losses
from glyphline.model.network import logits_without_padding
from glyphline.model.shapes import frame_count
from glyphline.model_info import key_mark
from glyphline.pipeline.train.input_pipeline import TensorBatch
from glyphline.pipeline.train.trainer import Model, SampleResult, Validation

T = TypeVar("T")
_Targets = tuple[tf.Tensor, tf.SparseTensor]  # the images' widths, and their labels

_EXAMPLES = 128
_SHUFFLES = 5
_ABOVE_CHANCE, _WELL_ABOVE_CHANCE = 0.25, 0.75  # shares of guessing's errors that are avoided
_PLACES = (slice(0, 1), slice(1, 2), slice(-2, -1), slice(-1, None))
_VARIED = 0.3  # a place that guessing gets wrong less often says nothing either way


class CtcModel(Model):
    """Its network gives logits [batch, frames, classes], a frame for each `frame_width` pixels."""

    def __init__(
        self,
        network: Callable[[], keras.Model],
        symbols: str,
        frame_width: int,
        options: LossOptions,
        optimiser: Callable[[float], keras.Optimizer] | None = None,
    ) -> None:
        self._network, self._optimiser = network, optimiser or super().optimiser
        self._alphabet = Alphabet(symbols, options.merge_repeated)
        self._frame_width, self._options = frame_width, options
        # A large alphabet takes longer to get going.
        self.stall_window = max(self.stall_window, self._alphabet.class_count)

    def network(self) -> keras.Model:
        return self._network()

    def optimiser(self, weight_decay: float) -> keras.Optimizer:
        return self._optimiser(weight_decay)

    def batch_spec(self, network: keras.Model) -> TensorBatch:
        _, height, _, channels = network.input.shape
        return TensorBatch.spec(height, channels, network.input.dtype)

    def losses(self, outputs: tf.Tensor, targets: _Targets) -> tf.Tensor:
        widths, labels = targets
        return ctc_losses(labels, outputs, frame_count(widths, self._frame_width), self._options)

    def losses_and_gradient(
        self, outputs: tf.Tensor, targets: _Targets, alignment_scale: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        widths, labels = targets
        frames = frame_count(widths, self._frame_width)
        return losses_and_gradient(labels, outputs, frames, alignment_scale, self._options)

    def infer(self, network: keras.Model, batch: TensorBatch) -> tf.Tensor:
        # A lone image goes twice, as oneDNN's convolutions are far slower on a batch of one.
        count = tf.size(batch.widths)
        places = tf.range(tf.maximum(count, 2)) % count
        images, widths = tf.gather(batch.images, places), tf.gather(batch.widths, places)
        return logits_without_padding(network, images, widths)[:count]

    def sample_results(
        self, batch: TensorBatch, outputs: tf.Tensor, losses: tf.Tensor
    ) -> list[SampleResult]:
        """Each image's key, label, reading and loss."""
        frames = frame_count(batch.widths.numpy(), self._frame_width)
        columns = batch.keys.numpy(), batch.texts.numpy(), outputs.numpy(), frames, losses.numpy()
        return [
            (key.decode(), text.decode(), self._alphabet.decode(logits[:count]), float(loss))
            for key, text, logits, count, loss in zip(*columns, strict=True)
        ]

    def validation(self, results: Sequence[SampleResult]) -> Validation:
        loss = float(np.mean([loss for *_, loss in results], dtype=np.float32))
        shown = examples(results, lambda result: result[0])
        readings = {key: reading for key, _, reading, _ in shown}
        return replace(validation_of(loss, pairs_of(results)), examples=readings)


def pairs_of(results: Iterable[SampleResult]) -> list[Pair]:
    return [(label, reading) for _, label, reading, _ in results]


def examples(samples: Iterable[T], key: Callable[[T], str]) -> list[T]:
    """The validation samples to show: the same ones, in whichever order they are batched."""
    return heapq.nsmallest(_EXAMPLES, samples, lambda sample: key_mark(key(sample)))


def ctc_losses(
    labels: tf.SparseTensor, logits: tf.Tensor, frames: tf.Tensor, options: LossOptions
) -> tf.Tensor:
    """[batch], from `logits` [batch, most frames, classes] and each sample's own `frames`."""
    return unchecked_losses(labels, tf.transpose(logits, [1, 0, 2]), frames, BLANK, options)


def losses_and_gradient(
    labels: tf.SparseTensor,
    logits: tf.Tensor,
    frames: tf.Tensor,
    alignment_scale: tf.Tensor,
    options: LossOptions,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The true losses, and a gradient for `logits` whose alignments come from scaled logits.

    At an `alignment_scale` of 1, that is the gradient of the losses' sum.
    """

    def exact(scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(scores)
            values = ctc_losses(labels, scores, frames, options)
        return values, tape.gradient(values, scores)

    def softened() -> tf.Tensor:
        # CTC's gradient is the softmax less each class's share of the alignments.
        scores = logits * alignment_scale
        shares = tf.nn.softmax(scores) - exact(scores)[1]
        counted = counted_frames(labels, frames, options)
        own_frames = tf.sequence_mask(counted, tf.shape(logits)[1], logits.dtype)
        return (tf.nn.softmax(logits) - shares) * own_frames[..., None]

    values, gradient = exact(logits)
    return values, tf.cond(alignment_scale < 1, softened, lambda: gradient)


def validation_of(loss: float, pairs: Sequence[Pair]) -> Validation:
    result, guesses = score(pairs), _mismatched(pairs)
    return Validation(
        loss=loss,
        accuracy=result.accuracy,
        error_rate=result.cer,
        count=result.count,
        more_metrics={"cer": result.cer},
        above_chance=_skill(result.cer, score(guesses).cer) >= _ABOVE_CHANCE,
        blind_spot=_has_blind_spot(pairs, guesses),
    )


def _skill(errors: float, blind_errors: float) -> float:
    """The share of blind guessing's errors that are avoided: 0 to 1, or a little less."""
    if not errors:
        return 1.0
    return 1 - errors / blind_errors if blind_errors else 0.0


def _has_blind_spot(pairs: Sequence[Pair], guesses: Sequence[Pair]) -> bool:
    """As when CTC has settled with some characters at an edge, out of sight of their ink."""
    skills = []
    for place in _PLACES:
        own, blind = (
            statistics.fmean(label[place] != reading[place] for label, reading in compared)
            for compared in (pairs, guesses)
        )
        if blind >= _VARIED:
            skills.append(_skill(own, blind))
    return bool(skills) and min(skills) < _ABOVE_CHANCE and max(skills) > _WELL_ABOVE_CHANCE


def _mismatched(pairs: Sequence[Pair]) -> Sequence[Pair]:
    """The same readings, each beside other images' labels.

    A network that only guesses the labels' pattern does as well there, and one that reads does not.
    """
    labels, readings = zip(*pairs, strict=True)
    rng, order = random.Random(0), list(range(len(pairs)))
    mismatched = []
    for _ in range(_SHUFFLES):
        rng.shuffle(order)
        # Among labels of one length, as an image's width may give that away.
        order.sort(key=lambda at: len(labels[at]))
        mismatched += [(labels[at], readings[order[place - 1]]) for place, at in enumerate(order)]
    return mismatched
