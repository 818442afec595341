"""The choices that `train` makes from the data. None depends on the clock or the cores."""

import logging
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.model.shapes import Size
from glyphline.pipeline.train.record_set import DatasetStats
from glyphline.pipeline.train.settings import DEFAULT_FLAT_START, TrainSettings
from glyphline.records.manifest import Manifest
from glyphline.records.provenance import has_provenance

T = TypeVar("T")

log = logging.getLogger(__name__)

DEFAULT_RATE = 0.012
DEFAULT_FRAME_WIDTH = 4
_FRAMES_PER_CHARACTER = 2  # one for the character, and one for a blank
_NARROWED_FRAMES = 2.5  # for each character, at least
_OUTLIER_SHARE, _MIN_FOR_OUTLIERS = 0.02, 20  # of the labels
_COST: dict[Size, float] = {"small": 1.0, "medium": 1.7, "large": 4.5}  # of a pixel, in training
_MAX_WORK = 8e8  # pixels through the small network: some four minutes on two cores
_IMAGES_PER_ROOT = 2000  # to train on from scratch, for each unit of the root of the sample count
_MIN_PATIENCE = 300
_SHORT_RUN = 2500  # steps
_DEFAULT_BATCH, _GPU_BATCH_GAIN = 32, 4  # for each replica
_MIN_BATCHES_A_PASS = 50  # below which a batch larger than the usual only repeats the data faster
_MAX_RATE_GAIN = 1.5
_FEW_TO_VALIDATE, _FEW_TO_CALIBRATE = 30, 100  # validation images
# So that cross-validation takes half as long again at most: the share of the usual steps, by an
# image's work. Halving the batch saves less on small images, as some costs are for each step.
_FOLDED_WORK, _FOLDED_STEPS = (4000, 6000), (0.7, 0.9)
_FOLDS_WORK = 1.6  # the limit is divided by this, where folds take whole batches
_FOLDS, _FOLD_BATCH, _MAX_CROSS_VALIDATED = 3, 16, 5000


class DeviceInfo(NamedTuple):
    replicas: int = 1
    gpu: bool = False
    fast_in_half: bool = False  # float16 on a GPU, and bfloat16 on a CPU

    def __str__(self) -> str:
        return f"{self.replicas} {'GPU' if self.gpu else 'CPU'}{'s' * (self.replicas > 1)}"


class Recipe(NamedTuple):
    """What a start asks of the plan. The defaults suit a network from scratch."""

    pretrained: bool = False  # it then takes no flat start
    images: float | None = None  # to train on, with repeats, as far as the work allows
    min_steps: int = 1000
    pixel_cost: float = 1.0  # in training, against the small network's
    batch_size: int = _DEFAULT_BATCH  # on a CPU
    min_validations: int = 10
    has_size: bool = True  # whether `train.size` shapes the network
    frame_width: int | None = None  # if the network has fixed it
    widest_frame: int = DEFAULT_FRAME_WIDTH  # otherwise
    narrowed_frame: int | None = None  # a wider one, that is better if the labels have room
    learning_rate: float = DEFAULT_RATE  # for a short run
    rate_reason: str | None = None
    mixed_precision: bool = True  # whether it can train so
    skips_long_labels: bool = False  # rather than narrow every frame for them
    freezes: bool = False  # its first layers
    trained_share: float = 1.0  # of a recogniser's layers, from the last
    folds_case: bool = False  # whether a letter starts as the mean of its two cases
    composed_augment: float = 1.0  # the strength for composed captchas
    augments: tuple[float, float] = 0.5, 1.0  # and for other images, seen a few times or many
    camera: bool = False  # whether augmentation also changes margins, tilt and focus
    max_synthetic: int = 0  # rendered lines to replay beside few records
    seen_per_synthetic: int = 3  # images that training sees for each of those, at least
    real_per_synthetic: int = 2  # in a batch, at least
    turned_negatives: bool = False  # whether it learns to be unsure of upside-down text


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that `fit` is told. Most fields are the `train` parameters of the same name."""

    steps: int
    batch_size: int  # over all replicas
    learning_rate: float
    weight_decay: float = 0.0
    seed: int = 0
    flat_start: int = 0
    validations: int = 1
    patience: int = 0
    restarts: int = 0
    fixed_steps: bool = False  # whether restarts must share `steps`
    last_fit: bool = False  # whether a refit on all labels follows, so the last weights are kept
    mixed_precision: bool = False
    half_dtype: Literal["float16", "bfloat16"] = "float16"

    @property
    def scales_loss(self) -> bool:
        """bfloat16 has the range of float32, so only float16 needs that."""
        return self.mixed_precision and self.half_dtype == "float16"


@dataclass(frozen=True, kw_only=True)
class ReaderPlan(Plan):
    """With the choices that shape a reader's network and its batches."""

    recipe: Recipe
    folds: int  # that a `last_fit` follows. A single one is the validation split.
    frame_width: int
    size: Size | None  # None when the start gives the network
    augment: float
    synthetic: int  # rendered lines to replay beside the records
    skips_long_labels: bool
    reasons: dict[str, str]  # for each parameter that was chosen and not given


def make_plan(
    settings: TrainSettings,
    manifest: Manifest,
    stats: DatasetStats,
    recipe: Recipe,
    devices: DeviceInfo,
    earlier_reasons: dict[str, str] | None = None,
    pseudo_labelled: int | None = None,
) -> ReaderPlan:
    """A student's `pseudo_labelled` images count like the others."""
    reasons = dict(earlier_reasons or {})

    def settle(name: str, given: T | None, choice: tuple[T, str]) -> T:
        if given is not None:
            return given
        reasons[name] = choice[1]
        return choice[0]

    samples, val_count = manifest.counts["train"] + (pseudo_labelled or 0), manifest.counts["val"]

    # The network.
    skips = settings.ignore_longer_outputs_than_inputs or recipe.skips_long_labels
    outliers = _outliers(stats, recipe, samples) if not settings.frame_width else 0
    frame_width = recipe.frame_width or settle(
        "frame_width", settings.frame_width, _frame_width(stats, recipe, skips, outliers)
    )
    skips |= 0 < stats.misfit_count(frame_width) <= outliers
    stats.check_labels_fit(frame_width, skips, can_change=not recipe.frame_width)
    size = None
    if recipe.has_size:
        size = settle("size", settings.size, _size(samples, len(manifest.alphabet)))

    # What is held out. Only folds that share a pretrained start can be averaged.
    few = val_count < _FEW_TO_CALIBRATE and manifest.counts["train"] <= _MAX_CROSS_VALIDATED
    can_fold = few and recipe.pretrained and has_provenance(manifest) and not manifest.composed
    last_fit = settle("last_fit", settings.last_fit, _last_fit(val_count, can_fold, settings))
    folds = _FOLDS if last_fit and can_fold else 1

    # The hardware.
    usual_batch, reason = _batch_size(samples, devices, recipe.batch_size)
    batch_choice = usual_batch, reason
    if halved := folds > 1 and recipe.batch_size > _FOLD_BATCH:
        each = max(2, usual_batch // devices.replicas * _FOLD_BATCH // recipe.batch_size)
        reason = f"half the usual on {devices}, as {folds} folds are trained"
        batch_choice = each * devices.replicas, reason
    batch_size = settle("batch_size", settings.batch_size, batch_choice)
    _check_shares(batch_size, samples, devices.replicas)
    gain = 1 if settings.batch_size else usual_batch / recipe.batch_size
    mixed = recipe.mixed_precision and settings.mixed_precision
    if recipe.mixed_precision and (devices.gpu or devices.fast_in_half):
        cores = f"the GPU has {'' if devices.fast_in_half else 'no '}tensor cores"
        reason = cores if devices.gpu else "the processor has bfloat16"
        mixed = settle("mixed_precision", settings.mixed_precision, (devices.fast_in_half, reason))

    # The length of the training, and all that follows from it.
    work = manifest.height * stats.mean_width * _COST[size or "small"] / gain
    per_step = settings.batch_size or usual_batch  # the folds' smaller batches add up
    choice = _steps(samples, work, per_step, recipe, folds, halved)
    steps = settle("steps", settings.steps, choice)
    seen = steps * per_step
    rate = settle("learning_rate", settings.learning_rate, _learning_rate(steps, gain, recipe))
    strength = _augment(seen / samples, manifest.composed, recipe)
    augment = settle("augment", settings.augment, strength)
    patience = settle("patience", settings.patience, _patience(steps, settings, last_fit))
    validations = settle(
        "validations",
        settings.validations,
        _validations(steps, seen, val_count, recipe.min_validations),
    )
    flat_start = DEFAULT_FLAT_START if settings.flat_start is None else settings.flat_start
    return ReaderPlan(
        steps=steps,
        batch_size=batch_size,
        learning_rate=rate,
        weight_decay=settings.weight_decay,
        seed=settings.seed,
        flat_start=0 if recipe.pretrained else flat_start,
        validations=validations,
        patience=patience,
        restarts=settings.restarts,
        fixed_steps=bool(settings.steps),
        last_fit=last_fit,
        mixed_precision=bool(mixed),
        half_dtype="bfloat16" if devices.fast_in_half and not devices.gpu else "float16",
        recipe=recipe,
        folds=folds,
        frame_width=frame_width,
        size=size,
        augment=augment,
        synthetic=min(recipe.max_synthetic, seen // recipe.seen_per_synthetic),
        skips_long_labels=skips,
        reasons=reasons,
    )


def warn_of_unused_settings(settings: TrainSettings, recipe: Recipe, start: str) -> None:
    """They are no error, as a project keeps its params.yaml when it changes its start."""
    unused = "train.%s=%s has no effect, as %s %s. Set it to null."
    if settings.flat_start and recipe.pretrained:
        reason = "already knows where the characters are"
        log.warning(unused, "flat_start", settings.flat_start, start, reason)
    if settings.mixed_precision and not recipe.mixed_precision:
        log.warning(unused, "mixed_precision", "true", start, "trains only in float32")


def _outliers(stats: DatasetStats, recipe: Recipe, samples: int) -> int:
    """How many crowded labels may be left out, rather than narrow every frame for them.

    A pretrained network gets narrower frames by stretching all images, and then reads them badly.
    """
    if not recipe.pretrained or samples < _MIN_FOR_OUTLIERS or stats.misfit_count(1):
        return 0
    return max(1, int(_OUTLIER_SHARE * samples))


def _frame_width(
    stats: DatasetStats, recipe: Recipe, skips: bool, outliers: int
) -> tuple[int, str]:
    def has_room(width: int, frames: float) -> bool:
        fits = stats.labels_fit(width, skips) or stats.misfit_count(width) <= outliers
        return fits and pitch / width >= frames

    pitch, width, wider = stats.pixels_per_character, recipe.widest_frame, recipe.narrowed_frame
    if wider and has_room(wider, _NARROWED_FRAMES):
        return wider, "the start reads these images better when they are narrowed"
    while width > 1 and not has_room(width, _FRAMES_PER_CHARACTER):
        width //= 2
    return width, f"{pitch / width:.1f} frames for each character"


def _size(samples: int, symbols: int) -> tuple[Size, str]:
    # A larger network needs more to learn from, unless there are too many shapes for a small one.
    size: Size = "large" if symbols > 1000 else "small"
    if size == "small" and (symbols > 200 or samples >= 50_000):
        size = "medium"
    return size, f"{samples:,} images and {symbols:,} symbols"


def _batch_size(samples: int, devices: DeviceInfo, on_a_cpu: int) -> tuple[int, str]:
    replicas = devices.replicas
    most = max(on_a_cpu, samples // _MIN_BATCHES_A_PASS)
    each = max(2, min(on_a_cpu * (_GPU_BATCH_GAIN if devices.gpu else 1), most // replicas))
    return each * replicas, f"for {samples:,} images on {devices}"


def _check_shares(batch_size: int, samples: int, replicas: int) -> None:
    if samples < replicas:
        raise GlyphlineError(f"{samples} training images are too few for {replicas} devices.")
    if batch_size != (fitting := max(2, batch_size // replicas) * replicas):
        raise GlyphlineError(
            f"train.batch_size={batch_size} must give each of {replicas} devices the same number "
            f"of images, and 2 at least. Unset it, or try {fitting}."
        )


def _steps(
    samples: int, work_per_image: float, batch_size: int, recipe: Recipe, folds: int, halved: bool
) -> tuple[int, str]:
    affordable = _MAX_WORK / (work_per_image * recipe.pixel_cost)
    affordable /= _FOLDS_WORK if folds > 1 and not halved else 1
    images = min(recipe.images or _IMAGES_PER_ROOT * math.sqrt(samples), affordable)
    steps = max(recipe.min_steps, int(round(images / batch_size, -1 if recipe.images else -2)))
    if halved:
        share = np.interp(work_per_image, _FOLDED_WORK, _FOLDED_STEPS)
        return round(steps * float(share)), f"fewer than usual, as {folds} folds are trained"
    return steps, f"up to {steps * batch_size / samples:,.1f} passes over the data"


def _learning_rate(steps: int, batch_gain: float, recipe: Recipe) -> tuple[float, str]:
    """At the rate that suits a short run, a long one spends most of its steps jittering."""
    rate = recipe.learning_rate * min(1, math.sqrt(_SHORT_RUN / steps))
    rate *= min(_MAX_RATE_GAIN, math.sqrt(batch_gain))  # a larger batch jitters less
    reason = f"for {steps:,} steps{' of larger batches' * (batch_gain > 1)}"
    return float(f"{rate:.2g}"), recipe.rate_reason or reason


def _augment(passes: float, composed: bool, recipe: Recipe) -> tuple[float, str]:
    """Distortion keeps a network from memorising, and only slows one that has no chance to."""
    if composed:
        return recipe.composed_augment, "the captchas share their glyphs"
    strength = 0.0 if passes < 4 else recipe.augments[passes >= 12]
    return strength, f"each image is seen up to {passes:,.1f} times"


def _last_fit(val_count: int, can_fold: bool, settings: TrainSettings) -> tuple[bool, str]:
    if settings.patience:
        return False, "train.patience is set, which needs the validation split to the end"
    if can_fold:
        reason = f"{val_count} validation images are too few to calibrate on"
        return True, f"{reason}, so all labels are cross-validated, and then refitted on"
    if val_count < _FEW_TO_VALIDATE:
        reason = f"{val_count} validation images are too few to choose weights by"
        return True, f"{reason}, so the last steps refit on all labels"
    return False, f"{val_count:,} validation images are enough to choose weights by"


def _patience(steps: int, settings: TrainSettings, last_fit: bool) -> tuple[int, str]:
    if last_fit:
        return 0, "there is no early stop before refitting on all labels"
    if settings.steps:
        return 0, "train.steps is set, so there is no early stop"
    return max(_MIN_PATIENCE, steps // 5), "steps without a gain before stopping early"


def _validations(steps: int, seen: int, val_count: int, least: int) -> tuple[int, str]:
    affordable = min(steps // 100, seen // (8 * val_count), 40)
    return max(least, affordable), f"of {val_count:,} images each"
