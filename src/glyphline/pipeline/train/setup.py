"""All that a training is given: its records, its start, and the choices made from the data."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

from glyphline.core.errors import GlyphlineError
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.starts import FEW_IMAGES, StartKind, start_kind
from glyphline.ctc.alphabet import Alphabet, frames_needed
from glyphline.ctc.loss import LossOptions
from glyphline.images.samples import Record
from glyphline.model.base import Base
from glyphline.model.exporting import Frozen
from glyphline.model.network import build_head, build_network
from glyphline.model.shapes import frame_count
from glyphline.model_info import Pretrained
from glyphline.pipeline.train import input_pipeline
from glyphline.pipeline.train.base_start import base_network
from glyphline.pipeline.train.completion import completed
from glyphline.pipeline.train.dataset_stats import DatasetStats
from glyphline.pipeline.train.features import Features
from glyphline.pipeline.train.hard_samples import SampleLosses
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.lesson import Lesson
from glyphline.pipeline.train.look import Look, look_at
from glyphline.pipeline.train.plan import Network, Plan, make_plan
from glyphline.pipeline.train.probe import Probe
from glyphline.pipeline.train.record_set import RecordSet
from glyphline.pipeline.train.rehearsal import rendered_like, upside_down_nonsense
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.start import base_cell_height, choose_start, lacks_padding
from glyphline.pipeline.train.trainer import Trainer
from glyphline.pipeline.train.tuning import MaskedProbe, Tuning, load_recogniser, pretrained
from glyphline.pipeline.train.warm_start import WarmStart
from glyphline.records.manifest import Manifest


@dataclass(frozen=True)
class Start:
    kind: StartKind
    network: Callable[[], keras.Model]  # a new one each time
    sha256: str | None = None  # of its weights
    symbols: str = ""  # that it knows
    run_id: str | None = None  # that trained it
    pretrained: Pretrained | None = None


@dataclass(frozen=True)
class Setup:
    settings: TrainSettings
    plan: Plan
    hardware: Hardware
    manifest: Manifest  # with the model's alphabet, which may hold more than the labels do
    alphabet: Alphabet
    loss_options: LossOptions
    start: Start
    labelled: RecordSet  # the user's own that it learns from, as stored
    training: RecordSet
    last_fit: RecordSet  # with the validation records, if the plan has a last fit
    widths: Collection[int]  # of the images in those two
    validation: tf.data.Dataset
    validation_records: RecordSet  # which those batches read
    look: Look
    trims_padding: bool
    tuning: Tuning | None  # the features of those records, if the network is a recogniser's head
    lesson: Lesson | None  # if it is a student

    @property
    def teaches(self) -> bool:
        """Whether a student comes after this training. A masked model cannot teach itself."""
        unlabelled = self.manifest.unlabelled
        gains = bool(unlabelled and unlabelled.count and self.plan.learning_rate)
        return not self.lesson and (self.settings.distill or gains)


def load_and_plan(records: Path, settings: TrainSettings, lesson: Lesson | None = None) -> Setup:
    manifest, base = Manifest.load(records), Base.load()
    train, val = (
        RecordSet(manifest.checked_shards(records, split), manifest.counts[split])
        for split in ("train", "val")
    )
    if manifest.preprocessing.right_to_left:
        train, val = train.as_shown(), val.as_shown()
    hardware = Hardware(settings.device)
    collapse, merge = settings.preprocess_collapse_repeated, settings.ctc_merge_repeated
    options = LossOptions(collapse, merge, settings.ignore_longer_outputs_than_inputs)
    if start_kind(settings.start_from) == "recogniser":  # or one label could double every frame
        options = options._replace(ignore_too_long=True)
    stats = DatasetStats.of((train + val).shards, manifest, options)

    # The start, and what it makes of the images.
    kind, reason = choose_start(settings, manifest, stats, base)
    _check_one_worker(hardware, kind, settings, manifest)
    reasons = {"start_from": reason} if reason else {}
    network, earlier, recogniser = Network(), None, None
    if kind == "builtin":
        network = Network(base_cell_height(train, manifest.height))
    elif settings.start_from and kind == "earlier":
        earlier = WarmStart(settings.start_from, manifest, settings.frame_width)
        network = Network(earlier.trained.base_cell_height, earlier.trained.info.frame_width)
    elif settings.start_from and kind == "recogniser":
        network, recogniser = Network(head=True), load_recogniser(settings.start_from, manifest)
    if lesson:
        manifest = manifest.model_copy(update={"alphabet": lesson.alphabet})
    if network.base_cell_height or recogniser:
        manifest = completed(manifest, stats.symbols)
    alphabet = Alphabet(manifest.alphabet, merge)

    look, both_ways = Look(), settings.both_ways_up
    if both_ways is None and earlier and earlier.trained.info.both_ways_up:
        both_ways = True
    if recogniser and not lesson:
        look = look_at(train + val, MaskedProbe(recogniser, alphabet, manifest.channels), both_ways)
    elif network.base_cell_height or (
        (both_ways or manifest.preprocessing.turns_tall) and not lesson
    ):
        look = look_at(train + val, Probe(base), False if lesson else both_ways)
    if lesson:
        look = look._replace(
            both_ways_up=lesson.both_ways_up, upside_down=frozenset(lesson.upside_down)
        )
    if look.both_ways_up and both_ways is None:
        reasons["both_ways_up"] = f"{len(look.upside_down):,} images are upside down"

    network = network._replace(base_loss=look.loss)
    taught_count = len(lesson.labels) if lesson else None
    plan = make_plan(settings, manifest, stats, network, hardware.info, reasons, taught_count)

    # What it learns from.
    widths = {*stats.widths, *(stats.val_widths if plan.last_fit else ())}
    taught = None
    if lesson and lesson.labels:
        fitting = partial(_fits, frame_width=plan.frame_width, merge=merge)
        taught = RecordSet.of(filter(fitting, lesson.records(records, manifest)))
        widths |= {record.pixels.shape[1] for record in taught}
    upright, upright_val = (split.prepared(look.upside_down) for split in (train, val))
    rendered = []
    if plan.rendered:
        examples = [*islice(train, FEW_IMAGES), *islice(taught or (), FEW_IMAGES)]
        like = examples, manifest.alphabet, look.other_case, sorted(widths), plan.frame_width
        rendered = list(rendered_like(*like, plan.rendered, settings.seed))
    if look.both_ways_up and plan.base_cell_height:
        rendered += upside_down_nonsense(upright, rendered, settings.seed)

    def mixed(own: RecordSet) -> RecordSet:
        if recogniser:
            return own
        if taught:
            return own.among(taught, rendered)
        return own.prepared((), rendered, settings.seed)

    training, tuning = mixed(upright), None
    if recogniser:
        frozen = Frozen(recogniser.frozen(alphabet, manifest.channels, plan.frame_width))
        features = Features(frozen, manifest, plan.frame_width)
        data = (upright, upright_val), RecordSet.of(chain(rendered, taught or ()))
        tuning = Tuning(recogniser, features, *data, plan, settings.seed)
    # A head validates in the order of the records, which one bucket keeps.
    buckets = [max(widths | stats.val_widths)] if tuning else widths
    return Setup(
        settings=settings,
        plan=plan,
        hardware=hardware,
        manifest=manifest,
        alphabet=alphabet,
        loss_options=options,
        start=_start(plan, manifest, alphabet, tuning or earlier or base, look),
        labelled=train + val if plan.last_fit else train,
        training=training,
        last_fit=mixed(upright + upright_val) if plan.last_fit else training,
        widths=widths,
        validation=input_pipeline.validation_batches(upright_val.shards, manifest, buckets),
        validation_records=upright_val,
        look=look,
        trims_padding=lacks_padding(train),
        tuning=tuning,
        lesson=lesson,
    )


def new_trainer(setup: Setup, seed: int, losses: SampleLosses) -> Trainer:
    """With a new network, whose random weights follow from the seed."""
    plan, hardware, decay = setup.plan, setup.hardware, setup.settings.weight_decay
    keras.utils.set_random_seed(seed % 2**31)
    with tf.device(hardware.devices[0]):
        network = setup.start.network()
        return Trainer(network, setup.alphabet, plan, hardware, setup.loss_options, decay, losses)


def _start(
    plan: Plan,
    manifest: Manifest,
    alphabet: Alphabet,
    origin: Tuning | WarmStart | Base,
    look: Look,
) -> Start:
    if isinstance(origin, Tuning):
        build = partial(build_head, origin.features.frozen.depth, alphabet.class_count)
        source, known = pretrained(origin.recogniser), origin.recogniser.known(alphabet)
        return Start("recogniser", build, source.sha256, known, pretrained=source)
    if isinstance(origin, WarmStart):
        info, sha256 = origin.trained.info, origin.trained.network_sha256
        build = partial(origin.network, alphabet)
        return Start("earlier", build, sha256, info.alphabet, info.run_id, info.pretrained)
    if plan.base_cell_height:
        cell, folds_case = (plan.base_cell_height, plan.frame_width), bool(look.other_case)
        build = partial(base_network, origin, manifest, cell, folds_case, plan.freezes)
        return Start("builtin", build, origin.sha256, origin.alphabet)
    assert plan.size
    shape = manifest.height, manifest.channels, alphabet.class_count, plan.frame_width, plan.size
    return Start("scratch", partial(build_network, *shape))


def _fits(record: Record, frame_width: int, merge: bool) -> bool:
    frames: int = frame_count(record.pixels.shape[1], frame_width)
    return frames_needed(record.text, merge=merge) <= frames


def _check_one_worker(
    hardware: Hardware, kind: StartKind, settings: TrainSettings, manifest: Manifest
) -> None:
    wishes = {
        "Starting from PP-OCR": kind == "recogniser",
        "train.distill": settings.distill,
        "convert.unlabelled": manifest.unlabelled,
    }
    if hardware.rank.workers > 1 and (wish := next(filter(wishes.get, wishes), None)):
        raise GlyphlineError(f"{wish} works on one machine only. Unset TF_CONFIG.")
