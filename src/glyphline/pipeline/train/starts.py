"""What a training starts from: scratch, the built-in base, an earlier model or PP-OCR.

Each `Start` gives its alphabet, its recipe and its network. After `choose_start`, nothing asks
which one it is.
"""

import logging
import math
import statistics
import string
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import are_numbers
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.scores import Candidate, Pair, score
from glyphline.core.starts import FEW_IMAGES, StartKind, start_kind, start_name
from glyphline.ctc.alphabet import BLANK, Alphabet
from glyphline.images.decoding import to_image
from glyphline.images.preprocessing import DETAILED_HEIGHT, MIN_TEXT_ROWS, text_rows
from glyphline.images.samples import Record
from glyphline.model.base import Base
from glyphline.model.exporting import reader_as_onnx
from glyphline.model.network import FusedBatchNorm, build_base_network, build_network
from glyphline.model.shapes import BASE_FRAME_WIDTH, BASE_HEIGHT
from glyphline.model.trained import NETWORK_FILE, TrainedModel
from glyphline.model_info import LocatorInfo, Pretrained
from glyphline.pipeline.train.fit import Batches
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.input_pipeline import validation_batches
from glyphline.pipeline.train.plan import DEFAULT_FRAME_WIDTH, ReaderPlan, Recipe
from glyphline.pipeline.train.record_set import SAMPLED, DatasetStats, RecordSet
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.training_data import TrainingData
from glyphline.pipeline.train.zero_shot import ZeroShot, read_with_base
from glyphline.records.manifest import Manifest
from glyphline.report.held_out import HeldOutReading

log = logging.getLogger(__name__)

_Weights = list[NDArray[np.float32]]

_MANY_IMAGES = 50_000
_UNFAMILIAR_LOSS = 3.0  # for each character: that of a blind guess among 20 symbols
_FAMILIAR_LOSS = 1.0  # up to which the images are like rendered lines
_UNFAMILIAR_FRAMES = 6  # for each character
_BASE_IMAGES = 1450  # to train on, for each unit of the square root of the labels' count
_COMPOSED_IMAGES = 48_000  # however many there are, as they repeat the same glyphs
_BASE_COST = 2.2  # of one of its own pixels, against the small network's
_FROZEN = 2  # convolutions. They see little but edges, and take a third of a step's time.
_GREY_MIX = np.array([0.299, 0.587, 0.114], np.float32)  # Pillow's, of red, green and blue

_SERIES = string.digits, string.ascii_uppercase, string.ascii_lowercase
_FEW_LABELS = 500
_LARGE_SHARE, _FAIR_SHARE = 0.6, 0.3  # of a series
_RARE = 2  # where one symbol came so seldom, another may well not have come at all


class Feed(NamedTuple):
    without: Callable[[Set[str]], Batches]  # to train on, less the labels with these keys
    validation: tf.data.Dataset


class Images(NamedTuple):
    """Those on which models are compared."""

    records: Iterable[Record]
    name: str


class Start(ABC):
    kind: StartKind
    name: str  # in messages
    manifest: Manifest  # with the model's alphabet, which may hold more than the labels do

    known: str = ""  # the symbols that it already reads
    sha256: str | None = None  # of its weights
    run_id: str | None = None  # that trained it
    third_party: Pretrained | None = None  # someone else's model that it comes from
    both_ways_up: bool | None = None  # True if it already reads so
    base_cell_height: int | None = None  # if its network is the base's: see `build_base_network`
    is_ppocr: bool = False  # whose attention would see any padding, and which may be left untuned
    locator: tuple[Path, LocatorInfo] | None = None  # its own, with the Keras file
    optimiser: Callable[[float], keras.Optimizer] | None = None  # from a weight decay; else Muon
    distributes: bool = True  # over several machines
    texts: Sequence[str] = ()  # some labels that it was trained on
    trained_on: str | None = ""  # as in `TrainedModel`
    last_fit: bool = False  # whether that included its validation split
    held_out: Sequence[HeldOutReading] = ()  # its own, from before it was refitted

    def zero_shot(self, records: RecordSet, both_ways_up: bool | None) -> ZeroShot:
        """`both_ways_up` is decided here if it is None."""
        return read_with_base(records, both_ways_up)

    @abstractmethod
    def recipe(self, stats: DatasetStats, zero_shot: ZeroShot, images: int) -> Recipe:
        """For training on so many `images`."""

    def prepare(self, data: TrainingData, plan: ReaderPlan, hardware: Hardware) -> Feed:
        """Gives the network's batches. It comes before `network`."""
        padded = not self.is_ppocr
        widths = data.widths if padded else {record.pixels.shape[1] for record in data.val}
        validation = validation_batches(data.val.shards, self.manifest, widths, padded)
        return Feed(partial(data.batches, self.manifest, plan, hardware), validation)

    @abstractmethod
    def network(self, plan: ReaderPlan) -> keras.Model:
        """A new one each time, with an output for each class of the alphabet."""

    def to_onnx(self, network: keras.Model) -> onnx.ModelProto:
        return reader_as_onnx(network)

    def save(self, network: keras.Model, folder: Path) -> Path:
        network.save(path := folder / NETWORK_FILE)
        return path

    def inherit(self, folder: Path, trained: TrainedModel) -> None:
        """Takes over what is known of an earlier model."""
        self.known, self.sha256 = trained.info.alphabet, trained.network_sha256
        self.run_id, self.third_party = trained.info.run_id, trained.info.pretrained
        self.both_ways_up = trained.info.both_ways_up or None
        self.base_cell_height = trained.base_cell_height
        if (file := trained.checked_locator(folder)) and trained.info.locator:
            self.locator, self.sha256 = (file, trained.info.locator), trained.weights_sha256
        self.texts, self.trained_on = trained.texts, trained.trained_on
        self.last_fit, self.held_out = trained.info.last_fit, list(trained.held_out.values())

    def compared(
        self, before: Sequence[Pair], after: Sequence[Pair], images: Images
    ) -> list[Candidate]:
        """From the readings `before` and `after` training. The model that is `kept` is saved."""
        name = "The earlier model" if self.kind == "earlier" else "The built-in base"
        return [
            Candidate(name=f"{name}, before training", score=score(before), images=images.name),
            Candidate(name="Fine-tuned", score=score(after), images=images.name, kept=True),
        ]


def choose_start(
    settings: TrainSettings, manifest: Manifest, stats: DatasetStats, train: RecordSet
) -> tuple[Start, dict[str, str]]:
    """With the reason, under `start_from`, unless the user has chosen."""
    path, kind, reasons = settings.start_from, start_kind(settings.start_from), {}
    if not kind:
        kind, reasons["start_from"] = _default_start(settings, train.count, stats.symbols)
    from glyphline.pipeline.train.ppocr import PpOcr, TunedPpOcr  # they build on this module

    if path and kind == "recogniser":
        return PpOcr.named(path, manifest, stats), reasons
    if path and kind == "earlier":
        trained = load_earlier(path.expanduser(), manifest.height, settings.frame_width)
        earlier = TunedPpOcr if trained.is_recogniser else Earlier
        return earlier(path, trained, manifest, stats), reasons
    if kind == "builtin":
        cell_height = _base_cell_height(train, manifest.height)
        return BuiltIn(with_missing_symbols(manifest, stats), cell_height), reasons
    return Scratch(manifest), reasons


def _default_start(
    settings: TrainSettings, images: int, symbols: Counter[str]
) -> tuple[StartKind, str]:
    if setting := settings.only_from_scratch:
        return "scratch", f"the built-in base cannot honour train.{setting}"
    if images >= _MANY_IMAGES:
        return "scratch", f"{images:,} images are enough to train a smaller, faster network"
    known = sum(symbols[symbol] for symbol in Base.load().alphabet) / symbols.total()
    if images >= FEW_IMAGES and known < 0.5:
        return "scratch", f"the built-in base knows only {known:.0%} of the labels' characters"
    return "builtin", f"{images:,} images, and the base knows {known:.0%} of their characters"


class Scratch(Start):
    kind, name = "scratch", "random weights"

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    def zero_shot(self, records: RecordSet, both_ways_up: bool | None) -> ZeroShot:
        """The base is asked only where some images are likely to be upside down."""
        likely = self.manifest.preprocessing.turns_tall if both_ways_up is None else both_ways_up
        return read_with_base(records, both_ways_up) if likely else ZeroShot()

    def recipe(self, stats: DatasetStats, zero_shot: ZeroShot, images: int) -> Recipe:
        return Recipe()

    def network(self, plan: ReaderPlan) -> keras.Model:
        assert plan.size
        manifest, classes = self.manifest, Alphabet(self.manifest.alphabet).class_count
        return build_network(
            manifest.height, manifest.channels, classes, plan.frame_width, plan.size
        )


class BuiltIn(Start):
    """The built-in base, for any alphabet, colour and height."""

    kind, name = "builtin", "the built-in base"
    base_cell_height: int

    def __init__(self, manifest: Manifest, cell_height: int) -> None:
        self.manifest, self.base_cell_height, self._base = manifest, cell_height, Base.load()
        self.known, self.sha256 = self._base.alphabet, self._base.sha256

    def recipe(self, stats: DatasetStats, zero_shot: ZeroShot, images: int) -> Recipe:
        cell, composed = self.base_cell_height, self.manifest.composed
        recipe = Recipe(
            pretrained=True,
            images=_BASE_IMAGES * math.sqrt(images),
            min_steps=400,
            pixel_cost=_BASE_COST * (BASE_FRAME_WIDTH / cell) ** 2,
            has_size=False,
            widest_frame=cell,
            narrowed_frame=zero_shot.narrowed(cell, 0.9),
            # On few images, it would forget.
            learning_rate=0.0015 * min(2, math.sqrt(max(1, images / 100))),
            freezes=self.manifest.channels == 1,
            folds_case=bool(zero_shot.other_case),
            composed_augment=1.6,
            camera=not composed,
            # With many labels too, or it memorises their words and their fonts.
            max_synthetic=min(max(1500, 4 * images), 6000),
            turned_negatives=zero_shot.both_ways_up,
        )
        if images >= FEW_IMAGES and composed:
            recipe = recipe._replace(
                images=_COMPOSED_IMAGES, learning_rate=0.005, min_validations=4, max_synthetic=0
            )
        elif images >= FEW_IMAGES and zero_shot.loss > _FAMILIAR_LOSS:
            recipe = recipe._replace(learning_rate=0.005, max_synthetic=0)
        if zero_shot.loss <= _UNFAMILIAR_LOSS:
            return recipe
        # Narrow characters in high images keep their detail.
        detailed = max(DEFAULT_FRAME_WIDTH, round(stats.pixels_per_character / _UNFAMILIAR_FRAMES))
        return recipe._replace(
            widest_frame=min(cell, detailed),
            narrowed_frame=None,
            learning_rate=0.008,
            rate_reason="the base cannot read such images, and has much to learn",
            freezes=False,
            camera=False,
            # Rendered lines only distract from a style unlike theirs, but do teach another script.
            max_synthetic=recipe.max_synthetic if math.isinf(zero_shot.loss) else 0,
        )

    def network(self, plan: ReaderPlan) -> keras.Model:
        manifest, cell = self.manifest, (self.base_cell_height, plan.frame_width)
        alphabet, classes = Alphabet(manifest.alphabet), Alphabet(self.known).classes
        sources = {}
        for symbol in filter(classes.__contains__, alphabet.symbols):
            both = plan.recipe.folds_case and symbol.swapcase() not in alphabet.classes
            sources[symbol] = [classes[symbol], classes[symbol.swapcase() if both else symbol]]

        network = build_base_network(manifest.height, manifest.channels, alphabet.class_count, cell)
        first, *inner, kernel, bias = self._base.weights
        last = _for_alphabet([kernel, bias], network.get_weights()[-2:], alphabet, sources)
        network.set_weights([_for_channels(first, manifest.channels), *inner, *last])
        if plan.recipe.freezes:
            for layer in [layer for layer in network.layers if layer.weights][: 2 * _FROZEN]:
                layer.trainable = False  # a convolution, or its batch norm
        return network


class Earlier(Start):
    """A model that `train` wrote, whose alphabet and colour may differ from the records'.

    It is trained as the start that it came from would be.
    """

    kind = "earlier"

    def __init__(
        self, folder: Path, trained: TrainedModel, manifest: Manifest, stats: DatasetStats
    ) -> None:
        self.name, folder = start_name(folder), folder.expanduser()
        self._file, self._frame_width = trained.checked_network(folder), trained.info.frame_width
        self.inherit(folder, trained)
        manifest = with_symbols_of(trained, manifest)
        self._ancestor: Start = Scratch(manifest)
        if trained.base_cell_height:
            self._ancestor = BuiltIn(
                with_missing_symbols(manifest, stats), trained.base_cell_height
            )
        self.manifest = self._ancestor.manifest

    def zero_shot(self, records: RecordSet, both_ways_up: bool | None) -> ZeroShot:
        return self._ancestor.zero_shot(records, both_ways_up)

    def recipe(self, stats: DatasetStats, zero_shot: ZeroShot, images: int) -> Recipe:
        recipe = self._ancestor.recipe(stats, zero_shot, images)
        return recipe._replace(has_size=False, frame_width=self._frame_width)

    def network(self, plan: ReaderPlan) -> keras.Model:
        """The earlier layers and weights. Only the outputs for new symbols start at random."""
        earlier = keras.saving.load_model(self._file)
        alphabet, classes = Alphabet(self.manifest.alphabet), Alphabet(self.known).classes
        sources = {symbol: [classes[symbol]] for symbol in alphabet.symbols if symbol in classes}
        first, *_, last = (op for op in earlier.layers if isinstance(op, keras.layers.Conv2D))

        def renewed(layer: keras.Layer) -> keras.Layer:
            config = layer.get_config()
            if isinstance(layer, keras.layers.BatchNormalization):
                return FusedBatchNorm.from_config(config)
            if layer is last:
                config["filters"] = alphabet.class_count
            elif _depends_on_parity(layer):
                config["kernel_size"] = layer.kernel_size[0], layer.kernel_size[1] + 1
            return type(layer).from_config(config)

        shape = self.manifest.height, None, self.manifest.channels
        images = keras.Input(shape, dtype="uint8", name="image")
        network = keras.models.clone_model(earlier, images, clone_function=renewed)
        for old, new in zip(earlier.layers, network.layers, strict=True):
            weights = old.get_weights()
            if _depends_on_parity(old):
                weights[0] = np.pad(weights[0], [(0, 0), (1, 0), (0, 0), (0, 0)])
            if old is first:
                weights[0] = _for_channels(weights[0], self.manifest.channels)
            if old is last:
                weights = _for_alphabet(weights, new.get_weights(), alphabet, sources)
            new.set_weights(weights)
        return network


def _has_fixed_alphabet(manifest: Manifest) -> bool:
    return bool(manifest.params.get("convert", {}).get("alphabet"))


def with_symbols_of(earlier: TrainedModel, manifest: Manifest) -> Manifest:
    if _has_fixed_alphabet(manifest):
        return manifest
    kept = "".join(symbol for symbol in earlier.info.alphabet if symbol not in manifest.alphabet)
    return manifest.model_copy(update={"alphabet": manifest.alphabet + kept})


def with_missing_symbols(manifest: Manifest, stats: DatasetStats) -> Manifest:
    """Adds digits and letters that few labels only happen to lack, and a minus to numbers."""
    if _has_fixed_alphabet(manifest):
        return manifest
    missing = missing_symbols(stats.symbols, labels := manifest.counts["train"])
    # Only synthetic replay can teach it. Without it, a negative number reads as a positive one.
    if labels < FEW_IMAGES and are_numbers(stats.first_labels) and not manifest.composed:
        missing += "-"
    if added := "".join(symbol for symbol in missing if symbol not in manifest.alphabet):
        log.info(
            "Adding %s to the alphabet: no label has them, but new images may. To rule them out, "
            "set convert.alphabet.",
            added,
        )
    return manifest.model_copy(update={"alphabet": manifest.alphabet + added})


def missing_symbols(seen: Counter[str], labels: int) -> str:
    """Not for a set such as A to F, which every label draws on and none goes beyond."""
    missing = ""
    for series in _SERIES:
        counts = [seen[symbol] for symbol in series if seen[symbol]]
        share = len(counts) / len(series)
        too_few_labels = share >= _LARGE_SHARE and labels <= _FEW_LABELS
        if too_few_labels or (share >= _FAIR_SHARE and min(counts) <= _RARE):
            missing += "".join(symbol for symbol in series if not seen[symbol])
    return missing


def _base_cell_height(records: RecordSet, height: int) -> int:
    """The rows that become 4 of the base's. Text in wide margins is reduced less."""
    rows = statistics.median(text_rows(to_image(r.pixels)) for r in islice(records, SAMPLED))
    wanted = max(BASE_HEIGHT, min(height, DETAILED_HEIGHT)) if rows < MIN_TEXT_ROWS else BASE_HEIGHT
    return max(1, round(BASE_FRAME_WIDTH * height / wanted))


def load_earlier(folder: Path, height: int, frame_width: int | None) -> TrainedModel:
    if not (folder / TrainedModel.FILE).is_file():
        raise GlyphlineError(
            f"train.start_from={folder} is not a folder that `glyphline train` wrote. Name one, "
            "such as a copy of models/keras, or a PP-OCR recogniser, `builtin` or `scratch`."
        )
    trained = TrainedModel.load(folder)
    if trained.frozen_sha256:
        raise GlyphlineError(
            f"{folder} is a head on a frozen PP-OCR, which cannot be tuned again. Name the "
            "recogniser itself in train.start_from, with the old labels and the new."
        )
    info = trained.info
    if info.height != height:
        raise GlyphlineError(
            f"{folder} reads images {info.height} high, and the records are {height}. Convert "
            f"them with convert.height={info.height}."
        )
    if frame_width not in (None, info.frame_width):
        raise GlyphlineError(
            f"{folder} has a frame width of {info.frame_width}. Unset train.frame_width."
        )
    return trained


def _depends_on_parity(layer: keras.Layer) -> bool:
    """Some stored networks have odd, strided kernels, which shift by whether the width is even.

    Padding would then change their output. One more column, of zeros, ends that.
    """
    strided = isinstance(layer, keras.layers.Conv2D) and layer.strides[1] > 1
    return strided and bool(layer.kernel_size[1] % 2)


def _for_channels(kernel: NDArray[np.float32], channels: int) -> NDArray[np.float32]:
    if kernel.shape[2] == channels:
        return kernel
    return kernel.sum(2, keepdims=True) if channels == 1 else kernel * _GREY_MIX[:, None]


def _for_alphabet(
    old: _Weights, new: _Weights, alphabet: Alphabet, sources: Mapping[str, Sequence[int]]
) -> _Weights:
    """The kernel and bias `new`, with the mean of each symbol's `sources` among those of `old`."""
    for source, target in zip(old, new, strict=True):
        # A new symbol starts as the average one: as unlikely, where there is no character.
        target += np.delete(source, BLANK, -1).mean(-1, keepdims=True)
        target[..., BLANK] = source[..., BLANK]
        for symbol, classes in sources.items():
            target[..., alphabet.classes[symbol]] = source[..., classes].mean(-1)
    return new
