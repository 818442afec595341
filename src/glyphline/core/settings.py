"""The base of every settings class. The classes themselves sit beside the code they steer."""

import re
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,\d\d?")  # 1,000 could be a thousand
_PERCENTAGE = re.compile(r"(\d+(?:\.\d+)?) ?%")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_type(cls, value: Any, field: ValidationInfo) -> Any:
        """`Lower` for `lower`, and `0,05` or `5%` for 0.05."""
        if not isinstance(value, str) or not field.field_name:
            return value
        kind = cls.model_fields[field.field_name].annotation
        is_float = kind in (float, float | None)
        if is_float and (percentage := _PERCENTAGE.fullmatch(value)):
            return float(percentage[1]) / 100
        if is_float and _DECIMAL_COMMA.fullmatch(value):
            return value.replace(",", ".")
        return value.lower() if Literal in map(get_origin, (kind, *get_args(kind))) else value


def first_fault(error: ValidationError, section: str) -> tuple[str, str]:
    """The dotted key of the first bad value, and what is wrong with it."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return ".".join([section, *map(str, first["loc"])]), reason.partition(", unable to")[0]
