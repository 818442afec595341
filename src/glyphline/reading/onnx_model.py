"""An exported model file, run by ONNX Runtime."""

import os
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from glyphline.core.errors import GlyphlineError
from glyphline.core.images import Pixels
from glyphline.core.model_info import ModelInfo
from glyphline.ctc.alphabet import Alphabet
from glyphline.reading.confidence import Calibration

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime starts

import onnxruntime

INPUT = "image"  # uint8 [batch, height, width, channels]
OUTPUT = "log_probs"  # float32 [batch, frames, classes]
METADATA_KEY = "glyphline"


class ExportedInfo(ModelInfo):
    """With what `export` adds. Format 1 has none of it."""

    pattern: str | None = None
    calibration: Calibration | None = None
    hard_samples: dict[str, float] = Field(default_factory=dict)  # as in `TrainedModel`


class OnnxModel:
    def __init__(self, path: Path, name: str | None = None) -> None:
        """`name` stands for a path that would mean nothing to the user."""
        name = name or str(path)
        advice = "Name the .onnx file that `glyphline export` wrote."
        if not path.is_file():
            raise GlyphlineError(
                f"{path} {'is not a file' if path.exists() else 'does not exist'}. {advice}"
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the network is too small to share out
        options.log_severity_level = 4
        content = path.read_bytes()
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise GlyphlineError(f"{name} is damaged, or is not an ONNX file. {advice}") from error
        metadata = self._session.get_modelmeta().custom_metadata_map
        if METADATA_KEY not in metadata:
            raise GlyphlineError(f"{name} is not a glyphline model. {advice}")
        self.info = ExportedInfo.parse(metadata[METADATA_KEY], name)
        self.alphabet = Alphabet(self.info.alphabet, self.info.merge_repeated)

    def log_probs(self, pixels: Pixels) -> NDArray[np.float32]:
        """[frames, classes] for one image. Images are never padded, so none affects another."""
        (batch,) = self._session.run([OUTPUT], {INPUT: pixels[None]})
        return np.asarray(batch[0])


def load_model(model: str) -> OnnxModel:
    """By its path, or by its address in the MLflow registry."""
    if not model.startswith("models:/"):
        return OnnxModel(Path(model))
    try:
        from glyphline.tracking.download import download_model
    except ModuleNotFoundError as error:
        raise GlyphlineError(
            f"Loading {model} needs MLflow. Run `pip install mlflow`, or name an .onnx file."
        ) from error
    with tempfile.TemporaryDirectory() as folder:
        return OnnxModel(download_model(model, Path(folder)), name=model)
