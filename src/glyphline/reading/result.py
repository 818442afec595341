"""What the reader says of one image."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Character(NamedTuple):
    text: str
    confidence: float
    position: float  # from 0 at the image's left edge to 1 at its right


class Alternative(NamedTuple):
    text: str
    confidence: float


@dataclass(frozen=True)
class Reading:
    """Two are equal if their text and confidence are."""

    text: str
    confidence: float  # from 0 to 1
    characters: tuple[Character, ...] = field(default=(), compare=False, repr=False)
    alternatives: tuple[Alternative, ...] = field(default=(), compare=False, repr=False)
    fits: bool = field(default=True, compare=False)  # False if no text of the format is possible
    doubtful: bool = field(default=False, compare=False)
