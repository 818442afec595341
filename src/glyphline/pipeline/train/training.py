"""One reader, ready to be fitted: its start, its plan and its batches."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from glyphline.core.errors import GlyphlineError
from glyphline.ctc.loss import LossOptions
from glyphline.pipeline.train.cross_validation import divided
from glyphline.pipeline.train.ctc_model import CtcModel
from glyphline.pipeline.train.fit import Batches
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.locator.training import (
    LocatorTraining,
)
from glyphline.pipeline.train.plan import ReaderPlan, make_plan
from glyphline.pipeline.train.pseudo_labels import PseudoLabels
from glyphline.pipeline.train.record_set import DatasetStats, RecordSet, load_splits
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.starts import Feed, Start, choose_start
from glyphline.pipeline.train.training_data import TrainingData
from glyphline.pipeline.train.zero_shot import ZeroShot
from glyphline.records.manifest import Manifest
from glyphline.records.provenance import read_provenance


@dataclass(frozen=True)
class Training:
    """All that was chosen for it."""

    model: CtcModel
    feed: Feed
    plan: ReaderPlan
    hardware: Hardware
    settings: TrainSettings
    start: Start
    zero_shot: ZeroShot
    data: TrainingData
    from_teacher: PseudoLabels | None
    folds: Sequence[Set[str]]  # keys that are held out in turn, before refitting on all labels

    @property
    def batches(self) -> Batches:
        """Without the validation split."""
        held_out = {record.key for record in self.data.val} if self.folds else set()
        training = self.feed.without(held_out).training
        # A composed captcha's loss shows its clutter, and not which glyph has a wrong label.
        samples = 0 if self.start.manifest.composed else self.data.train.count
        return Batches(training, self.feed.validation, samples)

    @property
    def is_teacher(self) -> bool:
        """Whether a student follows, unless the start is left untuned without `distill`."""
        unlabelled = self.start.manifest.unlabelled
        self_trains = bool(unlabelled and unlabelled.count)
        return not self.from_teacher and (self.settings.distill or self_trains)


def load_and_plan(
    records: Path,
    settings: TrainSettings,
    manifest: Manifest | None = None,
    from_teacher: PseudoLabels | None = None,
) -> Training:
    """Makes every choice, and trains nothing. A student is given its teacher's pseudo-labels.

    A `manifest` stands in for the records' own.
    """
    manifest = manifest or Manifest.load(records)
    train, val = load_splits(records, manifest)
    hardware = Hardware(settings.device)
    options = LossOptions(settings.preprocess_collapse_repeated, settings.ctc_merge_repeated)
    stats = DatasetStats.of(train, val, options)

    # The start, and what it reads in the images before any training.
    if from_teacher:
        manifest = manifest.model_copy(update={"alphabet": from_teacher.alphabet})
    start, reasons = choose_start(settings, manifest, stats, train)
    _check_one_worker(hardware, start, settings)
    zero_shot = _zero_shot(start, train + val, settings, from_teacher)
    if zero_shot.both_ways_up and settings.both_ways_up is None and not start.both_ways_up:
        reasons["both_ways_up"] = f"{len(zero_shot.upside_down):,} images are upside down"

    # How to train it.
    pseudo_count = len(from_teacher.labels) if from_teacher else None
    recipe = start.recipe(stats, zero_shot, train.count + (pseudo_count or 0))
    plan = make_plan(settings, start.manifest, stats, recipe, hardware.info, reasons, pseudo_count)

    # What it learns from, and by which loss.
    alphabet = start.manifest.alphabet
    pseudo = from_teacher.records(records, manifest) if from_teacher else ()
    data = TrainingData.of(
        train, val, pseudo, alphabet, stats, zero_shot, plan, options.merge_repeated, start.texts
    )
    feed, folds = start.prepare(data, plan, hardware), []
    if plan.last_fit:
        folds = [held_out := {record.key for record in val}]
        if plan.folds > 1:
            rows = read_provenance(records, manifest, "train", "val")
            folds = divided(rows, [record.key for record in train + val], held_out, plan.folds)
    options = options._replace(ignore_too_long=plan.skips_long_labels)
    network = partial(start.network, plan)
    model = CtcModel(network, alphabet, plan.frame_width, options, start.optimiser)
    return Training(
        model, feed, plan, hardware, settings, start, zero_shot, data, from_teacher, folds
    )


def _zero_shot(
    start: Start, records: RecordSet, settings: TrainSettings, from_teacher: PseudoLabels | None
) -> ZeroShot:
    if from_teacher:  # which has already judged which way up each image lies
        return start.zero_shot(records, False)._replace(
            both_ways_up=from_teacher.both_ways_up, upside_down=frozenset(from_teacher.upside_down)
        )
    given = settings.both_ways_up
    return start.zero_shot(records, start.both_ways_up if given is None else given)


def locator_training(records: Path, training: Training) -> LocatorTraining | None:
    start, steps = training.start, training.settings.locator_steps
    earlier = start.locator and start.locator[0]
    return LocatorTraining.of(
        records, start.manifest, earlier, steps, training.plan, training.hardware, training.folds
    )


def _check_one_worker(hardware: Hardware, start: Start, settings: TrainSettings) -> None:
    wishes = {
        f"Starting from {start.name}": not start.distributes,
        "train.distill": settings.distill,
        "convert.unlabelled": start.manifest.unlabelled,
    }
    if hardware.rank.workers > 1 and (wish := next(filter(wishes.get, wishes), None)):
        raise GlyphlineError(f"{wish} works on one machine only. Unset TF_CONFIG.")
