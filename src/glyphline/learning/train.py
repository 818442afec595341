"""From a records folder to a trained Keras model, as one MLflow run."""

import logging
from contextlib import ExitStack
from pathlib import Path

from glyphline import interrupts
from glyphline.data.manifest import Manifest
from glyphline.data.summary import SHEET_FILE
from glyphline.learning import resuming
from glyphline.learning.checkpoints import Checkpoint, Checkpoints, Header
from glyphline.learning.fit import Fitted, Hooks, NotLearntError
from glyphline.learning.job import Job
from glyphline.learning.journal import Journal
from glyphline.learning.settings import TrainSettings
from glyphline.learning.trained import HISTORY_FILE, NETWORK_FILE, Trained
from glyphline.learning.verdict import explanation, outcome
from glyphline.outputs import whole_folder
from glyphline.reading.model_info import ModelInfo
from glyphline.revision import Revision, current_revision
from glyphline.stored import file_sha256
from glyphline.tracking.outbox import Outbox
from glyphline.tracking.run import Run
from glyphline.tracking.runs import start_run

log = logging.getLogger(__name__)


def train(records: Path, out: Path, settings: TrainSettings) -> Trained | None:
    """None on a worker other than the chief, which writes and logs nothing."""
    job = Job(records, settings)
    with job.hardware.short_errors():
        if job.hardware.is_chief:
            return _lead(job, records, out)
        with interrupts.immediate():
            resumed, _ = resuming.opened(resuming.agreed(job, None))
            job.fit(Hooks(report=lambda step, metrics: None), resumed)
    return None


def _lead(job: Job, records: Path, out: Path) -> Trained:
    checkpoints, origin, revision = Checkpoints(out), resuming.origin(job), current_revision()
    with ExitStack() as writing:
        # First, as it also keeps other commands away from the checkpoints.
        folder = writing.enter_context(
            whole_folder(out, Trained.FILE, [NETWORK_FILE, HISTORY_FILE])
        )
        last = resuming.agreed(job, checkpoints.newest(origin))
        resumed, notes = resuming.opened(last)
        run_id, step = (last.header.run_id, last.header.step) if last else (None, 0)

        with start_run(job.settings.experiment, job.manifest, revision, run_id) as outbox:
            header = Header(origin=origin, run_id=outbox.run.id, step=step)
            if outbox.run.id != run_id:
                header = header.model_copy(update={"state": last and last.header.state})
                checkpoints.save(Checkpoint(header, last.arrays if last else ()))
            if last:
                log.info("Resuming from step %d, in MLflow run %s.", step, outbox.run.id)
            journal = Journal(job, outbox, notes)
            journal.announce()
            outbox.log_file(Manifest.FILE, (records / Manifest.FILE).read_bytes())
            try:
                seconds = job.settings.checkpoint_seconds
                with resuming.saving(checkpoints, header, notes, seconds) as after_step:
                    hooks = Hooks(journal.note_metrics, journal.note_validation, after_step)
                    fitted = job.fit(hooks, resumed)
                journal.log_readings()
                _judge(fitted, job, outbox, picture=records / SHEET_FILE)
            except NotLearntError:
                checkpoints.remove()
                raise
            journal.write_history(folder / HISTORY_FILE)
            trained = _save(folder, fitted, job, outbox.run, revision)
            writing.close()  # the model is in place before the run counts as finished
            checkpoints.remove()
    return trained


def _save(folder: Path, fitted: Fitted, job: Job, run: Run, revision: Revision | None) -> Trained:
    fitted.network.save(folder / NETWORK_FILE)
    trained = Trained(
        info=ModelInfo(
            alphabet=job.manifest.alphabet,
            height=job.manifest.height,
            channels=job.manifest.channels,
            frame_width=job.plan.frame_width,
            merge_repeated=job.settings.ctc_merge_repeated,
            run_id=run.id,
            experiment=run.experiment,
            data_hash=job.manifest.data_hash,
            git_commit=revision.commit if revision else None,
        ),
        network_sha256=file_sha256(folder / NETWORK_FILE),
        best_step=fitted.best_step,
        val_accuracy=fitted.validation.score.accuracy,
        hard_samples=fitted.hard_samples,
    )
    trained.save(folder)
    return trained


def _judge(fitted: Fitted, job: Job, outbox: Outbox, picture: Path) -> None:
    kind = outcome(fitted)
    outbox.set_tags({"outcome": kind})
    outbox.log_metrics(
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
        raise NotLearntError(f"{message} No model was saved: train.must_learn=false keeps it.")
    log.warning("%s", message)
