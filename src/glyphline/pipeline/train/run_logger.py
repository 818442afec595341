"""What a training tells its user and its MLflow run as it goes, in words, curves and pictures."""

import io
import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from glyphline.core.labels import plain_name
from glyphline.core.quiet_tensorflow import tf
from glyphline.core.scores import Candidate
from glyphline.core.starts import start_name
from glyphline.images.grid import QUIET, RIGHT, WRONG, Caption, Cell, draw_grid, shown
from glyphline.images.samples import Record
from glyphline.pipeline.train.augment import augment
from glyphline.pipeline.train.ctc_model import examples
from glyphline.pipeline.train.diagnostics import outcome
from glyphline.pipeline.train.fit import TrainState
from glyphline.pipeline.train.plan import warn_of_unused_settings
from glyphline.pipeline.train.record_set import RecordSet
from glyphline.pipeline.train.starts import Start
from glyphline.pipeline.train.trainer import Validation
from glyphline.pipeline.train.training import Training
from glyphline.pipeline.train.tuning import Tuned
from glyphline.records.manifest import Manifest
from glyphline.report import boxes
from glyphline.report.boxes import MadeBoxes
from glyphline.tracking.outbox import Outbox

T = TypeVar("T")

log = logging.getLogger(__name__)

_FOLDER, _TEACHER, _BOXES = "training", "teacher", "boxes"
_AUGMENTATIONS_FILE, _READINGS_FILE = "augmentations.png", "readings-over-time.png"
_SECONDS_BETWEEN_PICTURES = 20
_SHOWN, _VARIANTS, _MAX_ROWS = 6, 4, 14


class RunLogger:
    """A teacher shares its student's run, with `teacher` before each name."""

    def __init__(self, outbox: Outbox, val: RecordSet, is_teacher: bool) -> None:
        self._outbox, self._is_teacher = outbox, is_teacher
        self._examples = examples(val, lambda record: record.key)
        self._metrics_logged, self._last_picture = 0, -math.inf

    def announce(self, records: Path, training: Training) -> None:
        """What is about to be trained, and why it was so chosen."""
        start, plan, from_teacher = training.start, training.plan, training.from_teacher
        manifest, hardware, used = start.manifest, training.hardware, _used(training)
        weights = start.network(plan).count_params()
        images = f"{manifest.counts['train']:,} images"
        if from_teacher and from_teacher.labels:
            images += f" and {len(from_teacher.labels):,} model-labelled ones"
        role = "the teacher's " if self._is_teacher else "the student's " if from_teacher else ""
        log.info("Training %s%s weights on %s, on %s.", role, f"{weights:,}", images, hardware)
        for name, reason in plan.reasons.items():
            log.info("Chose train.%s=%s: %s.", name, str(used[name]).lower(), reason)
        self._log_start(start)
        if self._is_teacher:
            self._outbox.log_params({_TEACHER: used})
        else:
            self.log_choices(records, training, weights)

    def log_choices(self, records: Path, training: Training, weights: int | None = None) -> None:
        """Those of the model that is saved."""
        start, plan, from_teacher = training.start, training.plan, training.from_teacher
        outbox, manifest, hardware = self._outbox, start.manifest, training.hardware
        warn_of_unused_settings(training.settings, plan.recipe, start.name)
        reasons = manifest.choices | {f"train.{name}": why for name, why in plan.reasons.items()}
        tags = {f"chosen.{key}": reason for key, reason in reasons.items()}
        tags |= {"device": ", ".join(hardware.devices), "workers": str(hardware.rank.workers)}
        outbox.set_tags(tags | ({"gpu": ", ".join(hardware.names)} if hardware.names else {}))
        params = manifest.params | {"train": _used(training)}
        data = manifest.model_dump(include={"alphabet", "counts", "height", "channels"})
        if from_teacher:
            data |= {"unlabelled": from_teacher.offered, "model_labelled": len(from_teacher.labels)}
        outbox.log_params(params | {"data": data, "model": {"weights": weights}})
        self._describe(params, reasons)
        picture = _draw_augmentations(self._examples, plan.augment, plan.recipe.camera)
        self._log_picture(_AUGMENTATIONS_FILE, picture)
        outbox.log_file(Manifest.FILE, (records / Manifest.FILE).read_bytes())

    def log_progress(self, state: TrainState) -> None:
        """All that it has yet to log, which after resuming is everything."""
        for metrics, step, time_ms in state.metrics[self._metrics_logged :]:
            self._outbox.log_metrics(self._named(metrics), step, time_ms)
        self._metrics_logged = len(state.metrics)
        validated = state.validations and state.validations[-1][0] == state.steps
        due = time.monotonic() - self._last_picture >= _SECONDS_BETWEEN_PICTURES
        if validated and due and not self._outbox.failing:
            self._log_readings(state)

    def conclude(self, tuned: Tuned) -> None:
        self.log_progress(state := tuned.state)
        self._log_readings(state)
        self._outbox.set_tags(self._named({"outcome": str(outcome(tuned))}))
        if state.skipped:
            advice = "If they are many, set train.mixed_precision=false."
            log.warning(
                "%d step(s) overflowed in float16, and were left out. %s",
                state.skipped,
                advice,
            )
        step, accuracy = state.kept.step, state.kept.validation.accuracy
        best = {"best_val_accuracy": accuracy, "best_step": step}
        done = {"steps_done": state.steps, "restarts": state.restarts}
        self._outbox.log_metrics(self._named(best | done | tuned.held_out_metrics()))

    def _log_start(self, start: Start) -> None:
        if start.known:
            alphabet = start.manifest.alphabet
            log.info(
                "Starting from %s, which knows %d of the %d symbols.",
                *(start.name, len(set(alphabet) & set(start.known)), len(alphabet)),
            )
            tags = {"started_from_sha256": start.sha256, "started_from_run": start.run_id}
            self._outbox.set_tags(self._named({key: tag for key, tag in tags.items() if tag}))
        if start.third_party:
            self._outbox.set_tags({f"pretrained_{key}": value for key, value in start.third_party})

    def _named(self, values: Mapping[str, T]) -> dict[str, T]:
        prefix = f"{_TEACHER}_" if self._is_teacher else ""
        return {prefix + key: value for key, value in values.items()}

    def _log_readings(self, state: TrainState) -> None:
        self._last_picture = time.monotonic()
        picture = _draw_readings(self._examples, state.validations)
        self._log_picture(_READINGS_FILE, picture)

    def _describe(self, params: dict[str, Any], reasons: dict[str, str]) -> None:
        run, choices = self._outbox.run, ""
        for key, reason in reasons.items():
            section, _, name = key.partition(".")
            choices += f"<br>`{key}={str(params[section][name]).lower()}`: {reason}"
        if choices:
            self._outbox.describe("Chosen from the data", choices)
        links = {
            "loss": run.link_to_curves("train_loss", "val_loss", scale="log"),
            "validation accuracy": run.link_to_curves("val_accuracy"),
            "readings over time": run.link_to_file(f"{_FOLDER}/{_READINGS_FILE}"),
            "augmentations": run.link_to_file(f"{_FOLDER}/{_AUGMENTATIONS_FILE}"),
        }
        line = ", ".join(f"[{text}]({link})" for text, link in links.items())
        self._outbox.describe("Training", line)

    def _log_picture(self, name: str, picture: Image.Image) -> None:
        picture.save(file := io.BytesIO(), "PNG")
        self._outbox.log_file(name, file.getvalue(), _TEACHER if self._is_teacher else _FOLDER)


def _used(training: Training) -> dict[str, Any]:
    """The `train` parameters, with what was chosen."""
    settings, start, plan = training.settings, training.start, training.plan
    used = settings.model_dump(exclude={"checkpoint_seconds"})
    used |= {name: value for name, value in asdict(plan).items() if name in used}
    return used | {
        "start_from": start_name(settings.start_from) if settings.start_from else start.kind,
        "both_ways_up": training.zero_shot.both_ways_up,
        "base_cell_height": start.base_cell_height,
        "folds": len(training.folds),
        "rendered": plan.synthetic,
        "freezes": plan.recipe.freezes,
        "trained_share": plan.recipe.trained_share,
        "camera": plan.recipe.camera,
    }


def log_boxes(outbox: Outbox, made: MadeBoxes, folder: Path) -> None:
    """The files also go into the model's `folder`."""
    if not made.rows:
        return
    made.save(folder)
    for name in boxes.TABLE_FILE, boxes.SHEET_FILE:
        outbox.log_file(name, (folder / name).read_bytes(), _BOXES)
    counts = made.counts()
    outbox.log_params({_BOXES: {plain_name(origin): counts[origin] for origin in counts}})
    sheet, table = (
        outbox.run.link_to_file(f"{_BOXES}/{n}") for n in (boxes.SHEET_FILE, boxes.TABLE_FILE)
    )
    figures = ", ".join(f"{count:,} {origin}" for origin, count in counts.items() if count)
    outbox.describe(
        "Boxes", f"{figures}. See [the contact sheet]({sheet}) and [the list]({table})."
    )
    if missing := made.of_origin(boxes.NOT_FOUND):
        log.warning(
            "%s text(s) were not found in their photographs, such as %r in %s, and are left out of "
            "the training split. Their labels may be wrong: see %s in the model's folder.",
            *(f"{len(missing):,}", missing[0].text, missing[0].key, boxes.TABLE_FILE),
        )


def log_comparison(outbox: Outbox, compared: Sequence[Candidate], labels: Path) -> None:
    if compared:
        outbox.describe("Compared", "".join(f"<br>{candidate}" for candidate in compared))
    if labels.exists():
        outbox.log_file(labels.name, labels.read_bytes(), _FOLDER)


def _draw_augmentations(records: Sequence[Record], strength: float, camera: bool) -> Image.Image:
    cells: list[Cell] = []
    for row, record in enumerate(records[:_SHOWN]):
        variants = np.stack([record.pixels] * _VARIANTS)
        if strength:
            seed = tf.constant([0, row])
            variants = augment(tf.constant(variants), seed, strength, camera).numpy()
        cells += map(Cell, [record.pixels, *variants])
    title = f"Each image as stored, then augmented as in training (train.augment={strength:g})"
    return draw_grid(cells, title, columns=1 + _VARIANTS)


def _draw_readings(
    records: Sequence[Record], history: Sequence[tuple[int, Validation]]
) -> Image.Image:
    # Most changes come early, so the rows lie closer there.
    places = np.geomspace(1, len(history), _MAX_ROWS).round().astype(int) - 1
    rows = history if len(history) <= _MAX_ROWS else [history[at] for at in np.unique(places)]
    steps = (Caption(f"{step:<6} {result.accuracy:>4.0%}", QUIET) for step, result in rows)
    cells = [Cell(None, [Caption("label"), *steps])]
    scored = (record for record in records if record.key in rows[0][1].examples)
    readings = [(record, [result.examples[record.key] for _, result in rows]) for record in scored]
    for record, texts in sorted(readings, key=lambda each: -len(set(each[1])))[:_SHOWN]:
        captions = [
            Caption(shown(text, False), RIGHT)
            if text == record.text
            else Caption(f"{shown(text, False)}✗", WRONG)
            for text in texts
        ]
        cells.append(Cell(record.pixels, [Caption(shown(record.text, False)), *captions]))
    title = "Validation images whose readings changed most, by step (with the accuracy on all)"
    return draw_grid(cells, title, columns=len(cells))
