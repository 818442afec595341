"""A labelled image as the model sees it, its split, and why one may be left out."""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from PIL import Image

from glyphline.images.decoding import Pixels

Split: TypeAlias = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
TRAINED_ON: tuple[Split, ...] = ("train", "val")  # by a model that is refitted on all labels
DEFAULT_FRACTION = 0.1  # for validation, and for testing

_COMPOSED = re.compile(r"(?:train|val|test)-\d{6,}:(.+)")
_BETWEEN_GLYPHS = re.compile(r"(?<=[^+/])\+")  # a glyph's own key may start with a plus


def pixel_digest(image: Image.Image) -> bytes:
    """Of the grey pixels at their own size, whatever file they came in."""
    return hashlib.sha256((image if image.mode == "L" else image.convert("L")).tobytes()).digest()


def position(group: str, digest: bytes = b"") -> float:
    """A hash from 0 to 1, of the group or else the pixels, so new files move no image's split."""
    if group:
        digest = hashlib.sha256(group.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48


def split_at(position: float, val_fraction: float, test_fraction: float) -> Split:
    # Val and test grow from opposite ends, so that neither moves the other.
    if position < test_fraction:
        return "test"
    return "val" if position >= 1 - val_fraction else "train"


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
