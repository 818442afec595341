"""The base of every settings class. The classes themselves sit beside the code they steer."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def first_fault(error: ValidationError, section: str) -> tuple[str, str]:
    """The dotted key of the first bad value, and what is wrong with it."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return ".".join([section, *map(str, first["loc"])]), reason.partition(", unable to")[0]
