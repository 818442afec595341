"""Writing to one run."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import mlflow
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from glyphline.data.manifest import Manifest

DESCRIPTION = "mlflow.note.content"

_DIGEST_LENGTH = 12
_VIEW = "workflowType=machine_learning"  # or the UI shows its GenAI menus


class Run:
    def __init__(self, client: mlflow.MlflowClient, run_id: str, experiment: str) -> None:
        self.client = client
        self.id = run_id
        self.experiment = experiment

    def log_params(self, sections: Mapping[str, Any]) -> None:
        """Nested sections are logged under dotted names, as `-S` spells them."""
        params = [Param(key, str(value)) for key, value in _dotted(sections) if value is not None]
        self.client.log_batch(self.id, params=params)

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        rows = [Metric(key, value, now, step) for key, value in metrics.items()]
        self.client.log_batch(self.id, metrics=rows)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_file(self, path: Path, folder: str | None = None) -> None:
        self.client.log_artifact(self.id, str(path), folder)

    def log_dataset(self, manifest: Manifest, context: str) -> None:
        profile = {"num_rows": sum(manifest.counts.values()), "splits": manifest.counts}
        dataset = Dataset(
            name=manifest.name,
            digest=manifest.data_hash[:_DIGEST_LENGTH],
            source_type="local",
            source=json.dumps({"uri": manifest.source_name or manifest.name}),
            profile=json.dumps(profile),
        )
        tags = [InputTag("mlflow.data.context", context)]
        self.client.log_inputs(self.id, [DatasetInput(dataset, tags)])

    def describe(self, heading: str, line: str) -> None:
        before = self.client.get_run(self.id).data.tags.get(DESCRIPTION)
        self.set_tags({DESCRIPTION: with_paragraph(before, f"**{heading}:** ", line)})

    def link_to_file(self, path: str) -> str:
        """Within the UI, for a description."""
        return f"#/experiments/{self.experiment_id}/runs/{self.id}/artifacts/{path}?{_VIEW}"

    def link_to_curves(self, *metrics: str, scale: str = "linear") -> str:
        """Likewise, to one chart of them all."""
        lists = {
            "runs": [self.id],
            "experiments": [self.experiment_id],
            "plot_metric_keys": metrics,
        }
        query = {key: json.dumps(value) for key, value in {**lists, "metric": metrics[0]}.items()}
        return (
            f"#/metric?{urlencode(query, quote_via=quote)}&x_axis=step&y_axis_scale={scale}&{_VIEW}"
        )

    @cached_property
    def experiment_id(self) -> str:
        return str(self.client.get_run(self.id).info.experiment_id)


def with_paragraph(description: str | None, start: str, line: str) -> str:
    """Sets the paragraph with this `start`, and leaves the rest, which a user may have written.

    A new one goes first. It is Markdown, so `line` must hold none of the user's text.
    """
    own = re.compile(rf"^{re.escape(start)}.*", re.MULTILINE)
    text, replaced = own.subn(lambda _: start + line, description or "")
    return text if replaced else f"{start}{line}\n\n{text}".strip()


def _dotted(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
