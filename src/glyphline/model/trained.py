"""The folder that `train` writes: the Keras model, its learning curves, and `model.json`."""

import hashlib
from pathlib import Path

from pydantic import Field

from glyphline.core.errors import GlyphlineError
from glyphline.core.scores import Candidate
from glyphline.files.stored import Inventory, has_sha256
from glyphline.images.boxes import Corners
from glyphline.model_info import ModelInfo
from glyphline.report.held_out import HeldOutReading

NETWORK_FILE = "model.keras"
RECOGNISER_FILE = "recogniser.onnx"  # in its place, for a tuned PP-OCR
RECOGNISER_FORMAT = 5  # of such a folder, and of no other
FROZEN_FILE = (
    "frozen.onnx"  # up to format 4: a recogniser's layers, if the Keras model is their head
)
LOCATOR_FILE = "locator.keras"
LABELS_FILE = "model-labelled.csv"
VALIDATION_FILE = "validation.json"  # the kept step's scores, for `dvc exp show`
HISTORY_FILE = "history.csv"
HISTORY_COLUMNS = ("step", "train_loss", "learning_rate", "val_loss", "val_accuracy", "val_cer")


class TrainedModel(Inventory):
    FILE = "model.json"
    WRITER = "train"

    format_version: int = RECOGNISER_FORMAT  # or else that of its `info`
    info: ModelInfo
    network_sha256: str
    frozen_sha256: str | None = None
    locator_sha256: str | None = None
    best_step: int
    val_accuracy: float  # from before any refitting on all labels
    val_count: int | None = None
    base_cell_height: int | None = None  # for the built-in base's network: see `build_base_network`
    int8: bool = False  # whether `export` may quantise it, which older models were never
    # By `key_mark`: how far a sample's loss lay above the usual, over the whole training.
    hard_samples: dict[str, float] = Field(default_factory=dict)
    # By `key_mark`: the boxes that it made, in the stored photographs; None where it found none.
    boxes: dict[str, Corners | None] = Field(default_factory=dict)
    compared: list[Candidate] = Field(default_factory=list)
    held_out: dict[str, HeldOutReading] = Field(default_factory=dict)  # by `key_mark`
    # The marks of the images that it or its start was trained on, between spaces; None if unknown.
    trained_on: str | None = None
    texts: list[str] = Field(
        default_factory=list
    )  # some of those labels, for a fine-tuning to replay

    @property
    def weights_sha256(self) -> str:
        """Of a reader and its locator together."""
        return hashlib.sha256(f"{self.network_sha256} {self.locator_sha256}".encode()).hexdigest()

    @property
    def is_recogniser(self) -> bool:
        return self.format_version == RECOGNISER_FORMAT

    @property
    def holds_ppocr(self) -> bool:
        return self.is_recogniser or bool(self.frozen_sha256)

    def checked_network(self, folder: Path) -> Path:
        name = RECOGNISER_FILE if self.is_recogniser else NETWORK_FILE
        return _checked(folder / name, self.network_sha256)

    def checked_frozen(self, folder: Path) -> Path | None:
        return _checked(folder / FROZEN_FILE, self.frozen_sha256) if self.frozen_sha256 else None

    def checked_locator(self, folder: Path) -> Path | None:
        return _checked(folder / LOCATOR_FILE, self.locator_sha256) if self.locator_sha256 else None


def _checked(path: Path, sha256: str) -> Path:
    if not has_sha256(path, sha256):
        raise GlyphlineError(
            f"{path} is missing or damaged. Delete what is left of it, and run "
            "`glyphline train` again."
        )
    return path
