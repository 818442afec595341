"""The registered model, as MLflow loads it. Stored models name this module: it cannot move.

Only MLflow imports it, so it may use MLflow and pandas.
"""

import base64
import re
from pathlib import Path
from typing import Any

import pandas
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from glyphline.core.errors import GlyphlineError
from glyphline.reading.reader import Reader

LOADER_MODULE = __name__

_NOT_DATA = re.compile(r"^\s*data:[^,]*,|\s")  # a data URL's head, and line breaks


class _BadRequestError(GlyphlineError, MlflowException):
    """MLflow's server answers its own kind of error with the message, and others with a trace."""


class _ServedReader:
    def __init__(self, model: Path) -> None:
        self._reader = Reader(model)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """A data frame with base64 files in `image`, to one with `text` and `confidence`."""
        rows = []
        for row, image in enumerate(model_input["image"]):
            try:
                reading = self._reader.read(_file(image))
            except GlyphlineError as error:
                message = f"The image in row {row}, counting from 0: {error}."
                raise _BadRequestError(message, BAD_REQUEST) from error
            rows.append((reading.text, reading.confidence))
        return pandas.DataFrame(rows, model_input.index, columns=["text", "confidence"])


def _file(image: Any) -> bytes:
    try:
        return base64.b64decode(_padded(_NOT_DATA.sub("", image)), "-_", validate=True)
    except (TypeError, ValueError) as error:
        raise GlyphlineError("`image` must be an image file's bytes in base64") from error


def _padded(digits: str) -> str:
    return digits + "=" * (-len(digits) % 4)


def _load_pyfunc(data_path: str) -> _ServedReader:
    return _ServedReader(Path(data_path))
