"""Getting the ONNX file of a registered model. None of the code stored with it is run."""

import threading
from contextlib import nullcontext
from pathlib import Path

import mlflow

from glyphline.core.errors import GlyphlineError
from glyphline.files.stored import file_sha256
from glyphline.tracking.store import STORE_FILE, has_store, open_store

_downloading = threading.Lock()  # `open_store` sets MLflow's global state


def download_model(uri: str, folder: Path) -> Path:
    with _downloading:
        if not has_store():
            raise GlyphlineError(
                f"There is no {STORE_FILE} here to look {uri} up in. Run this in the project's "
                "folder, or set MLFLOW_TRACKING_URI."
            )
        with open_store():
            mlflow.artifacts.download_artifacts(uri, dst_path=str(folder))
    return onnx_file_in(folder, uri)


def is_registered(file: Path) -> bool:
    with _downloading, open_store() if has_store() else nullcontext() as client:
        query = f"tags.model_sha256 = '{file_sha256(file)}'"
        return bool(client and client.search_model_versions(query))


def onnx_file_in(folder: Path, name: str) -> Path:
    stored = [path for path in folder.glob("data/*") if path.is_file()]
    if len(stored) != 1:
        raise GlyphlineError(f"{name} is not a glyphline model. Name one that `register` added.")
    return stored[0]
