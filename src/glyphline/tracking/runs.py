"""Starting a run, ending it truthfully, and finding it again."""

import getpass
import hashlib
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

import mlflow
import psutil
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

from glyphline.data.manifest import Manifest
from glyphline.errors import GlyphlineError
from glyphline.reading.model_info import ModelInfo
from glyphline.revision import Revision
from glyphline.tracking.run import Run
from glyphline.tracking.store import is_absence, open_store, short_cause

log = logging.getLogger(__name__)

DEFAULT_EXPERIMENT = "glyphline"

_PROCESS = "mlflow.glyphline.process"  # the UI hides tags that start so
_MODEL = "model_sha256"
_SECONDS_BETWEEN_SAMPLES = 5


@contextmanager
def start_run(
    experiment: str | None, manifest: Manifest, revision: Revision | None
) -> Iterator[Run]:
    """The run of a new training, marked as failed or killed if the block does not finish."""
    name = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT
    tags = {"data_hash": manifest.data_hash, _PROCESS: f"{_machine()} {os.getpid()}"}
    if revision:
        tags |= {"mlflow.source.git.commit": revision.commit, "git_dirty": str(revision.dirty)}
    with open_store() as client:
        _end_abandoned(client, name)
        run = _create_run(client, name, manifest.name, tags)
        try:
            run.log_dataset(manifest, "training")
            with _system_metrics(run):
                yield run
        except BaseException as error:
            with suppress(MlflowException):
                if isinstance(error, Exception):
                    _end(run, "FAILED", short_cause(error) or type(error).__name__)
                else:
                    _end(run, "KILLED", "It was interrupted.")
            raise
        client.set_terminated(run.id)


@contextmanager
def run_of(model: ModelInfo, file_sha256: str, data_hash: str, data_name: str) -> Iterator[Run]:
    """The run for what `model` scored on the records with `data_hash`.

    That is the run that trained it. For other records, for a second export, or in a store that does
    not have that run, it is a run of its own, so that no test score overwrites another.
    """
    with open_store() as client:
        if data_hash == model.data_hash and _claim(client, model.run_id, file_sha256):
            yield Run(client, model.run_id, model.experiment)
            return
        tags = {"trained_in_run": model.run_id, "data_hash": data_hash, _MODEL: file_sha256}
        # They come from the user's files, and go into a query.
        if not all(value.isalnum() for value in tags.values()):
            raise GlyphlineError(
                "The run id or data hash is damaged. Run the earlier stages again."
            )
        query = " and ".join(f"tags.{key} = '{value}'" for key, value in tags.items())
        if found := client.search_runs([_experiment_id(client, model.experiment)], query):
            yield Run(client, found[0].info.run_id, model.experiment)
            return
        if model.git_commit:
            tags["mlflow.source.git.commit"] = model.git_commit
        run = _create_run(client, model.experiment, f"test on {data_name}", tags)
        client.set_terminated(run.id)
        log.info("Logging to a new MLflow run, which names the training run in its tags.")
        yield run


@contextmanager
def _system_metrics(run: Run) -> Iterator[None]:
    monitor = SystemMetricsMonitor(run.id, _SECONDS_BETWEEN_SAMPLES)
    monitor.start()
    try:
        yield
    finally:
        monitor.finish()
    # Its thread drops the last sample, which in a short run is the only one.
    monitor.collect_metrics()
    monitor.publish_metrics(monitor.aggregate_metrics())
    monitor.mlflow_logger.flush()


def _end(run: Run, status: str, cause: str) -> None:
    run.set_tags({"stopped_because": cause})
    run.describe("No model", "training did not finish. The `stopped_because` tag says why.")
    run.client.set_terminated(run.id, status)


def _end_abandoned(client: mlflow.MlflowClient, experiment: str) -> None:
    """After `kill -9`, only a later process on the same machine can tell that a run is over."""
    query = "attributes.status = 'RUNNING'"
    for found in client.search_runs([_experiment_id(client, experiment)], query):
        machine, _, process = found.data.tags.get(_PROCESS, "").partition(" ")
        if machine == _machine() and process.isdecimal() and not psutil.pid_exists(int(process)):
            _end(Run(client, found.info.run_id, experiment), "KILLED", "Its process is gone.")


def _machine() -> str:
    """Containers may share a host name, and still not see each other's processes."""
    namespace = 0
    with suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino  # noqa: PTH116
    return hashlib.sha256(f"{socket.gethostname()} {namespace}".encode()).hexdigest()[:16]


def _claim(client: mlflow.MlflowClient, run_id: str, file_sha256: str) -> bool:
    """A training's run holds the scores of the first file that asks."""
    try:
        found = client.get_run(run_id)
    except MlflowException as error:
        if is_absence(error):
            return False
        raise
    if found.info.lifecycle_stage != "active":
        return False
    if _MODEL not in found.data.tags:
        client.set_tag(run_id, _MODEL, file_sha256)
    return bool(found.data.tags.get(_MODEL, file_sha256) == file_sha256)


def _experiment_id(client: mlflow.MlflowClient, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        return str(client.create_experiment(name))
    if experiment.lifecycle_stage != "active":
        raise GlyphlineError(
            f"The MLflow experiment {name!r} was deleted. Set train.experiment to another name, or "
            f"run `mlflow experiments restore --experiment-id {experiment.experiment_id}`."
        )
    return str(experiment.experiment_id)


def _create_run(
    client: mlflow.MlflowClient, experiment: str, subject: str, tags: dict[str, str]
) -> Run:
    tags = {**tags, "glyphline_version": version("glyphline"), "mlflow.source.name": "glyphline"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    experiment_id = _experiment_id(client, experiment)
    name = f"{subject} #{_next_number(client, experiment_id)}"
    created = client.create_run(experiment_id, tags=tags, run_name=name)
    return Run(client, created.info.run_id, experiment)


def _next_number(client: mlflow.MlflowClient, experiment_id: str) -> int:
    """Counts on from the newest run that still has its number, deleted or not."""
    query = "attributes.run_name LIKE '% #%'"
    newest = client.search_runs([experiment_id], query, ViewType.ALL, max_results=20)
    numbers = (found.info.run_name.rpartition("#")[2] for found in newest)
    return 1 + max((int(number) for number in numbers if number.isdecimal()), default=0)
