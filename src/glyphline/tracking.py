"""Every call to MLflow.

The store is MLFLOW_TRACKING_URI if that is set, and otherwise `mlflow.db` in the working folder.
"""

import getpass
import logging
import os
import re
import textwrap
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from glyphline.errors import GlyphlineError
from glyphline.reading.model_info import ModelInfo
from glyphline.revision import Revision

# MLflow reads these as it is imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # the default waits for minutes

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from sqlalchemy.exc import SQLAlchemyError  # MLflow lets these through

log = logging.getLogger(__name__)

DEFAULT_EXPERIMENT = "glyphline"
_STORE_FILE = "mlflow.db"
_SERVING_NEEDS = ("automata-lib", "numpy", "onnxruntime", "pandas", "pillow", "pydantic")
_downloading = threading.Lock()  # `_store` sets MLflow's global state


class Run:
    def __init__(self, client: mlflow.MlflowClient, run_id: str, experiment: str) -> None:
        self.id = run_id
        self.experiment = experiment
        self._client = client

    def log_params(self, sections: Mapping[str, Any]) -> None:
        """Nested sections are logged under dotted names, as `-S` spells them."""
        params = [Param(key, str(value)) for key, value in _dotted(sections) if value is not None]
        self._client.log_batch(self.id, params=params)

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        rows = [Metric(key, value, now, step) for key, value in metrics.items()]
        self._client.log_batch(self.id, metrics=rows)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_file(self, path: Path, folder: str | None = None) -> None:
        self._client.log_artifact(self.id, str(path), folder)

    def log_model(self, model: Path, loader: str, example: str, metrics: dict[str, float]) -> str:
        """Log the ONNX file as a model that MLflow can serve, and return the model's id."""
        import pandas

        signature = ModelSignature(
            Schema([ColSpec("string", "image")]),
            Schema([ColSpec("string", "text"), ColSpec("double", "confidence")]),
        )
        # `log_model` works through MLflow's global state, not through a client.
        mlflow.set_experiment(experiment_id=self._client.get_run(self.id).info.experiment_id)
        with mlflow.start_run(self.id), warnings.catch_warnings(action="ignore"):
            logged = mlflow.pyfunc.log_model(
                name="reader",
                loader_module=loader,
                data_path=str(model),
                # The code travels with the model, so that serving needs no glyphline install.
                code_paths=[str(Path(__file__).parent)],
                pip_requirements=[f"{package}=={version(package)}" for package in _SERVING_NEEDS],
                signature=signature,
                input_example=pandas.DataFrame({"image": [example]}),
            )
            mlflow.log_metrics(metrics, model_id=logged.model_id)
        return str(logged.model_id)

    def register(self, model_id: str, name: str, tags: dict[str, str]) -> int:
        """Add a logged model to the registry, and return its version."""
        with suppress(MlflowException):  # it exists; any other failure recurs just below
            self._client.create_registered_model(name)
        added = self._client.create_model_version(
            name, f"models:/{model_id}", self.id, tags, model_id=model_id
        )
        return int(added.version)


@contextmanager
def start_run(experiment: str | None, data_hash: str, revision: Revision | None) -> Iterator[Run]:
    """The run of a new training, marked as failed or killed if the block does not finish."""
    name = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT
    tags = {"data_hash": data_hash}
    if revision:
        tags |= {"mlflow.source.git.commit": revision.commit, "git_dirty": str(revision.dirty)}
    with _store() as client:
        run = _create_run(client, name, tags)
        try:
            yield run
        except BaseException as error:
            with suppress(MlflowException):
                client.set_terminated(
                    run.id, "FAILED" if isinstance(error, Exception) else "KILLED"
                )
            raise
        client.set_terminated(run.id)


@contextmanager
def run_of(model: ModelInfo, data_hash: str) -> Iterator[Run]:
    """The run for what `model` scored on the records with `data_hash`.

    That is the run that trained it. For other records, or in a store that does not have that run,
    it is a run of its own, so that no test score overwrites another.
    """
    with _store() as client:
        if data_hash == model.data_hash and _has_run(client, model.run_id):
            yield Run(client, model.run_id, model.experiment)
            return
        tags = {"trained_in_run": model.run_id, "data_hash": data_hash}
        # Both come from the user's files, and go into a query.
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
        run = _create_run(client, model.experiment, tags)
        client.set_terminated(run.id)
        log.info("Logging to a new MLflow run, which names the training run in its tags.")
        yield run


def download_model(uri: str, folder: Path) -> Path:
    """The ONNX file of a registered model. None of the code stored with it is run."""
    with _downloading:
        if not (os.environ.get("MLFLOW_TRACKING_URI") or Path(_STORE_FILE).is_file()):
            raise GlyphlineError(
                f"There is no {_STORE_FILE} here to look {uri} up in. Run this in the project's "
                "folder, or set MLFLOW_TRACKING_URI."
            )
        with _store():
            mlflow.artifacts.download_artifacts(uri, dst_path=str(folder))
    stored = [path for path in folder.glob("data/*") if path.is_file()]
    if len(stored) != 1:
        raise GlyphlineError(f"{uri} is not a glyphline model. Name one that `register` added.")
    return stored[0]


@contextmanager
def _store() -> Iterator[mlflow.MlflowClient]:
    named = os.environ.get("MLFLOW_TRACKING_URI")
    uri = named or _local_uri()
    try:
        mlflow.set_tracking_uri(uri)
        yield mlflow.MlflowClient(uri)
    except (MlflowException, SQLAlchemyError) as error:
        where = "the store in MLFLOW_TRACKING_URI" if named else _STORE_FILE
        cause = re.sub(r"(?<=://)[^/\s]*@", "", str(error))  # a URL may hold a password
        cause = textwrap.shorten(cause.partition(" with exception")[0].partition("\n")[0], 300)
        raise GlyphlineError(f"MLflow failed with {where}: {cause}") from error
    finally:
        if not named:
            mlflow.set_tracking_uri(None)  # type: ignore[arg-type]  # also out of the environment


def _local_uri() -> str:
    # MLflow caches stores by URI, so the path is absolute, unless a URI would misread it.
    path = Path(_STORE_FILE).resolve().as_posix()
    return f"sqlite:///{_STORE_FILE if set(path) & set('%?#') else path}"


def _has_run(client: mlflow.MlflowClient, run_id: str) -> bool:
    try:
        return bool(client.get_run(run_id).info.lifecycle_stage == "active")
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return False
        raise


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


def _create_run(client: mlflow.MlflowClient, experiment: str, tags: dict[str, str]) -> Run:
    tags = {**tags, "glyphline_version": version("glyphline"), "mlflow.source.name": "glyphline"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    created = client.create_run(_experiment_id(client, experiment), tags=tags)
    return Run(client, created.info.run_id, experiment)


def _dotted(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
