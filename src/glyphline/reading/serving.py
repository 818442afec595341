"""The registered model, as MLflow loads it. Stored models name this module: it cannot move.

Only MLflow imports it, so it may use MLflow and pandas.
"""

import base64
import re
from pathlib import Path
from typing import Any

import pandas
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from pydantic import ValidationError

from glyphline.core.errors import GlyphlineError
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.options import Readers, ReadOptions
from glyphline.reading.result import all_as_json

LOADER_MODULE = __name__
# MLflow wants a default of each one's type, so an empty one stands for none. A confidence of
# 0 has a meaning, so there it is -1.
PARAMS: dict[str, object] = {
    **{"pattern": "", "length": 0, "words": [], "top": 0, "beam_width": 0, "box": ""},
    **{"multi_view": False, "min_confidence": -1.0, "characters": False, "row_errors": False},
    "all": False,
}

_NOT_DATA = re.compile(r"^\s*data:[^,]*,|\s")  # a data URL's head, and line breaks


class _BadRequestError(GlyphlineError, MlflowException):
    """MLflow's server answers its own kind of error with the message, and others with a trace."""


class _ServedReader:
    def __init__(self, model: Path) -> None:
        self._readers = Readers(OnnxModel(model))
        # MLflow fills it in where a request does not, so only the other value is the client's.
        specs = Model.load(str(model.parent.parent)).get_params_schema() or ()
        self._multi_view = any(spec.name == "multi_view" and spec.default for spec in specs)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """A data frame with base64 files in `image`, to one with a reading in each row.

        It has `text`, `confidence`, `doubtful` and `reason`. Any of `params` adds the reading's
        other fields, and so does a locator.
        """
        given = {name: value for name, value in (params or {}).items() if value}
        given.pop("multi_view", None)
        given.pop("min_confidence", None)
        if (confidence := (params or {}).get("min_confidence", -1)) != -1:
            given["min_confidence"] = confidence
        if (multi_view := (params or {}).get("multi_view")) not in (None, self._multi_view):
            given["multi_view"] = multi_view
        row_errors = given.pop("row_errors", False)
        try:
            options = ReadOptions(**given)
            read = self._readers.reading_with(options)
        except ValidationError as error:
            first = error.errors()[0]
            raise _BadRequestError(f"{first['loc'][0]}: {first['msg']}.", BAD_REQUEST) from error
        except GlyphlineError as error:
            raise _BadRequestError(str(error), BAD_REQUEST) from error
        rows = []
        for row, image in enumerate(model_input["image"]):
            try:
                readings, cause = read(_file(image)), ""
            except GlyphlineError as error:
                if not row_errors:
                    message = f"The image in row {row}, counting from 0: {error}."
                    raise _BadRequestError(message, BAD_REQUEST) from error
                readings, cause = [], str(error)
            fields = all_as_json(readings, options.all, options.characters, options.top is not None)
            fields |= {"fits": False, "reason": None} if cause else {}
            rows.append(fields | {"error": cause} if row_errors else fields)
        whole = given or row_errors or self._readers.model.locator
        columns = None if rows and whole else ["text", "confidence", "doubtful", "reason"]
        return pandas.DataFrame(rows, model_input.index, columns)


def _file(image: Any) -> bytes:
    try:
        return base64.b64decode(_padded(_NOT_DATA.sub("", image)), "-_", validate=True)
    except (TypeError, ValueError) as error:
        raise GlyphlineError("`image` must be an image file's bytes in base64") from error


def _padded(digits: str) -> str:
    return digits + "=" * (-len(digits) % 4)


def _load_pyfunc(data_path: str) -> _ServedReader:
    return _ServedReader(Path(data_path))
