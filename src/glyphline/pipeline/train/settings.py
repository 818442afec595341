"""The `train` section of the parameters, checked before TensorFlow is imported."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from glyphline.core.settings import Settings
from glyphline.core.starts import start_kind
from glyphline.model.shapes import FRAME_WIDTHS, Size

Device = Literal["auto", "cpu", "gpu"]

DEFAULT_FLAT_START = 100  # steps


class TrainSettings(Settings):
    """`plan.py` chooses from the data what is left as None."""

    seed: int = Field(0, ge=0, lt=2**31)
    steps: int | None = Field(None, ge=1)
    locator_steps: int | None = Field(None, ge=1)
    size: Size | None = None
    augment: float | None = Field(None, ge=0, le=3)
    frame_width: int | None = None
    learning_rate: float | None = Field(None, gt=0)
    patience: int | None = Field(None, ge=0)
    start_from: Path | None = None
    distill: bool = False
    both_ways_up: bool | None = None
    last_fit: bool | None = None
    batch_size: int | None = Field(None, ge=2, le=4096)  # over all replicas
    device: Device = "auto"
    mixed_precision: bool | None = None
    checkpoint_seconds: float = Field(30, ge=0)
    weight_decay: float = Field(0.1, ge=0)
    flat_start: int | None = Field(None, ge=0)
    restarts: int = Field(2, ge=0)
    must_learn: bool = True
    preprocess_collapse_repeated: bool = False
    ctc_merge_repeated: bool = True
    ignore_longer_outputs_than_inputs: bool = False
    validations: int | None = Field(None, ge=1)
    experiment: str | None = Field(None, min_length=1)

    @field_validator("frame_width")
    @classmethod
    def _a_power_of_two(cls, pixels: int | None) -> int | None:
        if pixels is not None and pixels not in FRAME_WIDTHS:
            raise ValueError("must be 1, 2, 4 or 8")
        return pixels

    @property
    def only_from_scratch(self) -> str | None:
        """A setting that the built-in base cannot honour.

        The usual flat start is none: params.yaml files from before it could be null all hold it.
        """
        wishes = {
            "size": self.size,
            "flat_start": self.flat_start not in (None, 0, DEFAULT_FLAT_START),
            "ctc_merge_repeated": not self.ctc_merge_repeated,
            "preprocess_collapse_repeated": self.preprocess_collapse_repeated,
        }
        return next((name for name, wished in wishes.items() if wished), None)

    @property
    def of_teacher(self) -> Self:
        """A distilled network's shape and rate are not its teacher's."""
        own = dict.fromkeys(("size", "frame_width", "learning_rate") if self.distill else ())
        return self.model_copy(update=own)

    @property
    def of_student(self) -> Self:
        return self.model_copy(update={"start_from": None} if self.distill else {})

    @model_validator(mode="after")
    def _one_network(self) -> Self:
        kind = start_kind(self.start_from)
        if self.size and kind not in (None, "scratch") and not self.distill:
            raise ValueError("start_from brings its own network, so leave size unset")
        if kind == "recogniser" and not self.ctc_merge_repeated:
            raise ValueError("PP-OCR merges repeated frames, so leave ctc_merge_repeated unset")
        if self.last_fit and self.patience:
            raise ValueError("last_fit leaves no labels to stop early by, so leave patience unset")
        return self
