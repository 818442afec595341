"""A labelled image as the model sees it, its split, and why one may be left out."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from glyphline.core.images import Pixels

Split: TypeAlias = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

_COMPOSED = re.compile(r"(?:train|val|test)-\d{6,}:(.+)")
_BETWEEN_GLYPHS = re.compile(r"(?<=[^+/])\+")  # a glyph's own key may start with a plus


def glyphs_of(key: str) -> list[str]:
    """The keys of the source's glyphs that a composed captcha has. Any other sample has none."""
    return _BETWEEN_GLYPHS.split(found[1]) if (found := _COMPOSED.fullmatch(key)) else []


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
