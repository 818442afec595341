"""From a records folder to a Keras model, as one MLflow run: load, plan, fit, save.

With unlabelled images, or to distil, a teacher is fitted first, and labels images for a student.
Where the records have whole photographs, a locator comes before either, and before that the search
for the texts that have no box.
"""

import json
import logging
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from glyphline.core import interrupts
from glyphline.core.errors import GlyphlineError
from glyphline.core.quiet_tensorflow import keras
from glyphline.files.outputs import atomic_directory
from glyphline.files.spreadsheets import write_csv
from glyphline.files.stored import file_sha256
from glyphline.images.boxes import Corners
from glyphline.images.samples import TRAINED_ON, Split
from glyphline.model import trained
from glyphline.model.network import with_standard_layers
from glyphline.model.sample_facts import SampleFacts
from glyphline.model.trained import TrainedModel
from glyphline.model_info import ModelInfo, key_mark
from glyphline.pipeline.train import diagnostics, pseudo_labels, run_logger
from glyphline.pipeline.train.boxes.finding import BoxFinder
from glyphline.pipeline.train.boxes.found import (
    Found,
    by_mark,
    needs_search,
    with_boxes,
)
from glyphline.pipeline.train.checkpoints import Checkpoints, broadcast, digests
from glyphline.pipeline.train.cross_validation import Fits
from glyphline.pipeline.train.hardware import Hardware, worker_rank
from glyphline.pipeline.train.held_out import Unseen, exported
from glyphline.pipeline.train.locator.training import LocatorTraining, TrainedLocator
from glyphline.pipeline.train.pseudo_labels import PseudoLabels
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.starts import Start
from glyphline.pipeline.train.training import Training, load_and_plan, locator_training
from glyphline.pipeline.train.tuning import Tuned, fit_reader, judged
from glyphline.records.manifest import Manifest
from glyphline.records.provenance import has_provenance, read_provenance
from glyphline.records.summary import SHEET_FILE
from glyphline.report.boxes import MadeBoxes
from glyphline.tracking.outbox import Outbox
from glyphline.tracking.run import Run
from glyphline.tracking.runs import start_run
from glyphline.versioning.repository import Revision, current_revision

log = logging.getLogger(__name__)

_PSEUDO_LABELS = "pseudo_labels"  # their name in a checkpoint
_KEPT_TEXTS = 100


def train(
    records: Path, out: Path, settings: TrainSettings, source: str | None = None
) -> TrainedModel | None:
    """None on a worker other than the chief, which writes and logs nothing.

    `source` is convert's, for advice to name it.
    """
    if worker_rank().workers > 1 and needs_search(Manifest.load(records)):
        raise GlyphlineError("Texts without a box are found on one machine only. Unset TF_CONFIG.")
    if worker_rank().worker:
        _fit_beside_the_chief(records, settings)
        return None

    inputs = [records, settings.start_from]
    output = atomic_directory(out, TrainedModel.own_files, inputs)
    stored, revision = Manifest.load(records), current_revision()
    if worker_rank().workers == 1:
        Hardware(settings.device)  # so that the search uses no other device
    with ExitStack() as temporary, ExitStack() as writing:
        folder = writing.enter_context(output)  # first, as its lock also guards the checkpoints
        searches = Checkpoints(
            Path(f"{out}.boxes"), digests(stored, str(settings.start_from), settings)
        )
        found, manifest = _found_boxes(records, stored, settings, source, searches), stored
        if found:
            manifest = temporary.enter_context(with_boxes(records, stored, found))
        training = load_and_plan(records, settings.of_teacher, manifest)
        temporary.enter_context((hardware := training.hardware).short_errors())
        checkpoints = Checkpoints(out, origin := _origin(training, settings))
        last = broadcast(hardware, origin, checkpoints.newest())

        run_id = last.run_id if last else None
        with start_run(settings.experiment, records, stored, revision, run_id) as outbox:
            checkpoints.start(outbox.run.id, last)
            boxes = by_mark(records, stored, found) if found else {}
            run_logger.log_boxes(outbox, made := MadeBoxes(records, stored, boxes), folder)
            locator: TrainedLocator | None
            fits = Fits(hardware, last, checkpoints, settings.checkpoint_seconds)
            if locating := locator_training(records, training):
                locator = locating.run(fits, outbox)
            else:
                locator = _earlier_locator(training.start)
            run = _Run(records, stored, fits, locating, outbox, revision)
            training, tuned = run.fit_all(training, settings, manifest)

            # A model that has learnt nothing is kept, but never in place of another.
            failed = settings.must_learn and diagnostics.outcome(tuned) == "unlearnt"
            finishing = writing
            if failed and (out / TrainedModel.FILE).exists():
                out, finishing = Path(f"{out}-unlearnt"), writing.enter_context(ExitStack())
                aside = atomic_directory(out, TrainedModel.own_files, inputs)
                made.save(folder := finishing.enter_context(aside))
            info = _model_info(training, outbox.run, revision, locator)
            model = _save(
                folder, training, tuned, locator, info, boxes, _trained_on(records, training)
            )
            outbox.log_file(SampleFacts.FILE, SampleFacts.of(model).model_dump_json().encode())
            run_logger.log_comparison(outbox, tuned.compared, folder / trained.LABELS_FILE)
            finishing.close()  # the model is in place before the run counts as finished
            checkpoints.remove()
            searches.remove()

            fault = diagnostics.fault(tuned, manifest.counts["train"], records / SHEET_FILE)
            if failed:
                raise GlyphlineError(
                    f"{fault} The model is in {out}. To carry on, set train.must_learn=false."
                )
            if fault:
                log.warning("%s", fault)
    return model


def _found_boxes(
    records: Path,
    manifest: Manifest,
    settings: TrainSettings,
    source: str | None,
    checkpoints: Checkpoints,
) -> Found | None:
    """None where the source's own boxes serve as they are."""
    if not manifest.photographs or worker_rank().workers > 1:
        return None
    for split in TRAINED_ON:  # an empty one is refused before the search, and not after it
        manifest.checked_shards(records, split)
    last = checkpoints.newest()
    if before := Found.model_validate(last.state) if last else None:
        log.info("Resuming with the boxes that were found before.")

    def save(found: Found) -> None:
        checkpoints.save(len(found.spotted), found.model_dump(mode="json"), [])

    found = BoxFinder(records, manifest, settings, source).run(before, save)
    return found if found.boxes or needs_search(manifest) else None


def _earlier_locator(start: Start) -> TrainedLocator | None:
    """A model that is tuned on crops alone still finds its text, unless the user says no."""
    refused = start.manifest.params.get("convert", {}).get("locate") is False
    if not start.locator or refused:
        return None
    log.info("Keeping the earlier model's locator as it is: these records have no photographs.")
    return TrainedLocator(keras.saving.load_model(start.locator[0]), start.locator[1])


def _with_located_crops(training: Training, locating: LocatorTraining | None) -> Training:
    """So that the reader trains on boxes as imprecise as those that it will be given."""
    if not locating:
        return training
    start, plan, hardware = training.start, training.plan, training.hardware
    crops = locating.located_crops(start.manifest.height)
    data = training.data.with_located(crops, start.manifest)
    return replace(training, data=data, feed=start.prepare(data, plan, hardware))


class _Run(NamedTuple):
    """What the fits of one training share."""

    records: Path
    stored: Manifest  # the records' own, without model-made boxes
    fits: Fits
    locating: LocatorTraining | None
    outbox: Outbox
    revision: Revision | None

    def fit_all(
        self, training: Training, settings: TrainSettings, manifest: Manifest
    ) -> tuple[Training, Tuned]:
        """One model, or a teacher and its student. Returns the last."""
        if stored := self.fits.results.get(_PSEUDO_LABELS):  # the teacher finished before a stop
            labels = PseudoLabels.model_validate(stored)
            self.outbox.replay(labels.log)
        else:
            training, tuned, is_teacher = self._fit_one(training)
            if not is_teacher:
                return training, tuned
            labels = self._label_with(training, tuned)
            self.fits.keep(_PSEUDO_LABELS, labels.model_dump(mode="json"), tuned.state.steps)

        student = load_and_plan(self.records, settings.of_student, manifest, labels)
        student, tuned, _ = self._fit_one(student)
        model = exported(tuned.network, student.start, self._info(student), student.data)
        scored = pseudo_labels.scored("Student", model, self.records, manifest, kept=True)
        return student, tuned._replace(compared=labels.compared + scored)

    def _fit_one(self, training: Training) -> tuple[Training, Tuned, bool]:
        """With whether a student follows."""
        training = _with_located_crops(training, self.locating)
        logger = run_logger.RunLogger(self.outbox, training.data.val, training.is_teacher)
        logger.announce(self.records, training)
        fitted, folds = fit_reader(training, self.fits, logger.log_progress)
        unseen = Unseen(self.records, self.stored, training.start, training.folds)
        tuned = judged(training, fitted, folds, unseen, self.locating, self._info(training))
        logger.conclude(tuned)
        # A model that was left untuned cannot improve on itself.
        if training.is_teacher and tuned.is_untuned and not training.settings.distill:
            logger = run_logger.RunLogger(self.outbox, training.data.val, False)
            logger.log_choices(self.records, training)
            logger.conclude(tuned)
            return training, tuned, False
        return training, tuned, training.is_teacher

    def _label_with(self, teacher: Training, tuned: Tuned) -> PseudoLabels:
        info, manifest, calls = (
            self._info(teacher),
            teacher.start.manifest,
            self.outbox.transcript(),
        )
        model = exported(tuned.network, teacher.start, info, teacher.data)
        locator = self.locating.trained if self.locating else None
        labels, offered = pseudo_labels.confident(
            model, locator, self.records, manifest, teacher.data.labelled
        )
        scored = pseudo_labels.scored("Teacher", model, self.records, manifest)
        return PseudoLabels(
            labels=labels,
            offered=offered,
            alphabet=info.alphabet,
            both_ways_up=info.both_ways_up,
            upside_down=sorted(teacher.zero_shot.upside_down),
            pretrained=info.pretrained,
            compared=[each.model_copy(update={"kept": False}) for each in tuned.compared] + scored,
            log=calls,
        )

    def _info(self, training: Training) -> ModelInfo:
        return _model_info(training, self.outbox.run, self.revision)


def _fit_beside_the_chief(records: Path, settings: TrainSettings) -> None:
    training = load_and_plan(records, settings)
    hardware = training.hardware
    with hardware.short_errors(), interrupts.immediate():
        fits = Fits(hardware, broadcast(hardware, _origin(training, settings), None))
        if locating := locator_training(records, training):
            locating.run(fits)
        fit_reader(_with_located_crops(training, locating), fits)


def _model_info(
    training: Training, run: Run, revision: Revision | None, locator: TrainedLocator | None = None
) -> ModelInfo:
    start, from_teacher = training.start, training.from_teacher
    return ModelInfo(
        **start.manifest.model_dump(include={"alphabet", "height", "channels", "data_hash"}),
        format_version=4 if locator else 3,
        locator=locator.info if locator else None,
        frame_width=training.plan.frame_width,
        merge_repeated=training.settings.ctc_merge_repeated,
        preprocessing=start.manifest.preprocessing,
        both_ways_up=training.zero_shot.both_ways_up,
        trims_padding=training.data.lacks_padding,
        second_look=True,  # test-time augmentation of unsure readings
        last_fit=training.plan.last_fit,
        start=start.kind,
        pretrained=from_teacher.pretrained if from_teacher else start.third_party,
        model_labelled=len(from_teacher.labels) if from_teacher else 0,
        run_id=run.id,
        experiment=run.experiment,
        git_commit=revision.commit if revision else None,
        git_dirty=bool(revision and revision.dirty),
    )


def _save(
    folder: Path,
    training: Training,
    tuned: Tuned,
    locator: TrainedLocator | None,
    info: ModelInfo,
    boxes: dict[str, Corners | None],
    trained_on: str | None,
) -> TrainedModel:
    state, file = tuned.state, training.start.save(tuned.network, folder)
    if locator:
        with_standard_layers(locator.network).save(folder / trained.LOCATOR_FILE)
    if training.from_teacher and training.from_teacher.offered:
        training.from_teacher.write_csv(folder / trained.LABELS_FILE)

    columns, validation = trained.HISTORY_COLUMNS, state.kept.validation
    points = (values | {"step": step} for values, step, _ in state.metrics if "val_loss" in values)
    write_csv(folder / trained.HISTORY_FILE, columns, ([p[c] for c in columns] for p in points))
    metrics = validation.metrics() | tuned.held_out_metrics()
    (folder / trained.VALIDATION_FILE).write_text(json.dumps(metrics, indent=2) + "\n")
    own_texts = (record.text for record in islice(training.data.train, _KEPT_TEXTS))

    model = TrainedModel(
        format_version=trained.RECOGNISER_FORMAT
        if training.start.is_ppocr
        else info.format_version,
        info=info,
        locator_sha256=file_sha256(folder / trained.LOCATOR_FILE) if locator else None,
        network_sha256=file_sha256(file),
        best_step=state.kept.step,
        val_accuracy=validation.accuracy,
        val_count=validation.count,
        base_cell_height=training.start.base_cell_height,
        int8=bool(training.start.base_cell_height),
        hard_samples=state.kept.hard_samples,
        boxes=boxes,
        compared=tuned.compared,
        held_out={key_mark(key): reading for key, reading in tuned.held_out.items()},
        trained_on=trained_on,
        texts=list(dict.fromkeys([*own_texts, *training.start.texts]))[: 4 * _KEPT_TEXTS],
    )
    model.save(folder)
    return model


def _trained_on(records: Path, training: Training) -> str | None:
    start = training.start
    if not has_provenance(start.manifest):
        return None
    splits: tuple[Split, ...] = TRAINED_ON if training.plan.last_fit else ("train",)
    own = (mark for row in read_provenance(records, start.manifest, *splits) for mark in row.marks)
    return " ".join(sorted({*own, *(start.trained_on or "").split()}))


def _origin(training: Training, settings: TrainSettings) -> dict[str, str]:
    """`settings` are as the user gave them, so that they cover a student too."""
    start = training.start
    return digests(start.manifest, start.sha256, settings, training.plan, training.hardware)
