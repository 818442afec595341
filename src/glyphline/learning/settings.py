"""The `train` and `export` sections of the parameters, checked before TensorFlow is imported."""

from pydantic import Field, field_validator

from glyphline.settings import Settings


class TrainSettings(Settings):
    seed: int = Field(0, ge=0, lt=2**31)
    steps: int = Field(4000, ge=1)
    batch_size: int = Field(32, ge=2, le=4096)
    learning_rate: float = Field(0.006, gt=0)
    weight_decay: float = Field(0.1, ge=0)
    augment: float = Field(1.0, ge=0, le=3)
    flat_start: int = Field(200, ge=0)
    frame_width: int = 4
    validations: int = Field(10, ge=1)
    experiment: str | None = Field(None, min_length=1)

    @field_validator("frame_width")
    @classmethod
    def _a_power_of_two(cls, pixels: int) -> int:
        if pixels not in (1, 2, 4, 8):
            raise ValueError("must be 1, 2, 4 or 8")
        return pixels


class ExportSettings(Settings):
    check_images: int = Field(256, ge=1)
