"""A drift report as one page, with example images, no script and nothing to fetch."""

import hashlib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from glyphline.drift.check import DriftReport
from glyphline.drift.comparison import MEASURES
from glyphline.images.decoding import decode
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.report.pages import png_url, templates

_SEAL = b"<!-- glyphline drift %s -->\n"
_LARGEST, _SAMPLES = (480, 160), 10


def render_page(report: DriftReport, paths: Mapping[str, Path], model: OnnxModel) -> bytes:
    reader = Reader(model)

    def card(name: str) -> dict[str, object]:
        image = decode(paths[name], model.info.preprocessing.bit_depth)
        reading = reader.read(image)
        image.thumbnail(_LARGEST)
        return {"name": name, "image": png_url(image), "reading": reading}

    page = (
        templates(__package__)
        .get_template("drift.html")
        .render(
            report=report,
            changed=sorted((f for f in report.findings if f.drifted), key=lambda f: -abs(f.shift)),
            titles={key: measure.title for key, measure in MEASURES.items()},
            samples=list(paths)[:: max(1, len(paths) // _SAMPLES)][:_SAMPLES],
            card=card,
            style=(files("glyphline.web") / "static/base.css").read_text(encoding="utf-8"),
        )
    )
    return _sealed(page.encode() + b"\n")


def is_drift_page(path: Path) -> bool:
    """As it was written."""
    content = path.read_bytes()
    return content == _sealed(content[: content.rfind(b"<!-- glyphline")])


def _sealed(page: bytes) -> bytes:
    return page + _SEAL % hashlib.sha256(page).hexdigest().encode()
