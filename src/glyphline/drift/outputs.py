"""What a drift check can write: a page with example images, and a run in MLflow.

The page has no script and nothing to fetch. It ends in its own checksum, so that a later check
replaces it only if nobody has edited it.
"""

import hashlib
import logging
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from glyphline.drift.check import DriftReport
from glyphline.drift.comparison import MEASURES
from glyphline.images.decoding import decode
from glyphline.images.drawing import GREEN, Mark, draw_boxes
from glyphline.images.pyramid import Pyramid
from glyphline.model_info import ModelInfo
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.report.pages import png_url, templates

log = logging.getLogger(__name__)

_CHECKSUM_LINE = b"<!-- glyphline drift %s -->\n"
_MAX_IMAGE_SIZE = 480, 160
_SAMPLE_COUNT = 10


def render_page(report: DriftReport, paths: Mapping[str, Path], model: OnnxModel) -> bytes:
    reader = Reader(model)

    def card(name: str) -> dict[str, object]:
        image = decode(paths[name], model.info.preprocessing.bit_depth)
        reading = reader.read(image)
        if reader.finds_text:
            image = draw_boxes(Pyramid(image), [Mark(reading.box, GREEN)], _MAX_IMAGE_SIZE[0])
        image.thumbnail(_MAX_IMAGE_SIZE)
        return {"name": name, "image": png_url(image), "reading": reading}

    page = (
        templates(__package__)
        .get_template("drift.html")
        .render(
            report=report,
            date=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            affected=len({name for finding in report.findings for name in finding.affected}),
            changed=sorted((f for f in report.findings if f.drifted), key=lambda f: -abs(f.shift)),
            titles={key: measure.title for key, measure in MEASURES.items()},
            samples=list(paths)[:: max(1, len(paths) // _SAMPLE_COUNT)][:_SAMPLE_COUNT],
            card=card,
            photographs=reader.finds_text,
            style=(files("glyphline.web") / "static/base.css").read_text(encoding="utf-8"),
        )
    )
    return _with_checksum(page.encode() + b"\n")


def is_drift_page(path: Path) -> bool:
    """Whether it is a page that `render_page` made, and unchanged."""
    content = path.read_bytes()
    return content == _with_checksum(content[: content.rfind(b"<!-- glyphline")])


def log_to_mlflow(report: DriftReport, model: ModelInfo, page: bytes) -> None:
    """As a run in an experiment beside the model's own."""
    from glyphline.tracking.runs import check_run  # the base install has no MLflow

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


def _with_checksum(page: bytes) -> bytes:
    return page + _CHECKSUM_LINE % hashlib.sha256(page).hexdigest().encode()
