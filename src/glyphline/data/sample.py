"""What every reader of a source yields, and what it becomes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from glyphline.images import ImageLike, Pixels

if TYPE_CHECKING:
    from glyphline.sources.entry import Entry

Split: TypeAlias = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

MISSING = "the image is missing"


class Flaw(NamedTuple):
    """Why a sample cannot be used. Samples that share a `cause` are counted together."""

    cause: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


class Line(NamedTuple):
    """Where a label file lists a sample."""

    file: str
    number: int | None


class Sample(NamedTuple):
    """A labelled image as it lies in the source. A file is not opened until it is converted."""

    key: str  # unique in the source, and enough for a person to find the image there
    text: str
    image: "Entry | ImageLike | Flaw"  # a flaw where the reader could make no sample
    split: Split | None = None  # where the source itself puts it, if anywhere
    line: Line | None = None


@dataclass(frozen=True, slots=True)
class Record:
    """A labelled image as the model sees it."""

    key: str
    text: str
    pixels: Pixels  # [height, width, channels]
