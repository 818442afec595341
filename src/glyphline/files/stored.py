"""Versioned JSON documents, through which each stage describes its output to the next."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked


class VersionedJson(BaseModel):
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
                f"{origin} is damaged, or is not glyphline's. Move that output away, and run "
                f"`glyphline {cls.WRITER}` again."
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

    @classmethod
    def own(cls, path: Path) -> Self | None:
        """The document in `path`, if there is one and nobody has added to it."""
        if not path.is_file():  # reading a pipe would wait for ever
            return None
        with suppress(OSError, GlyphlineError):
            document = cls.parse(content := path.read_bytes(), path)
            if document.model_dump(mode="json", exclude_unset=True) == json.loads(content):
                return document
        return None

    def save(self, folder: Path) -> None:
        self.write(folder / self.FILE)

    def write(self, path: Path) -> None:
        path.write_bytes(self.model_dump_json(indent=2).encode() + b"\n")


class Inventory(VersionedJson):
    """Describes a folder, and lists the hash of each other file that was written to it."""

    files: dict[str, str] | None = None  # None in a folder from before they were listed

    def save(self, folder: Path) -> None:
        """Call this last, once every other file is in `folder`."""
        paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
        names = sorted(name for name in paths if name != self.FILE and paths[name].is_file())
        files = {name: file_sha256(paths[name]) for name in tracked(names, "hashing", len(names))}
        fields = self.model_dump(mode="json", exclude={"files"}) | {"files": files}
        text = json.dumps(fields, indent=2, ensure_ascii=False)
        (folder / self.FILE).write_bytes(text.encode() + b"\n")

    @classmethod
    def own_files(cls, folder: Path) -> set[str]:
        """The names of the listed files that are still as they were written."""
        if not (described := cls.own(folder / cls.FILE)):
            return set()
        if (files := described.files) is None:
            raise GlyphlineError(
                f"{folder} is left alone: an early release wrote it without a list of its files, "
                "so they cannot be told from yours. Move or delete it, or choose another --out."
            )
        names = tracked(files, "checking", len(files))
        return {cls.FILE, *(name for name in names if has_sha256(folder / name, files[name]))}


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_sha256(path: Path, sha256: str) -> bool:
    try:
        return path.is_file() and file_sha256(path) == sha256
    except OSError:
        return False
