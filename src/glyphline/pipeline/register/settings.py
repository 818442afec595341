"""The `register` section of the parameters, checked before the slow imports."""

from pydantic import Field, field_validator

from glyphline.core.settings import Settings


class RegisterSettings(Settings):
    name: str = "glyphline"
    min_accuracy: float = Field(0, ge=0, le=1)
    significance: float = Field(0.05, gt=0, le=1)
    promote_experiments: bool = False

    @field_validator("name")
    @classmethod
    def _fits_a_model_uri(cls, name: str) -> str:
        if not name.strip() or set(name) & set("/:@"):
            raise ValueError("must not be empty, or hold '/', ':' or '@'")
        return name
