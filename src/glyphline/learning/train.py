"""From a records folder to a trained Keras model, as one MLflow run."""

import logging
from pathlib import Path

from glyphline.data.manifest import Manifest
from glyphline.data.summary import SHEET_FILE
from glyphline.errors import GlyphlineError
from glyphline.learning.fit import Fitted
from glyphline.learning.job import Job
from glyphline.learning.journal import Journal
from glyphline.learning.settings import TrainSettings
from glyphline.learning.trained import HISTORY_FILE, NETWORK_FILE, Trained
from glyphline.learning.verdict import explanation, outcome
from glyphline.outputs import whole_folder
from glyphline.quiet_tensorflow import tf
from glyphline.reading.model_info import ModelInfo
from glyphline.revision import current_revision
from glyphline.stored import file_sha256
from glyphline.tracking.run import Run
from glyphline.tracking.runs import start_run

log = logging.getLogger(__name__)


def train(records: Path, out: Path, settings: TrainSettings) -> Trained:
    job = Job(records, settings)
    manifest, device, revision = job.manifest, choose_device(), current_revision()

    with (
        whole_folder(out, Trained.FILE, [NETWORK_FILE, HISTORY_FILE]) as folder,
        start_run(settings.experiment, manifest, revision) as run,
        tf.device(device),
    ):
        journal = Journal(job, run)
        journal.announce(device)
        run.log_file(records / Manifest.FILE)
        fitted = job.fit(journal.note_metrics, journal.note_validation)
        journal.log_readings()
        _judge(fitted, job, run, picture=records / SHEET_FILE)
        fitted.network.save(folder / NETWORK_FILE)
        journal.write_history(folder / HISTORY_FILE)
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
            hard_samples=fitted.hard_samples,
        )
        trained.save(folder)
    return trained


def choose_device() -> str:
    """The first GPU if TensorFlow sees one, and the CPU if not."""
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return str(devices[0].name)


def _judge(fitted: Fitted, job: Job, run: Run, picture: Path) -> None:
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
