"""The registered model, as MLflow loads it. Stored models name this module: it cannot move."""

import base64
import binascii
from pathlib import Path
from typing import Any

from glyphline.errors import GlyphlineError
from glyphline.reading.reader import Reader

LOADER_MODULE = __name__


class _ServedReader:
    def __init__(self, model: Path) -> None:
        self._reader = Reader(model)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """A data frame with base64 files in `image`, to one with `text` and `confidence`."""
        import pandas  # MLflow brings it

        try:
            files = [base64.b64decode(image) for image in model_input["image"]]
        except binascii.Error as error:
            raise GlyphlineError("`image` must be an image file's bytes in base64.") from error
        rows = [(reading.text, reading.confidence) for reading in self._reader.read_many(files)]
        return pandas.DataFrame(rows, columns=["text", "confidence"])


def _load_pyfunc(data_path: str) -> _ServedReader:
    return _ServedReader(Path(data_path))
