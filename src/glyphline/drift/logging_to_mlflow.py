"""A drift check as a run, in an experiment beside the model's own."""

import logging
import tempfile
from pathlib import Path

from glyphline.drift.check import DriftReport
from glyphline.model_info import ModelInfo
from glyphline.tracking.runs import check_run

log = logging.getLogger(__name__)


def log_drift(report: DriftReport, model: ModelInfo, page: bytes) -> None:
    metrics = {f"shift_{finding.measure}": finding.shift for finding in report.findings}
    metrics |= {"drifted": report.drifted, "images": report.images}
    with check_run(model, "drift") as run, tempfile.TemporaryDirectory() as scratch:
        run.log_params({"folder": report.folder})
        run.log_metrics({name: float(value) for name, value in metrics.items()})
        run.set_tags({"changes": " ".join(report.changes) or "none"})
        (folder := Path(scratch)).joinpath("drift.html").write_bytes(page)
        report.write(folder / "drift.json")
        for file in sorted(folder.iterdir()):
            run.log_file(file)
        link = run.link_to_file("drift.html")
        run.describe("Drift", f"{'yes' if report.drifted else 'no'}. See [the page]({link}).")
    log.info("Logged to MLflow, in the experiment %r.", run.experiment)
