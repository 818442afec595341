"""What a training tells its user and its MLflow run, as it goes."""

import io
import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from glyphline.core.scores import Candidate
from glyphline.core.starts import start_name
from glyphline.files.spreadsheets import write_csv
from glyphline.model.trained import HISTORY_COLUMNS
from glyphline.pipeline.train import pictures
from glyphline.pipeline.train.diagnostics import outcome
from glyphline.pipeline.train.setup import Setup
from glyphline.pipeline.train.train_state import TrainState
from glyphline.records.manifest import Manifest
from glyphline.tracking.outbox import Outbox

T = TypeVar("T")

log = logging.getLogger(__name__)

_FOLDER, _TEACHER = "training", "teacher"
_SECONDS_BETWEEN_PICTURES = 20


class RunLogger:
    """A teacher shares its student's run, with `teacher` before each name."""

    def __init__(self, setup: Setup, outbox: Outbox) -> None:
        self._setup, self._outbox = setup, outbox
        self._examples = pictures.first_examples(setup.validation)
        self._metrics_logged, self._last_picture = 0, -math.inf

    def announce(self, records: Path, weights: int) -> None:
        setup, outbox = self._setup, self._outbox
        manifest, hardware, chosen = setup.manifest, setup.hardware, asdict(setup.plan)
        reasons = {f"train.{name}": reason for name, reason in chosen.pop("reasons").items()}
        used = setup.settings.model_dump(exclude={"checkpoint_seconds"}) | chosen
        named = setup.settings.start_from
        used |= {"both_ways_up": setup.look.both_ways_up}
        used |= {"start_from": start_name(named) if named else setup.start.kind}
        images, taught = f"{manifest.counts['train']:,} images", setup.lesson
        if taught and taught.labels:
            images += f" and {len(taught.labels):,} model-labelled ones"
        role = "the teacher's " if setup.teaches else "the student's " if taught else ""
        log.info("Training %s%s weights on %s, on %s.", role, f"{weights:,}", images, hardware)
        for name, reason in setup.plan.reasons.items():
            log.info("Chose train.%s=%s: %s.", name, str(used[name]).lower(), reason)
        tags: dict[str, str] = {}
        if (start := setup.start).symbols:
            known = len(set(manifest.alphabet) & set(start.symbols))
            name = "the built-in base" if start.kind == "builtin" else used["start_from"]
            log.info(
                "Starting from %s, which knows %d of the %d symbols.",
                *(name, known, len(manifest.alphabet)),
            )
            tags |= {"started_from_sha256": str(start.sha256)}
            tags |= {"started_from_run": start.run_id} if start.run_id else {}
        if start.pretrained:
            outbox.set_tags({f"pretrained_{key}": value for key, value in start.pretrained})
        if setup.teaches:
            outbox.set_tags(self._named(tags))
            outbox.log_params({_TEACHER: used})
            return

        tags |= {f"chosen.{key}": reason for key, reason in (manifest.choices | reasons).items()}
        tags |= {"device": ", ".join(hardware.devices), "workers": str(hardware.rank.workers)}
        outbox.set_tags(tags | ({"gpu": ", ".join(hardware.names)} if hardware.names else {}))
        params = manifest.params | {"train": used}
        data = manifest.model_dump(include={"alphabet", "counts", "height", "channels"})
        if taught:
            data |= {"unlabelled": taught.offered, "model_labelled": len(taught.labels)}
        outbox.log_params(params | {"data": data, "model": {"weights": weights}})
        self._describe(params, manifest.choices | reasons)
        camera = setup.plan.camera or setup.plan.head
        picture = pictures.draw_augmentations(self._examples, setup.plan.augment, camera)
        self._log_picture(pictures.AUGMENTATIONS_FILE, picture)
        outbox.log_file(Manifest.FILE, (records / Manifest.FILE).read_bytes())

    def log_news(self, state: TrainState, _: object = None) -> None:
        """All that it has yet to log, which after resuming is everything."""
        for metrics, step, time_ms in state.metrics[self._metrics_logged :]:
            self._outbox.log_metrics(self._named(metrics), step, time_ms)
        self._metrics_logged = len(state.metrics)
        validated = state.validations and state.validations[-1][0] == state.steps
        due = time.monotonic() - self._last_picture >= _SECONDS_BETWEEN_PICTURES
        if validated and due and not self._outbox.failing:
            self._log_readings(state)

    def conclude(self, state: TrainState) -> None:
        self.log_news(state)
        self._log_readings(state)
        self._outbox.set_tags(self._named({"outcome": str(outcome(state))}))
        if state.skipped:
            advice = "If they are many, set train.mixed_precision=false."
            log.warning(
                "%d step(s) overflowed in float16, and were left out. %s", state.skipped, advice
            )
        step, accuracy = state.kept.step, state.kept.validation.score.accuracy
        best = {"best_val_accuracy": accuracy, "best_step": step}
        done = {"steps_done": state.steps, "restarts": state.restarts}
        self._outbox.log_metrics(self._named(best | done))

    def _named(self, values: Mapping[str, T]) -> dict[str, T]:
        prefix = f"{_TEACHER}_" if self._setup.teaches else ""
        return {prefix + key: value for key, value in values.items()}

    def _log_readings(self, state: TrainState) -> None:
        self._last_picture = time.monotonic()
        picture = pictures.draw_readings(self._examples, state.validations)
        self._log_picture(pictures.READINGS_FILE, picture)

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
            "readings over time": run.link_to_file(f"{_FOLDER}/{pictures.READINGS_FILE}"),
            "augmentations": run.link_to_file(f"{_FOLDER}/{pictures.AUGMENTATIONS_FILE}"),
        }
        line = ", ".join(f"[{text}]({link})" for text, link in links.items())
        self._outbox.describe("Training", line)

    def _log_picture(self, name: str, picture: Image.Image) -> None:
        picture.save(file := io.BytesIO(), "PNG")
        self._outbox.log_file(name, file.getvalue(), _TEACHER if self._setup.teaches else _FOLDER)


def log_comparison(outbox: Outbox, compared: Sequence[Candidate], labels: Path) -> None:
    if compared:
        outbox.describe("Compared", "".join(f"<br>{candidate}" for candidate in compared))
    if labels.exists():
        outbox.log_file(labels.name, labels.read_bytes(), _FOLDER)


def write_history(path: Path, state: TrainState) -> None:
    rows = (values | {"step": step} for values, step, _ in state.metrics if "val_loss" in values)
    write_csv(path, HISTORY_COLUMNS, ([row[name] for name in HISTORY_COLUMNS] for row in rows))
