"""Starting an MLflow run, recording how it ended, and finding a model's run again."""

import getpass
import hashlib
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import mlflow
import psutil
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

from glyphline.core.errors import GlyphlineError
from glyphline.core.project import DVC_EXPERIMENT
from glyphline.model_info import ModelInfo
from glyphline.records.manifest import Manifest
from glyphline.tracking.outbox import Outbox, discard_unsent, send_unsent
from glyphline.tracking.run import VIEW, Run, active_run, now_ms
from glyphline.tracking.store import create_experiment, open_store, short_cause, store_lock
from glyphline.versioning.repository import Revision

log = logging.getLogger(__name__)

_DEFAULT_EXPERIMENT = "glyphline"
_PROCESS_TAG = "mlflow.glyphline.process"  # the UI hides tags that start so
_MODEL_TAG = "model_sha256"
_SECONDS_BETWEEN_SAMPLES = 5  # of the machine's load


@contextmanager
def start_run(
    experiment: str | None,
    records: Path,
    manifest: Manifest,
    revision: Revision | None,
    resumed_id: str | None,
) -> Iterator[Outbox]:
    """The run of a training, marked as failed or killed if the block does not finish.

    It is the one with `resumed_id`, if the store has that. The caller then logs everything again.
    """
    name = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or _DEFAULT_EXPERIMENT
    tags = {"data_hash": manifest.data_hash, _PROCESS_TAG: f"{_machine()} {os.getpid()}"}
    if revision:
        tags |= {"mlflow.source.git.commit": revision.commit, "git_dirty": str(revision.dirty)}
    with open_store() as client:
        if resumed_id:
            discard_unsent(resumed_id)
        _end_abandoned(client, name)
        if earlier := resumed_id and active_run(client, resumed_id):
            name = client.get_experiment(earlier.info.experiment_id).name
            run = Run(client, earlier.info.run_id, name)
            run.reopen(tags | _dvc_tags())
        else:
            if resumed_id:
                log.warning("The store lacks the run so far, so a new one gets its curves.")
            run = _create_run(client, name, manifest.name, tags)
            run.log_dataset(records, manifest, "training")
        started_ms = run.info.start_time
        outbox = Outbox(run, resumed=bool(earlier))
        try:
            with _system_metrics(outbox, started_ms):
                yield outbox
        except Exception as error:
            outbox.close("FAILED", short_cause(error) or type(error).__name__)
            raise
        except BaseException:
            outbox.close("KILLED", "It was interrupted.")
            raise
        outbox.close("FINISHED")


@contextmanager
def run_of(model: ModelInfo, file_sha256: str, data_hash: str, data_name: str) -> Iterator[Run]:
    """The run for what `model` scored on the records with `data_hash`.

    That is the run that trained it. For other records, for a second export, or in a store that does
    not have that run, it is a run of its own, so that no test score overwrites another.
    """
    with open_store() as client:
        if send_unsent(client, model.run_id):
            log.info("Sent what the training could not log.")
        if data_hash == model.data_hash and _claim(client, model.run_id, file_sha256):
            yield Run(client, model.run_id, model.experiment)
            return
        tags = {"trained_in_run": model.run_id, "data_hash": data_hash, _MODEL_TAG: file_sha256}
        # They come from the user's files, and go into a query.
        if not all(value.isalnum() for value in tags.values()):
            raise GlyphlineError("The run id or data hash is damaged. Redo the earlier stages.")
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
def check_run(model: ModelInfo, kind: str) -> Iterator[Run]:
    """A new run for a check of `model`, in an experiment of its own, as such runs are many."""
    with open_store() as client:
        tags = {"trained_in_run": model.run_id}
        run, status = _create_run(client, f"{model.experiment}-{kind}", kind, tags), "FAILED"
        try:
            yield run
            status = "FINISHED"
        finally:
            client.set_terminated(run.id, status)


def link_to_runs(client: mlflow.MlflowClient) -> str:
    """Within the UI, to the experiment that was trained in last."""
    ids = [experiment.experiment_id for experiment in client.search_experiments()]
    newest = client.search_runs(ids, "tags.data_hash LIKE '%'", max_results=1) if ids else []
    return f"#/experiments{f'/{newest[0].info.experiment_id}/runs' if newest else ''}?{VIEW}"


@contextmanager
def _system_metrics(outbox: Outbox, started_ms: int) -> Iterator[None]:
    """Log the machine's load. A step is a second of the run, so a resumed run repeats none."""
    # Only its gauges: its own thread waits for the store, and ends at the first failure.
    gauges, done = SystemMetricsMonitor(outbox.run.id).monitors, threading.Event()

    def sample() -> None:
        last, finished = -1, False
        while not finished:
            finished = done.wait(_SECONDS_BETWEEN_SAMPLES)
            metrics: dict[str, float] = {}
            for gauge in gauges:
                gauge.collect_metrics()
                metrics |= {f"system/{k}": v for k, v in gauge.aggregate_metrics().items()}
                gauge.clear_metrics()
            outbox.log_metrics(metrics, last := max(last + 1, (now_ms() - started_ms) // 1000))

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()


def _end_abandoned(client: mlflow.MlflowClient, experiment: str) -> None:
    """After `kill -9`, only a later process on the same machine can tell that a run is over."""
    query = "attributes.status = 'RUNNING'"
    for found in client.search_runs([_experiment_id(client, experiment)], query):
        if send_unsent(client, found.info.run_id):  # it has ended, unknown to the store
            continue
        machine, _, process = found.data.tags.get(_PROCESS_TAG, "").partition(" ")
        if machine == _machine() and process.isdecimal() and not psutil.pid_exists(int(process)):
            run_id = found.info.run_id
            # It may have ended by itself since the search.
            if client.get_run(run_id).info.status == "RUNNING":
                Run(client, run_id, experiment).end("KILLED", "Its process is gone.")


def _machine() -> str:
    """Containers may share a host name, and still not see each other's processes."""
    namespace = 0
    with suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino  # noqa: PTH116
    return hashlib.sha256(f"{socket.gethostname()} {namespace}".encode()).hexdigest()[:16]


def _claim(client: mlflow.MlflowClient, run_id: str, file_sha256: str) -> bool:
    """A training's run holds the scores of the first file that asks."""
    if not (found := active_run(client, run_id)):
        return False
    if _MODEL_TAG not in found.data.tags:
        client.set_tag(run_id, _MODEL_TAG, file_sha256)
    return bool(found.data.tags.get(_MODEL_TAG, file_sha256) == file_sha256)


def _experiment_id(client: mlflow.MlflowClient, name: str) -> str:
    if (experiment := client.get_experiment_by_name(name)) is None:
        try:
            return create_experiment(client, name)
        except MlflowException:  # another process may have been first
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    if experiment.lifecycle_stage != "active":
        raise GlyphlineError(
            f"The MLflow experiment {name!r} was deleted. Set train.experiment to another name, or "
            f"run `mlflow experiments restore --experiment-id {experiment.experiment_id}`."
        )
    return str(experiment.experiment_id)


def _dvc_tags() -> dict[str, str]:
    return {"dvc_experiment": name} if (name := os.environ.get(DVC_EXPERIMENT)) else {}


def _create_run(
    client: mlflow.MlflowClient, experiment: str, subject: str, tags: dict[str, str]
) -> Run:
    tags = {**tags, "glyphline_version": version("glyphline"), "mlflow.source.name": "glyphline"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    experiment_id = _experiment_id(client, experiment)
    with store_lock():
        name = f"{subject} #{_next_number(client, experiment_id)}"
        created = client.create_run(experiment_id, tags=tags | _dvc_tags(), run_name=name)
    return Run(client, created.info.run_id, experiment)


def _next_number(client: mlflow.MlflowClient, experiment_id: str) -> int:
    """Counts on from the newest run that still has its number, deleted or not."""
    query = "attributes.run_name LIKE '% #%'"
    newest = client.search_runs([experiment_id], query, ViewType.ALL, max_results=20)
    numbers = (found.info.run_name.rpartition("#")[2] for found in newest)
    return 1 + max((int(number) for number in numbers if number.isdecimal()), default=0)
