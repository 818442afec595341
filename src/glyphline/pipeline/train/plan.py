"""The choices that `train` makes from the data. None depends on the clock or the cores."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from glyphline.core.errors import GlyphlineError
from glyphline.core.starts import FEW_IMAGES
from glyphline.model.shapes import RECOGNISER_FRAME_WIDTH, Size
from glyphline.pipeline.train.dataset_stats import DatasetStats
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.records.manifest import Manifest

T = TypeVar("T")

USUAL_RATE = 0.012
_USUAL_FRAME_WIDTH = 4
_FRAMES_PER_CHARACTER = 2  # one for the character, and one for a blank
_COST: dict[Size, float] = {"small": 1.0, "medium": 1.7, "large": 4.5}  # of a pixel, in training
_MAX_WORK = 8e8  # pixels through the small network: some four minutes on two cores
_IMAGES_PER_ROOT = 2000  # to train on, for each unit of the square root of the sample count
_MIN_STEPS = 1000
_MIN_PATIENCE = 300
_SHORT_RUN = 2500  # steps
_USUAL_BATCH, _GPU_BATCH = 32, 128  # for each replica
_MIN_BATCHES_A_PASS = 50  # below which a batch larger than the usual only repeats the data faster
_MAX_RATE_GAIN = 1.5
_FEW_TO_VALIDATE = 30
_HELD_OUT = 0.7  # of the steps, before a last fit

# From the base.
_BASE_RATES = 0.0015, 0.005  # for few images, on which it would forget, and for more
_BASE_STEPS, _MIN_BASE_STEPS = 0.3, 400  # a share of those from scratch: each takes twice as long
_BASE_COMPOSED_AUGMENT = 1.6
_MAX_RENDERED = 1500
_UNFAMILIAR_LOSS = 3.0  # that of a blind guess among 20 symbols
_UNFAMILIAR_RATE = 0.008
_UNFAMILIAR_FRAMES = 6  # for each character

# For a recogniser's head.
_HEAD_RATE, _HEAD_RENDERED = 0.004, 400


class DeviceInfo(NamedTuple):
    replicas: int = 1
    gpu: bool = False
    fast_in_half: bool = False


class Network(NamedTuple):
    """What the start has already settled."""

    base_cell_height: int | None = None  # if it is the base's, as in `build_base_network`
    frame_width: int | None = None  # if it is an earlier model's
    base_loss: float = 0.0  # for each character of the images, before any training
    head: bool = False  # if it is a recogniser's


@dataclass(frozen=True)
class Plan:
    frame_width: int
    size: Size | None  # None when the start gives the network
    steps: int
    learning_rate: float
    augment: float
    patience: int
    validations: int
    batch_size: int  # over all replicas
    mixed_precision: bool
    reasons: dict[str, str]  # for each value that was chosen and not given
    last_fit: bool = False  # whether the last steps also learn from the validation split
    base_cell_height: int | None = None
    rendered: int = 0  # lines to train on beside the records
    freezes: bool = False  # the base's first layers
    head: bool = False  # whether the network is a recogniser's
    camera: bool = False  # whether augmentation also changes margins, tilt and focus

    def last_held_out(self, planned_steps: int) -> int:
        """The last step that has not seen the validation split."""
        return math.ceil(planned_steps * _HELD_OUT) if self.last_fit else planned_steps


def make_plan(
    settings: TrainSettings,
    manifest: Manifest,
    stats: DatasetStats,
    network: Network,
    devices: DeviceInfo,
    earlier_reasons: dict[str, str] | None = None,
    model_labelled: int | None = None,
) -> Plan:
    """`model_labelled` images, if a teacher came before, count like the others."""
    reasons = dict(earlier_reasons or {})

    def settle(name: str, given: T | None, choice: tuple[T, str]) -> T:
        if given is not None:
            return given
        reasons[name] = choice[1]
        return choice[0]

    samples, symbols = manifest.counts["train"] + (model_labelled or 0), len(manifest.alphabet)
    cell_height, frame_width, size = network.base_cell_height, network.frame_width, None
    from_base = bool(cell_height)
    pretrained = from_base or network.head
    unfamiliar = from_base and network.base_loss > _UNFAMILIAR_LOSS
    if not frame_width:
        widest = RECOGNISER_FRAME_WIDTH if network.head else cell_height or _USUAL_FRAME_WIDTH
        if unfamiliar:  # narrow characters in high images then keep their detail
            detailed = round(stats.pixels_per_character / _UNFAMILIAR_FRAMES)
            widest = min(widest, max(_USUAL_FRAME_WIDTH, detailed))
        frame_width = settle("frame_width", settings.frame_width, _frame_width(stats, widest))
    if not (cell_height or network.frame_width or network.head):
        size = settle("size", settings.size, _size(samples, symbols))
    stats.check_labels_fit(frame_width, can_change=not network.frame_width)

    batch_size = settle("batch_size", settings.batch_size, _batch_size(samples, devices))
    _check_shares(batch_size, samples, devices.replicas)
    gain = 1 if settings.batch_size else batch_size / _USUAL_BATCH  # from the hardware
    mixed = settings.mixed_precision and not network.head
    if devices.gpu and not network.head:
        cores = f"the GPU has {'' if devices.fast_in_half else 'no '}tensor cores"
        mixed = settle("mixed_precision", settings.mixed_precision, (devices.fast_in_half, cores))

    work = manifest.height * stats.mean_width * _COST[size or "small"] / gain
    steps = settle("steps", settings.steps, _steps(samples, work, batch_size, pretrained))
    seen, val_count = steps * batch_size, manifest.counts["val"]
    last_fit = settle("last_fit", settings.last_fit, _last_fit(val_count, settings))
    few = samples < FEW_IMAGES
    usual = _BASE_RATES[not few] if from_base else _HEAD_RATE if network.head else USUAL_RATE
    rate = _learning_rate(steps, gain, usual)
    if unfamiliar:
        reason = "the base cannot read such images, and has much to learn"
        rate = _learning_rate(steps, gain, _UNFAMILIAR_RATE)[0], reason
    patience = _patience(steps, bool(settings.steps), last_fit)
    augment = _augment(seen / samples, manifest.composed, from_base)
    # Rendered lines only distract from a style unlike theirs, but they do teach another script.
    most_rendered = min(_HEAD_RENDERED, seen // 20) if network.head else _MAX_RENDERED
    rehearses = pretrained and (few or model_labelled is not None)
    rehearses &= not unfamiliar or math.isinf(network.base_loss)
    return Plan(
        frame_width=frame_width,
        size=size,
        steps=steps,
        learning_rate=settle("learning_rate", settings.learning_rate, rate),
        augment=settle("augment", settings.augment, augment),
        patience=settle("patience", settings.patience, patience),
        validations=settle(
            "validations", settings.validations, _validations(steps, seen, val_count)
        ),
        batch_size=batch_size,
        mixed_precision=bool(mixed),
        reasons=reasons,
        last_fit=last_fit,
        base_cell_height=cell_height,
        rendered=min(most_rendered, seen // 3) if rehearses else 0,
        freezes=from_base and not unfamiliar and manifest.channels == 1,
        head=network.head,
        camera=from_base and not unfamiliar and not manifest.composed,
    )


def _frame_width(stats: DatasetStats, widest: int) -> tuple[int, str]:
    pitch, width = stats.pixels_per_character, widest
    while width > 1 and (pitch / width < _FRAMES_PER_CHARACTER or not stats.labels_fit(width)):
        width //= 2
    return width, f"{pitch / width:.1f} frames for each character"


def _size(samples: int, symbols: int) -> tuple[Size, str]:
    # A larger network needs more to learn from, unless there are too many shapes for a small one.
    size: Size = "large" if symbols > 1000 else "small"
    if size == "small" and (symbols > 200 or samples >= 50_000):
        size = "medium"
    return size, f"{samples:,} images and {symbols:,} symbols"


def _batch_size(samples: int, devices: DeviceInfo) -> tuple[int, str]:
    replicas = devices.replicas
    most = max(_USUAL_BATCH, samples // _MIN_BATCHES_A_PASS)
    each = max(2, min(_GPU_BATCH if devices.gpu else _USUAL_BATCH, most // replicas))
    names = f"{replicas} {'GPU' if devices.gpu else 'CPU'}{'s' * (replicas > 1)}"
    return each * replicas, f"for {samples:,} images on {names}"


def _check_shares(batch_size: int, samples: int, replicas: int) -> None:
    if samples < replicas:
        raise GlyphlineError(f"{samples} training images are too few for {replicas} devices.")
    if batch_size != (fitting := max(2, batch_size // replicas) * replicas):
        raise GlyphlineError(
            f"train.batch_size={batch_size} must give each of {replicas} devices the same number "
            f"of images, and 2 at least. Unset it, or try {fitting}."
        )


def _steps(
    samples: int, work_per_image: float, batch_size: int, pretrained: bool
) -> tuple[int, str]:
    images = min(_IMAGES_PER_ROOT * math.sqrt(samples), _MAX_WORK / work_per_image)
    steps = max(_MIN_STEPS, int(round(images / batch_size, -2)))
    if pretrained:
        steps = max(_MIN_BASE_STEPS, round(steps * _BASE_STEPS))
    return steps, f"up to {steps * batch_size / samples:,.1f} passes over the data"


def _learning_rate(steps: int, batch_gain: float, usual: float) -> tuple[float, str]:
    """At the rate that suits a short run, a long one spends most of its steps jittering."""
    rate = usual * min(1, math.sqrt(_SHORT_RUN / steps))
    rate *= min(_MAX_RATE_GAIN, math.sqrt(batch_gain))  # a larger batch jitters less
    return float(f"{rate:.2g}"), f"for {steps:,} steps{' of larger batches' * (batch_gain > 1)}"


def _augment(passes: float, composed: bool, from_base: bool) -> tuple[float, str]:
    """Distortion keeps a network from memorising, and only slows one that has no chance to."""
    if composed:
        return _BASE_COMPOSED_AUGMENT if from_base else 1.0, "the captchas share their glyphs"
    strength = 0.0 if passes < 4 else 0.5 if passes < 12 else 1.0
    return strength, f"each image is seen up to {passes:,.1f} times"


def _last_fit(val_count: int, settings: TrainSettings) -> tuple[bool, str]:
    if settings.patience:
        return False, "train.patience is set, which needs the validation split to the end"
    if val_count < _FEW_TO_VALIDATE:
        return True, f"{val_count} validation images are too few to choose weights by"
    return False, f"{val_count:,} validation images are enough to choose weights by"


def _patience(steps: int, steps_given: bool, last_fit: bool) -> tuple[int, str]:
    if last_fit:
        return 0, "there is no early stop before a last fit"
    if steps_given:
        return 0, "train.steps is set, so there is no early stop"
    return max(_MIN_PATIENCE, steps // 5), "steps without a gain before stopping early"


def _validations(steps: int, seen: int, val_count: int) -> tuple[int, str]:
    affordable = min(steps // 100, seen // (8 * val_count), 40)
    return max(10, affordable), f"of {val_count:,} images each"
