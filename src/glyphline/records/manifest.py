"""`dataset.json`: what a records folder holds, and the means to tell that it is whole."""

import hashlib
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from glyphline.core.errors import GlyphlineError
from glyphline.files.stored import Inventory, has_sha256
from glyphline.images.preprocessing import PLAIN, Preprocessing
from glyphline.images.samples import Split
from glyphline.records.summary import Summary

_MAX_NAME_LENGTH = 100


class Shard(BaseModel):
    name: str
    split: Split
    sha256: str


def data_hash(alphabet: str, shards: list[Shard]) -> str:
    lines = [alphabet, *(f"{shard.name} {shard.sha256}" for shard in shards)]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


class Unlabelled(BaseModel):
    """Images whose records have an empty text. They belong to no split, nor to the data hash."""

    FOLDER: ClassVar[str] = "unlabelled"

    count: int
    skipped: dict[str, int]  # by cause
    photographs: bool = False  # whether its shards hold whole photographs, and not crops
    shards: list[Shard]

    def checked_shards(self, records: Path) -> list[Path]:
        return _checked(records / self.FOLDER, self.shards)


class Photographs(BaseModel):
    """The whole images that the records were cut from."""

    FOLDER: ClassVar[str] = "photographs"

    counts: dict[Split, int]
    shards: list[Shard]
    # Labelled texts without a box. Their crops' records hold the whole photograph.
    unboxed: dict[Split, int] = Field(default_factory=dict)

    def checked_shards(self, records: Path, *splits: Split) -> list[Path]:
        shards = [shard for split in splits for shard in self.shards if shard.split == split]
        return _checked(records / self.FOLDER, shards)


class Manifest(Inventory):
    FILE = "dataset.json"
    WRITER = "convert"

    format_version: int = 3  # only with photographs, which an older release would overlook
    alphabet: str
    counts: dict[Split, int]
    skipped: int
    height: int
    channels: int
    composed: bool
    data_hash: str  # of the alphabet and every shard
    params: dict[str, Any]  # by section: those of `convert`, and of `prepare` if it made the source
    shards: list[Shard]
    choices: dict[str, str] = Field(default_factory=dict)  # the reason for each chosen parameter
    summary: Summary | None = None  # for people and for MLflow: no stage needs it
    unlabelled: Unlabelled | None = None
    photographs: Photographs | None = None
    preprocessing: Preprocessing = PLAIN  # what its model must do to new images too

    @property
    def source_name(self) -> str | None:
        """Without its folders. Rows from Python have none."""
        return self.params.get("convert", {}).get("source") or None

    @property
    def name(self) -> str:
        """What to call the data."""
        built_in = self.params.get("prepare", {}).get("dataset")
        return str(built_in or Path(self.source_name or "records").stem)[:_MAX_NAME_LENGTH]

    def checked_shards(self, folder: Path, split: Split) -> list[Path]:
        """The files of `split` in order, once each has been found unchanged."""
        if not self.counts[split]:
            setting = "" if split == "train" else f", or raise convert.{split}_fraction"
            raise GlyphlineError(
                f"{folder} has no {split} records. Add samples{setting}, and convert again."
            )
        return _checked(folder, [shard for shard in self.shards if shard.split == split])


def _checked(folder: Path, shards: list[Shard]) -> list[Path]:
    for shard in shards:
        path = folder / shard.name
        if not has_sha256(path, shard.sha256):
            problem = "damaged. Delete it, and run" if path.exists() else "missing. Run"
            raise GlyphlineError(
                f"{path} is {problem} `glyphline convert` again, or restore it with "
                "`dvc checkout --force`."
            )
    return [folder / shard.name for shard in shards]
