"""Fine-tuning PP-OCR: its ONNX graph trains in TensorFlow, and takes the new weights back."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from glyphline.core.errors import GlyphlineError
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.scores import Candidate, Pair, score
from glyphline.core.starts import RECOGNISER_HEIGHT, StartKind, start_name
from glyphline.core.threads import on_all_cores
from glyphline.ctc.alphabet import Alphabet
from glyphline.images.decoding import Pixels
from glyphline.model.imported import imported_network, unknown_operations
from glyphline.model.recogniser import Recogniser, Weights, layer_weights
from glyphline.model.recogniser_files import RecogniserFiles, find_recogniser
from glyphline.model.shapes import RECOGNISER_FRAME_WIDTH
from glyphline.model.trained import RECOGNISER_FILE, TrainedModel
from glyphline.model_info import Pretrained
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.plan import ReaderPlan, Recipe
from glyphline.pipeline.train.record_set import DatasetStats, RecordSet
from glyphline.pipeline.train.starts import (
    Feed,
    Images,
    Start,
    with_missing_symbols,
    with_symbols_of,
)
from glyphline.pipeline.train.training_data import TrainingData
from glyphline.pipeline.train.zero_shot import PretrainedReader, ZeroShot, read_with
from glyphline.reading.onnx_model import runner_of
from glyphline.records.manifest import Manifest

log = logging.getLogger(__name__)

_PSEUDO_COUNT, _COMMON = 0.25, 6  # times that a symbol occurs in the labels
_DECAY = 10  # times the usual weight decay, which pulls towards the pretrained weights
_RATE = 0.003  # of a weight's size
_ERRORS_AT_FULL_RATE, _MIN_RATE_SHARE = 0.45, 0.3
_FIRST_RATE, _LAST_RATE = 0.5, 3.0  # times that, for the first layer and the output layer
_MISTAKES_FOR_ALL_LAYERS, _LAST_LAYERS = 35, 0.45
_IMAGES = 150  # to train on, for each unit of the square root of the labels' count
_COST = 13  # of a pixel, against the small network's
_MIN_SCALE = 0.02  # of a bias or a gain
_TOLERANCE = 0.01  # in any class's log-probability; float32 rounding stays far below


class PpOcr(Start):
    kind: StartKind = "recogniser"
    distributes, is_ppocr = False, True
    _graph: onnx.ModelProto  # after `prepare`

    def __init__(
        self, files: RecogniserFiles, name: str, manifest: Manifest, stats: DatasetStats
    ) -> None:
        self._untouched = Recogniser(files)
        if manifest.height != RECOGNISER_HEIGHT:
            raise GlyphlineError(
                f"PP-OCR reads images {RECOGNISER_HEIGHT} high, and the records are "
                f"{manifest.height}. Convert them with the same train.start_from, and with "
                "convert.height unset."
            )
        self.name, self.manifest = name, with_missing_symbols(manifest, stats)
        self._alphabet, self._symbols = Alphabet(self.manifest.alphabet), stats.symbols
        self.known, self.sha256 = self._untouched.known(self._alphabet), files.sha256
        self._lacking = set(stats.symbols) - set(self.known)  # in its dictionary
        self.third_party = Pretrained(
            origin=files.origin, sha256=self.sha256, licence=files.licence
        )
        self.optimiser = _adamw

    @classmethod
    def named(cls, start_from: Path, manifest: Manifest, stats: DatasetStats) -> "PpOcr":
        # Only the folder says which labels it has seen, and whose weights it holds.
        file = start_from.expanduser()
        if file.name == RECOGNISER_FILE and file.with_name(TrainedModel.FILE).exists():
            raise GlyphlineError(
                f"{start_from} is part of a trained model. Name its folder in train.start_from."
            )
        return cls(find_recogniser(start_from), start_name(start_from), manifest, stats)

    def zero_shot(self, records: RecordSet, both_ways_up: bool | None) -> ZeroShot:
        log_probs = runner_of(
            self._masked(self._recogniser, RECOGNISER_FRAME_WIDTH).SerializeToString()
        )
        reader = PretrainedReader(self._alphabet, self.known, lambda pixels, _: log_probs(pixels))
        return read_with(reader, records, both_ways_up)._replace(other_case=0.0)

    def recipe(self, stats: DatasetStats, zero_shot: ZeroShot, images: int) -> Recipe:
        """It has only its mistakes to learn from, and where they are few, much to lose."""
        errors = zero_shot.error_rate
        reason = f"it misreads or doubts {errors:.0%} of the images before training"
        if self._lacking:
            errors, reason = 1.0, f"its dictionary lacks {min(self._lacking)!r}"
        every_layer = errors * images >= _MISTAKES_FOR_ALL_LAYERS
        share = np.clip(math.sqrt(errors / _ERRORS_AT_FULL_RATE), _MIN_RATE_SHARE, 1)
        return Recipe(
            pretrained=True,
            images=_IMAGES * math.sqrt(images) * share,
            min_steps=130 if every_layer else 100,
            pixel_cost=_COST,
            batch_size=8,
            min_validations=3,
            has_size=False,
            widest_frame=RECOGNISER_FRAME_WIDTH,
            narrowed_frame=zero_shot.narrowed(RECOGNISER_FRAME_WIDTH, 0.98 * every_layer),
            learning_rate=_RATE * (share if every_layer else max(share**2, _MIN_RATE_SHARE)),
            rate_reason=f"{reason}, so {'all' if every_layer else 'only the last'} layers train",
            trained_share=1 if every_layer else _LAST_LAYERS,
            mixed_precision=False,
            skips_long_labels=True,  # or one label could double every image's frames
            camera=True,
            # All its layers memorise an image within a few passes.
            augments=(round(float(share), 1),) * 2 if every_layer else (0.5, 0.7),
            # Rendered lines teach it little, but without some it would unlearn a number's sign.
            max_synthetic=200 if "-" in self._alphabet.classes and not self._symbols["-"] else 0,
            real_per_synthetic=6,
        )

    def prepare(self, data: TrainingData, plan: ReaderPlan, hardware: Hardware) -> Feed:
        self._frame_width = plan.frame_width
        self._graph = self._masked(self._recogniser, plan.frame_width)
        self._check_import(next(iter(data.train)).pixels)
        return super().prepare(data, plan, hardware)

    def network(self, plan: ReaderPlan) -> keras.Model:
        return imported_network(self._graph, scales(self._graph.graph, plan.recipe.trained_share))

    def to_onnx(self, network: keras.Model) -> onnx.ModelProto:
        return self._masked(self._tuned(network), self._frame_width)

    def save(self, network: keras.Model, folder: Path) -> Path:
        self._tuned(network).save(path := folder / RECOGNISER_FILE)
        return path

    def compared(
        self, before: Sequence[Pair], after: Sequence[Pair], images: Images
    ) -> list[Candidate]:
        """Tuning is kept only if, on labels that it has not seen, it beats the masked model."""
        untouched = on_all_cores(lambda r: (r.text, self._untouched.read(r.pixels)), images.records)
        if not (gains := beats(after, before)):
            log.info(
                "Keeping the masked model, which is PP-OCR restricted to your alphabet: "
                "tuning does not beat it."
            )
        return [
            Candidate(name=name, score=score(pairs), images=images.name, kept=kept)
            for name, pairs, kept in (
                ("PP-OCR as it comes", list(untouched), False),
                ("PP-OCR masked to the alphabet", before, not gains),
                ("PP-OCR tuned", after, gains),
            )
        ]

    @cached_property
    def _recogniser(self) -> Recogniser:
        return self._untouched.extended(self._alphabet, self._log_prior())

    def _log_prior(self) -> NDArray[np.float32]:
        return log_prior(self._alphabet, self._symbols)

    def _masked(self, recogniser: Recogniser, frame_width: int) -> onnx.ModelProto:
        return recogniser.masked(self._alphabet, self.manifest.channels, frame_width)

    def _tuned(self, network: keras.Model) -> Recogniser:
        return self._recogniser.tuned(self._alphabet, network.layers[-1].trained())

    def _check_import(self, pixels: Pixels) -> None:
        refusal = f"{self.name} cannot be fine-tuned"
        advice = "Name a recogniser of PP-OCRv4 or v6, as PaddleOCR publishes it."
        if unknown := unknown_operations(self._graph.graph):
            raise GlyphlineError(
                f"{refusal}: glyphline cannot train its {', '.join(unknown)} operation(s). {advice}"
            )
        network = imported_network(self._graph, scales(self._graph.graph, 0))
        try:
            with tf.device("/CPU:0"):  # as a GPU's reduced precision differs
                ours = network(np.stack([pixels] * 2))[0].numpy()
            gap = np.abs(ours - runner_of(self._graph.SerializeToString())(pixels)).max()
        except (TypeError, ValueError, tf.errors.OpError):  # a variant of a known operation
            gap = np.inf
        if not gap <= _TOLERANCE:
            raise GlyphlineError(
                f"{refusal}: it reads differently in TensorFlow than in ONNX Runtime. {advice}"
            )


class TunedPpOcr(PpOcr):
    """A recogniser that `train` has tuned before."""

    kind = "earlier"

    def __init__(
        self, folder: Path, trained: TrainedModel, manifest: Manifest, stats: DatasetStats
    ) -> None:
        files = RecogniserFiles("", trained.checked_network(folder.expanduser()), [])
        super().__init__(files, start_name(folder), with_symbols_of(trained, manifest), stats)
        self._earlier = trained.info
        self.inherit(folder.expanduser(), trained)

    def recipe(self, stats: DatasetStats, zero_shot: ZeroShot, images: int) -> Recipe:
        recipe = super().recipe(stats, zero_shot, images)
        return recipe._replace(frame_width=self._earlier.frame_width)

    def compared(
        self, before: Sequence[Pair], after: Sequence[Pair], images: Images
    ) -> list[Candidate]:
        return Start.compared(self, before, after, images)

    def _log_prior(self) -> NDArray[np.float32]:
        """Its own symbols have theirs already."""
        is_new = [False, *(s not in self._earlier.alphabet for s in self._alphabet.symbols)]
        return super()._log_prior() * np.array(is_new, np.float32)


def scales(graph: onnx.GraphProto, trained_share: float) -> Weights:
    """For the last layers' weights: how far each moves in a step, at a learning rate of 1.

    That is its own size, for each output of a convolution, as folded batch norms vary it widely.
    """
    weights, found = layer_weights(graph), {}
    first = min(round(len(weights) * (1 - trained_share)), len(weights) - 2)
    for at, (layer, tensor) in islice(enumerate(weights), first, None):
        squares = np.square(values := numpy_helper.to_array(tensor))
        if layer.op_type == "Conv" and values.ndim > 1:
            size = np.sqrt(squares.mean((1, 2, 3), keepdims=True))
        else:
            size = max(np.sqrt(squares.mean()), _MIN_SCALE)
        rate = _LAST_RATE if at >= len(weights) - 2 else _FIRST_RATE ** (1 - at / len(weights))
        found[tensor.name] = np.asarray(size * rate, np.float32)
    return found


def log_prior(alphabet: Alphabet, symbols: Counter[str]) -> NDArray[np.float32]:
    """For each class: below 0 for a symbol that the labels hardly have, such as an O among 0s."""
    counts = np.array([symbols[symbol] for symbol in alphabet.symbols])
    shares = (counts + _PSEUDO_COUNT) / min(_COMMON, counts.mean() / 2)
    return np.asarray(np.r_[0, np.log(shares).clip(max=0)], np.float32)


def _adamw(weight_decay: float) -> keras.Optimizer:
    """Muon's own matrix products would be dear beside a step of so few images."""
    return keras.optimizers.AdamW(
        weight_decay=_DECAY * weight_decay, beta_2=0.99, global_clipnorm=5.0
    )


def beats(ours: Sequence[Pair], theirs: Sequence[Pair]) -> bool:
    """By two images or more. No wider margin is asked, as a fold learns less than the refit."""
    right, to_beat = (sum(label == read for label, read in pairs) for pairs in (ours, theirs))
    return right > to_beat + 1 or not to_beat
