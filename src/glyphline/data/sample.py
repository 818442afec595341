"""What every reader of a source yields."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from glyphline.images import Pixels

Split: TypeAlias = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Sample:
    """A labelled image as it lies in the source. A file is not opened until it is converted."""

    key: str  # unique in the source, and enough for a person to find the image there
    text: str
    image: Path | Pixels
    split: Split | None = None  # where the source itself puts it, if anywhere


@dataclass(frozen=True, slots=True)
class Record:
    """A labelled image as the model sees it."""

    key: str
    text: str
    pixels: Pixels  # [height, width, channels]
