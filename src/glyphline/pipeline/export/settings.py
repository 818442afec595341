"""The `export` section of the parameters, checked before TensorFlow is imported."""

from pydantic import Field

from glyphline.core.settings import Settings


class ExportSettings(Settings):
    check_images: int = Field(256, ge=1)
    wanted_accuracy: float = Field(0.95, gt=0, lt=1)
    pattern: str | None = Field(None, min_length=1)
    multi_view: bool | None = None
    int8: bool = True
