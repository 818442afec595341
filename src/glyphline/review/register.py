"""Adding an evaluated model to the MLflow registry."""

import base64
from pathlib import Path
from typing import ClassVar

from glyphline import tracking
from glyphline.errors import GlyphlineError
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.serving import LOADER_MODULE
from glyphline.review.report import EXAMPLE_FILE, Evaluation
from glyphline.review.settings import RegisterSettings
from glyphline.stored import Stored, file_sha256


class Registration(Stored):
    WRITER: ClassVar[str] = "register"

    format_version: int = 1
    name: str
    version: int
    run_id: str


def register(model_file: Path, report: Path, settings: RegisterSettings) -> Registration:
    info, evaluation = OnnxModel(model_file).info, Evaluation.load(report)
    if evaluation.model_sha256 != file_sha256(model_file):
        raise GlyphlineError(
            f"{report} is the report of another model. Run `glyphline evaluate` on {model_file}."
        )
    example = base64.b64encode((report / EXAMPLE_FILE).read_bytes()).decode()
    tags = {
        "test_accuracy": f"{evaluation.score.accuracy:.4f}",
        "data_hash": info.data_hash,
        "model_sha256": evaluation.model_sha256,
    }
    with tracking.run_of(info, evaluation.data_hash) as run:
        model_id = run.log_model(model_file, LOADER_MODULE, example, evaluation.tracked_metrics())
        version = run.register(model_id, settings.name, tags)
    return Registration(name=settings.name, version=version, run_id=run.id)
