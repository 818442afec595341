"""The `convert` section of the parameters."""

import re
import unicodedata
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from glyphline.data.compose import ComposeSettings
from glyphline.settings import Settings


class ConvertSettings(Settings):
    source: Path | None = None
    name_pattern: str | None = None
    limit: int | None = Field(None, ge=1)
    alphabet: str | None = Field(None, min_length=1)
    label_case: Literal["keep", "lower", "upper"] = "keep"
    val_fraction: float = Field(0.1, ge=0, lt=1)
    test_fraction: float = Field(0.1, ge=0, lt=1)
    max_skipped: float = Field(0.05, ge=0, le=1)
    height: int | None = Field(None, ge=8, le=256)
    color: bool = False
    compose: ComposeSettings = ComposeSettings()

    @field_validator("name_pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError("put brackets round the part that is the text, as in '_(.+)'")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from error
        return pattern

    @field_validator("alphabet")
    @classmethod
    def _each_symbol_once(cls, symbols: str | None) -> str | None:
        return symbols and "".join(dict.fromkeys(unicodedata.normalize("NFC", symbols)))

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.val_fraction + self.test_fraction >= 1:
            raise ValueError("val_fraction and test_fraction must add up to less than 1")
        return self
