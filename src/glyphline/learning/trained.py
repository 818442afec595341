"""The folder that `train` writes: the Keras model, its learning curves, and `model.json`."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field

from glyphline.errors import GlyphlineError
from glyphline.reading.model_info import ModelInfo
from glyphline.stored import Stored, file_sha256

NETWORK_FILE = "model.keras"
HISTORY_FILE = "history.csv"


class Trained(Stored):
    FILE: ClassVar[str] = "model.json"
    WRITER: ClassVar[str] = "train"

    format_version: int = 2
    info: ModelInfo
    network_sha256: str
    best_step: int
    val_accuracy: float
    # By `key_mark`: how far a sample's loss lay above the usual, over the whole training.
    hard_samples: dict[str, float] = Field(default_factory=dict)

    def checked_network(self, folder: Path) -> Path:
        path = folder / NETWORK_FILE
        if not path.is_file() or file_sha256(path) != self.network_sha256:
            raise GlyphlineError(f"{path} is missing or damaged. Run `glyphline train` again.")
        return path
