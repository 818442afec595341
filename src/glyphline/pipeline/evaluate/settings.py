"""The `evaluate` section of the parameters, checked before the slow imports."""

from pydantic import Field

from glyphline.core.settings import Settings


class EvaluateSettings(Settings):
    samples: int = Field(24, ge=1, le=200)
    wanted_accuracy: float = Field(0.99, gt=0, lt=1)
