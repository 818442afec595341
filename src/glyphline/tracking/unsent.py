"""What a training could not log, kept in a file until the store is back."""

import logging
from pathlib import Path
from typing import Any, Literal

import mlflow
from mlflow.exceptions import MlflowException
from pydantic import BaseModel

from glyphline.core.errors import GlyphlineError
from glyphline.core.outputs import atomic_file, ignored_folder, remove_ignored_folder
from glyphline.core.progress import tracked
from glyphline.core.project import home
from glyphline.core.stored import VersionedJson
from glyphline.tracking.run import Run, active_run
from glyphline.tracking.store import has_store, open_store, short_cause

log = logging.getLogger(__name__)

FOLDER = "mlflow-unsent"

Method = Literal["log_params", "log_metrics", "set_tags", "log_base64", "describe", "end"]


class Call(BaseModel, frozen=True):
    """Of a method of `Run`, whose name is stored. Making it twice does no harm."""

    method: Method
    arguments: tuple[Any, ...]

    def send(self, run: Run) -> None:
        try:
            getattr(run, self.method)(*self.arguments)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            # It would be refused every time, and must not hold up the rest.
            if (cause := short_cause(error)) not in run.refusals:
                run.refusals.add(cause)
                log.warning("MLflow refused part of the log: %s", cause)


class Unsent(VersionedJson):
    WRITER = "train"

    format_version: int = 1
    run_id: str
    experiment: str
    calls: list[Call]


def keep_unsent(run: Run, calls: list[Call]) -> None:
    try:
        ignored_folder(home() / FOLDER)
        with atomic_file(_file(run.id), ".json", Unsent.own) as path:
            Unsent(run_id=run.id, experiment=run.experiment, calls=calls).write(path)
    except (OSError, GlyphlineError) as error:
        log.warning("Part of the log reached neither MLflow nor %s: %s", FOLDER, error)
    else:
        cure = "When the store is back, run `glyphline send`."
        log.warning("Part of the log did not reach MLflow, and is kept in %s. %s", FOLDER, cure)


def send_all() -> list[str]:
    """Returns the ids of the runs that are now whole."""
    if not (files := sorted((home() / FOLDER).glob("[0-9a-f]" * 32 + ".json"))):
        return []
    sent = []
    if has_store():
        with open_store() as client:
            sent = [file.stem for file in files if send(client, file.stem)]
    if strange := [file for file in files if file.stem not in sent]:
        raise GlyphlineError(
            f"Sent {len(sent)} of {len(files)} log(s): the store lacks the run of "
            f"{FOLDER}/{strange[0].name}. Set MLFLOW_TRACKING_URI as it was for that training."
        )
    return sent


def send(client: mlflow.MlflowClient, run_id: str) -> bool:
    """False if nothing is kept for that run, or the store does not have it."""
    if not (run_id.isalnum() and (file := _file(run_id)).is_file() and active_run(client, run_id)):
        return False
    unsent = Unsent.parse(file.read_bytes(), file)
    run = Run(client, run_id, unsent.experiment)
    files_last = sorted(unsent.calls, key=lambda call: call.method == "log_base64")
    for call in tracked(files_last, "sending", len(files_last)):
        call.send(run)
    discard(run_id)
    return True


def discard(run_id: str) -> None:
    if Unsent.own(_file(run_id)):
        _file(run_id).unlink(missing_ok=True)
    remove_ignored_folder(home() / FOLDER)


def _file(run_id: str) -> Path:
    return home() / FOLDER / f"{run_id}.json"
