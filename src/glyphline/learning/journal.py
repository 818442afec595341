"""What a training tells its user and its MLflow run, as it goes."""

import csv
import io
import logging
import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from glyphline.learning import pictures
from glyphline.learning.job import Job
from glyphline.learning.validation import Validation
from glyphline.tracking.outbox import Outbox
from glyphline.tracking.run import now_ms

log = logging.getLogger(__name__)

_HISTORY_COLUMNS = ("step", "train_loss", "learning_rate", "val_loss", "val_accuracy", "val_cer")
_FOLDER = "training"
_SECONDS_BETWEEN_PICTURES = 20


@dataclass
class Notes:
    """A checkpoint holds them, so that a resumed run can fill any gap in its curves."""

    metrics: list[tuple[dict[str, float], int, int]] = field(default_factory=list)  # step, time
    validations: list[tuple[int, Validation]] = field(default_factory=list)


class Journal:
    def __init__(self, job: Job, outbox: Outbox, notes: Notes) -> None:
        self._job, self._outbox, self._notes = job, outbox, notes
        self._examples = pictures.first_examples(job.validation)
        self._last_picture = -math.inf

    def announce(self) -> None:
        job = self._job
        manifest, weights, chosen = job.manifest, job.network().count_params(), asdict(job.plan)
        reasons = {f"train.{name}": reason for name, reason in chosen.pop("reasons").items()}
        used = job.settings.model_dump(exclude={"checkpoint_seconds"}) | chosen
        log.info(
            "Training %s weights on %s images, on %s.",
            *(f"{weights:,}", f"{manifest.counts['train']:,}", job.hardware),
        )
        for name, reason in job.plan.reasons.items():
            log.info("Chose train.%s=%s: %s.", name, str(used[name]).lower(), reason)
        tags = {f"chosen.{key}": reason for key, reason in (manifest.choices | reasons).items()}
        if start := job.start:
            log.info(
                "Starting from %s, which knows %d of the %d symbols.",
                *(job.settings.start_from, start.known_symbols, len(manifest.alphabet)),
            )
            tags["started_from_run"] = start.trained.info.run_id
        hardware = job.hardware
        tags |= {"device": ", ".join(hardware.devices), "workers": str(hardware.place.workers)}
        self._outbox.set_tags(tags | ({"gpu": ", ".join(hardware.names)} if hardware.names else {}))
        self._outbox.log_params(
            {
                **manifest.params,
                "data": manifest.model_dump(include={"alphabet", "counts", "height", "channels"}),
                "train": used,
                "model": {"weights": weights},
            }
        )
        self._describe(manifest.params | {"train": used}, manifest.choices | reasons)
        picture = pictures.draw_augmentations(self._examples, job.plan.augment)
        self._log_picture(pictures.AUGMENTATIONS_FILE, picture)
        for noted in self._notes.metrics:
            self._outbox.log_metrics(*noted)

    def note_metrics(self, step: int, metrics: dict[str, float]) -> None:
        self._notes.metrics.append(noted := (metrics, step, now_ms()))
        self._outbox.log_metrics(*noted)

    def note_validation(self, step: int, result: Validation) -> None:
        self._notes.validations.append((step, result))
        due = time.monotonic() - self._last_picture >= _SECONDS_BETWEEN_PICTURES
        if due and not self._outbox.failing:
            self.log_readings()

    def log_readings(self) -> None:
        self._last_picture = time.monotonic()
        picture = pictures.draw_readings(self._examples, self._notes.validations)
        self._log_picture(pictures.READINGS_FILE, picture)

    def write_history(self, path: Path) -> None:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, _HISTORY_COLUMNS)
            writer.writeheader()
            rows = ({"step": step, **metrics} for metrics, step, _ in self._notes.metrics)
            writer.writerows(row for row in rows if "val_loss" in row)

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
        self._outbox.log_file(name, file.getvalue(), _FOLDER)
