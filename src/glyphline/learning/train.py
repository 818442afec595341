"""From a records folder to a trained Keras model, as one MLflow run."""

import csv
import logging
from dataclasses import asdict
from pathlib import Path

from glyphline import tracking
from glyphline.data.manifest import Manifest
from glyphline.data.summary import SHEET_FILE
from glyphline.errors import GlyphlineError
from glyphline.learning.fit import Fitted
from glyphline.learning.job import Job
from glyphline.learning.settings import TrainSettings
from glyphline.learning.trained import HISTORY_FILE, NETWORK_FILE, Trained
from glyphline.learning.verdict import explanation, outcome
from glyphline.outputs import whole_folder
from glyphline.quiet_tensorflow import tf
from glyphline.reading.model_info import ModelInfo
from glyphline.revision import current_revision
from glyphline.stored import file_sha256

log = logging.getLogger(__name__)

_HISTORY_COLUMNS = ("step", "train_loss", "learning_rate", "val_loss", "val_accuracy", "val_cer")


def train(records: Path, out: Path, settings: TrainSettings) -> Trained:
    job = Job(records, settings)
    manifest, device, revision = job.manifest, choose_device(), current_revision()
    history: list[dict[str, float]] = []

    with (
        whole_folder(out, Trained.FILE, [NETWORK_FILE, HISTORY_FILE]) as folder,
        tracking.start_run(settings.experiment, manifest.data_hash, revision) as run,
        tf.device(device),
    ):
        _announce(job, device, run)
        run.log_file(records / Manifest.FILE)

        def report(step: int, metrics: dict[str, float]) -> None:
            run.log_metrics(metrics, step)
            if "val_loss" in metrics:
                history.append({"step": step, **metrics})

        fitted = job.fit(report)
        _judge(fitted, job, run, picture=records / SHEET_FILE)
        fitted.network.save(folder / NETWORK_FILE)
        _write_history(folder / HISTORY_FILE, history)
        trained = Trained(
            info=ModelInfo(
                alphabet=manifest.alphabet,
                height=manifest.height,
                channels=manifest.channels,
                frame_width=job.plan.frame_width,
                merge_repeated=settings.ctc_merge_repeated,
                run_id=run.id,
                experiment=run.experiment,
                data_hash=manifest.data_hash,
                git_commit=revision.commit if revision else None,
            ),
            network_sha256=file_sha256(folder / NETWORK_FILE),
            best_step=fitted.best_step,
            val_accuracy=fitted.validation.score.accuracy,
        )
        trained.save(folder)
    return trained


def choose_device() -> str:
    """The first GPU if TensorFlow sees one, and the CPU if not."""
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return str(devices[0].name)


def _announce(job: Job, device: str, run: tracking.Run) -> None:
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
    run.set_tags({"device": device, **tags})
    run.log_params(
        {
            **manifest.params,
            "data": manifest.model_dump(include={"alphabet", "counts", "height", "channels"}),
            "train": used,
            "model": {"weights": weights},
        }
    )


def _judge(fitted: Fitted, job: Job, run: tracking.Run, picture: Path) -> None:
    kind = outcome(fitted)
    run.set_tags({"outcome": kind})
    run.log_metrics(
        {
            "best_val_accuracy": fitted.validation.score.accuracy,
            "best_step": fitted.best_step,
            "steps_done": fitted.steps,
            "restarts": fitted.restarts,
        }
    )
    if kind == "learnt":
        return
    message = explanation(fitted, job.manifest.counts["train"], picture)
    if kind == "unlearnt" and job.settings.must_learn:
        raise GlyphlineError(f"{message} No model was saved: train.must_learn=false keeps it.")
    log.warning("%s", message)


def _write_history(path: Path, rows: list[dict[str, float]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, _HISTORY_COLUMNS)
        writer.writeheader()
        writer.writerows(rows)
