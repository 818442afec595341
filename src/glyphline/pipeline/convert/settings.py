"""The `convert` section of the parameters."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from glyphline.core.project import CORRECTIONS_FILE
from glyphline.images.samples import DEFAULT_FRACTION
from glyphline.pipeline.convert.compose import ComposeSettings
from glyphline.pipeline.convert.corrections import is_corrections_file
from glyphline.sources.settings import SourceSettings


class ConvertSettings(SourceSettings):
    source: Path | None = None
    test_source: Path | None = None
    keys: tuple[str, ...] | Path | None = None
    corrections: Path | None = None
    limit: int | None = Field(None, ge=1)
    label_case: Literal["keep", "lower", "upper"] = "keep"
    drop_spaces: bool = False
    check_labels: bool = True
    val_fraction: float = Field(DEFAULT_FRACTION, ge=0, lt=1)
    test_fraction: float = Field(DEFAULT_FRACTION, ge=0, lt=1)
    max_skipped: float = Field(0.05, ge=0, le=1)
    locate: bool | None = None
    height: int | None = Field(None, ge=4, le=256)
    color: bool | None = None
    right_to_left: bool | None = None
    two_rows: bool | None = None
    turn_tall: bool | None = None
    bit_depth: int | None = Field(None, ge=8, le=16)
    compose: ComposeSettings = ComposeSettings()

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.val_fraction + self.test_fraction >= 1:
            raise ValueError("val_fraction and test_fraction must add up to less than 1")
        return self

    @property
    def says_where_the_text_is(self) -> bool:
        by_path = self.format in ("names", "folders") or self.name_pattern
        return bool(by_path or self.columns.text or self.label_pattern or self.classes)

    @property
    def of_test_source(self) -> Self:
        """Without the settings that name the first source's own files."""
        return self.model_copy(update={"source": self.test_source, "labels": None, "images": None})

    def in_project(self, params: Path | None) -> Self:
        """With the corrections that lie beside the parameters file, unless others are named."""
        found = params and not self.corrections and params.with_name(CORRECTIONS_FILE)
        own = found and is_corrections_file(found, self.encoding)
        return self.model_copy(update={"corrections": found}) if own else self

    def named_files(self) -> dict[str, Path]:
        """The settings that name a file or folder."""
        return {name: value for name, value in self if isinstance(value, Path)}
