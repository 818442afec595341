"""A model by its path, or by its address in the MLflow registry."""

import tempfile
from pathlib import Path

from glyphline.errors import GlyphlineError
from glyphline.reading.onnx_model import OnnxModel

_REGISTRY = "models:/"


def load_model(model: str) -> OnnxModel:
    if not model.startswith(_REGISTRY):
        return OnnxModel(Path(model))
    try:
        from glyphline.tracking.download import download_model
    except ModuleNotFoundError as error:
        raise GlyphlineError(
            f"Loading {model} needs MLflow. Run `pip install mlflow`, or name an .onnx file."
        ) from error
    with tempfile.TemporaryDirectory() as folder:
        return OnnxModel(download_model(model, Path(folder)), name=model)
