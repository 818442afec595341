"""A labelled image as the model sees it, its split, and why one may be left out."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from glyphline.core.images import Pixels

Split: TypeAlias = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Record:
    """A labelled image as the model sees it."""

    key: str
    text: str
    pixels: Pixels  # [height, width, channels]


class SkipReason(NamedTuple):
    """Why a sample cannot be used. Samples that share a `cause` are counted together."""

    cause: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause
