"""Writing to one run."""

import base64
import json
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import mlflow
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunInfo, RunTag
from mlflow.exceptions import MlflowException

from glyphline.records.manifest import Manifest
from glyphline.tracking.store import is_absence

DESCRIPTION = "mlflow.note.content"

_DIGEST_LENGTH, _MAX_PARAM_LENGTH = 12, 6000
_CAUSE_TAG, _NO_MODEL = "stopped_because", "No model"
VIEW = "workflowType=machine_learning"  # or the UI shows its GenAI menus


class Run:
    def __init__(self, client: mlflow.MlflowClient, run_id: str, experiment: str) -> None:
        self.client = client
        self.id = run_id
        self.experiment = experiment
        self.refusals: set[str] = set()  # that the user has been told of

    def log_params(self, params: Mapping[str, str]) -> None:
        self.client.log_batch(self.id, params=[Param(*pair) for pair in params.items()])

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0, time_ms: int = 0) -> None:
        rows = [Metric(key, value, time_ms or now_ms(), step) for key, value in metrics.items()]
        self.client.log_batch(self.id, metrics=rows)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_file(self, path: Path, folder: str | None = None) -> None:
        self.client.log_artifact(self.id, str(path), folder)

    def log_base64(self, name: str, content: str, folder: str | None) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, Path(name).name)).write_bytes(base64.b64decode(content))
            self.log_file(path, folder)

    def file(self, name: str) -> bytes | None:
        """One that was logged outside any folder."""
        if name not in (found.path for found in self.client.list_artifacts(self.id)):
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self.client.download_artifacts(self.id, name, scratch)).read_bytes()

    def log_dataset(self, records: Path, manifest: Manifest, context: str) -> None:
        profile = {"num_rows": sum(manifest.counts.values()), "splits": manifest.counts}
        profile |= {"made_from": manifest.source_name} if manifest.source_name else {}
        dataset = Dataset(
            name=manifest.name,
            digest=manifest.data_hash[:_DIGEST_LENGTH],
            source_type="local",
            source=json.dumps({"uri": str(records.resolve())}),
            profile=json.dumps(profile),
        )
        tags = [InputTag("mlflow.data.context", context)]
        self.client.log_inputs(self.id, [DatasetInput(dataset, tags)])

    def describe(self, heading: str, line: str) -> None:
        before = self.client.get_run(self.id).data.tags.get(DESCRIPTION)
        self.set_tags({DESCRIPTION: with_paragraph(before, f"**{heading}:** ", line)})

    def end(self, status: str, cause: str | None, time_ms: int | None = None) -> None:
        if cause:
            self.set_tags({_CAUSE_TAG: cause})
            self.describe(_NO_MODEL, f"training did not finish. The `{_CAUSE_TAG}` tag says why.")
        else:
            self._forget_stop()
        self.client.set_terminated(self.id, status, time_ms)

    def reopen(self, tags: Mapping[str, str]) -> None:
        self.set_tags(tags)
        self._forget_stop()
        self.client.update_run(self.id, status="RUNNING")

    def logged(self) -> tuple[set[str], set[tuple[str, int]]]:
        """The parameters' names, and each metric's steps, apart from the system metrics."""
        data = self.client.get_run(self.id).data
        keys = (key for key in data.metrics if not key.startswith("system/"))
        points = (point for key in keys for point in self.client.get_metric_history(self.id, key))
        return set(data.params), {(point.key, point.step) for point in points}

    def link_to_file(self, path: str) -> str:
        """Within the UI, for a description."""
        return f"#/experiments/{self.experiment_id}/runs/{self.id}/artifacts/{path}?{VIEW}"

    def link_to_curves(self, *metrics: str, scale: str = "linear") -> str:
        """Likewise, to one chart of them all."""
        ids = {"runs": [self.id], "experiments": [self.experiment_id]}
        lists = ids | {"plot_metric_keys": metrics}
        query = {key: json.dumps(value) for key, value in {**lists, "metric": metrics[0]}.items()}
        axes = f"x_axis=step&y_axis_scale={scale}"
        return f"#/metric?{urlencode(query, quote_via=quote)}&{axes}&{VIEW}"

    @cached_property
    def info(self) -> RunInfo:
        """As it was when first asked for."""
        return self.client.get_run(self.id).info

    @property
    def experiment_id(self) -> str:
        return str(self.info.experiment_id)

    def _forget_stop(self) -> None:
        if _CAUSE_TAG in (tags := self.client.get_run(self.id).data.tags):
            said = rf"^\*\*{_NO_MODEL}:.*\s*"
            self.set_tags({DESCRIPTION: re.sub(said, "", tags.get(DESCRIPTION, ""), flags=re.M)})
            self.client.delete_tag(self.id, _CAUSE_TAG)


def active_run(client: mlflow.MlflowClient, run_id: str) -> mlflow.entities.Run | None:
    try:
        found = client.get_run(run_id)
    except MlflowException as error:
        # A server with logins does not tell a run that it lacks from one that is not ours.
        if is_absence(error) or error.error_code == "PERMISSION_DENIED":
            return None
        raise
    return found if found.info.lifecycle_stage == "active" else None


def now_ms() -> int:
    return int(time.time() * 1000)


def flat_params(sections: Mapping[str, Any]) -> dict[str, str]:
    """Under dotted names, as `-S` spells them."""
    return {key: _truncated(str(value)) for key, value in _dotted(sections) if value is not None}


def with_paragraph(description: str | None, start: str, line: str) -> str:
    """Sets the paragraph with this `start`, and leaves the rest, which a user may have written.

    A new one goes last, but with links first and with no gap below: until the UI's "Show more" is
    pressed, only the top 40 pixels take clicks. It is Markdown: `line` must hold no user's text.
    """
    own = re.compile(rf"^{re.escape(start)}.*", re.MULTILINE)
    text, replaced = own.subn(lambda _: start + line, description or "")
    if replaced:
        return text
    return (f"{start}{line}\n{text}" if "](" in line else f"{text}\n\n{start}{line}").strip()


def _truncated(value: str) -> str:
    """MLflow cuts a longer one short in silence, or refuses all that come with it."""
    end = f"… ({len(value):,} characters in all)"
    return value if len(value) <= _MAX_PARAM_LENGTH else value[: _MAX_PARAM_LENGTH - len(end)] + end


def _dotted(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
