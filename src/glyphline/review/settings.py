"""The `evaluate` and `register` sections of the parameters, checked before the slow imports."""

from pydantic import Field, field_validator

from glyphline.settings import Settings


class EvaluateSettings(Settings):
    samples: int = Field(24, ge=1, le=200)
    wanted_accuracy: float = Field(0.99, gt=0, lt=1)


class RegisterSettings(Settings):
    name: str = "glyphline"
    min_accuracy: float = Field(0, ge=0, le=1)

    @field_validator("name")
    @classmethod
    def _fits_a_model_uri(cls, name: str) -> str:
        if not name.strip() or set(name) & set("/:@"):
            raise ValueError("must not be empty, or hold '/', ':' or '@'")
        return name
