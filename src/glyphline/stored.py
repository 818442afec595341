"""Versioned JSON documents, through which each stage describes its output to the next."""

import hashlib
import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from glyphline.errors import GlyphlineError


class Stored(BaseModel):
    """A document whose default `format_version` is the newest one that this release reads."""

    model_config = ConfigDict(frozen=True)

    FILE: ClassVar[str]
    WRITER: ClassVar[str]  # the stage that writes it

    format_version: int

    @classmethod
    def parse(cls, text: str | bytes, origin: Path | str) -> Self:
        newest = cls.model_fields["format_version"].default
        try:
            fields = json.loads(text)
            if fields["format_version"] > newest:
                raise GlyphlineError(
                    f"{origin} has format version {fields['format_version']}, and this release "
                    f"reads up to {newest}. Upgrade glyphline."
                )
            return cls.model_validate(fields)
        except (ValidationError, ValueError, KeyError, TypeError) as error:
            raise GlyphlineError(
                f"{origin} is damaged, or is not glyphline's. Run `glyphline {cls.WRITER}` again."
            ) from error

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / cls.FILE
        if not path.is_file():
            problem = f"has no {cls.FILE}" if folder.is_dir() else "is not a folder"
            raise GlyphlineError(
                f"{folder} {problem}. Name the folder that `glyphline {cls.WRITER}` wrote."
            )
        return cls.parse(path.read_bytes(), path)

    def save(self, folder: Path) -> None:
        self.write(folder / self.FILE)

    def write(self, path: Path) -> None:
        path.write_bytes(self.model_dump_json(indent=2).encode() + b"\n")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
