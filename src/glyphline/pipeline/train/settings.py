"""The `train` section of the parameters, checked before TensorFlow is imported."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from glyphline.core.settings import Settings
from glyphline.model.shapes import FRAME_WIDTHS, Size

Device = Literal["auto", "cpu", "gpu"]


class TrainSettings(Settings):
    """`plan.py` chooses from the data what is left as None."""

    seed: int = Field(0, ge=0, lt=2**31)
    steps: int | None = Field(None, ge=1)
    size: Size | None = None
    augment: float | None = Field(None, ge=0, le=3)
    frame_width: int | None = None
    learning_rate: float | None = Field(None, gt=0)
    patience: int | None = Field(None, ge=0)
    start_from: Path | None = None
    batch_size: int | None = Field(None, ge=2, le=4096)  # over all replicas
    device: Device = "auto"
    mixed_precision: bool | None = None
    checkpoint_seconds: float = Field(30, ge=0)
    weight_decay: float = Field(0.1, ge=0)
    flat_start: int = Field(100, ge=0)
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

    @model_validator(mode="after")
    def _one_network(self) -> Self:
        if self.start_from and self.size:
            raise ValueError("start_from brings its own network, so leave size unset")
        return self
