"""What a training tells its user and its MLflow run, as it goes."""

import csv
import logging
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from glyphline.learning import pictures
from glyphline.learning.job import Job
from glyphline.learning.validation import Validation
from glyphline.tracking.run import Run

log = logging.getLogger(__name__)

_HISTORY_COLUMNS = ("step", "train_loss", "learning_rate", "val_loss", "val_accuracy", "val_cer")
_FOLDER = "training"
_SECONDS_BETWEEN_PICTURES = 20


class Journal:
    def __init__(self, job: Job, run: Run) -> None:
        self._job, self._run = job, run
        self._examples = pictures.first_examples(job.validation)
        self._rows: list[dict[str, float]] = []
        self._validations: list[tuple[int, Validation]] = []
        self._last_picture = -math.inf

    def announce(self, device: str) -> None:
        job = self._job
        manifest, weights, chosen = job.manifest, job.network().count_params(), asdict(job.plan)
        reasons = {f"train.{name}": reason for name, reason in chosen.pop("reasons").items()}
        used = job.settings.model_dump() | chosen
        log.info(
            "Training %s weights on %s images, on %s.",
            *(f"{weights:,}", f"{manifest.counts['train']:,}", device.removeprefix("/device:")),
        )
        for name, reason in job.plan.reasons.items():
            log.info("Chose train.%s=%s: %s.", name, used[name], reason)
        tags = {f"chosen.{key}": reason for key, reason in (manifest.choices | reasons).items()}
        if start := job.start:
            log.info(
                "Starting from %s, which knows %d of the %d symbols.",
                *(job.settings.start_from, start.known_symbols, len(manifest.alphabet)),
            )
            tags["started_from_run"] = start.trained.info.run_id
        self._run.set_tags({"device": device, **tags})
        self._run.log_params(
            {
                **manifest.params,
                "data": manifest.model_dump(include={"alphabet", "counts", "height", "channels"}),
                "train": used,
                "model": {"weights": weights},
            }
        )
        self._describe(manifest.params | {"train": used}, manifest.choices | reasons)
        self._log_picture(
            pictures.AUGMENTATIONS_FILE,
            lambda path: pictures.draw_augmentations(path, self._examples, job.plan.augment),
        )

    def note_metrics(self, step: int, metrics: dict[str, float]) -> None:
        self._run.log_metrics(metrics, step)
        if "val_loss" in metrics:
            self._rows.append({"step": step, **metrics})

    def note_validation(self, step: int, result: Validation) -> None:
        self._validations.append((step, result))
        if time.monotonic() - self._last_picture >= _SECONDS_BETWEEN_PICTURES:
            self.log_readings()

    def log_readings(self) -> None:
        self._last_picture = time.monotonic()
        self._log_picture(
            pictures.READINGS_FILE,
            lambda path: pictures.draw_readings(path, self._examples, self._validations),
        )

    def write_history(self, path: Path) -> None:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, _HISTORY_COLUMNS)
            writer.writeheader()
            writer.writerows(self._rows)

    def _describe(self, params: dict[str, Any], reasons: dict[str, str]) -> None:
        run, choices = self._run, ""
        for key, reason in reasons.items():
            section, _, name = key.partition(".")
            choices += f"<br>`{key}={str(params[section][name]).lower()}`: {reason}"
        if choices:
            run.describe("Chosen from the data", choices)
        links = {
            "loss": run.link_to_curves("train_loss", "val_loss", scale="log"),
            "validation accuracy": run.link_to_curves("val_accuracy"),
            "readings over time": run.link_to_file(f"{_FOLDER}/{pictures.READINGS_FILE}"),
            "augmentations": run.link_to_file(f"{_FOLDER}/{pictures.AUGMENTATIONS_FILE}"),
        }
        run.describe("Training", ", ".join(f"[{text}]({link})" for text, link in links.items()))

    def _log_picture(self, name: str, draw: Callable[[Path], None]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            draw(path := Path(folder, name))
            self._run.log_file(path, _FOLDER)
