"""What the reader says of one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from glyphline.images.boxes import Corners

Reason: TypeAlias = Literal["unsure", "no_text", "no_fit", "cut_off", "unfamiliar"]


class Character(NamedTuple):
    text: str
    confidence: float
    position: float  # from 0 at the image's left edge to 1 at its right


class Alternative(NamedTuple):
    text: str
    confidence: float


class _Deferring:
    __slots__ = "__weakref__", "_find_characters"

    @property
    def __dict__(self) -> Any:  # type: ignore[override]
        """Slots have none, and programs call `vars`."""
        return self.__getstate__()


@dataclass(frozen=True, slots=True)
class Reading(_Deferring):
    """Two are equal if their text and confidence are."""

    text: str
    confidence: float  # from 0 to 1
    characters: tuple[Character, ...] = field(default=(), compare=False, repr=False)
    alternatives: tuple[Alternative, ...] = field(default=(), compare=False, repr=False)
    fits: bool = field(default=True, compare=False)  # False if no text of the format is possible
    doubtful: bool = field(default=False, compare=False)
    box: Corners | None = field(default=None, compare=False)  # where a locator found the text
    reason: Reason | None = field(default=None, compare=False)  # why it is doubtful
    # Of a located text, by its size and legibility. `read` gives the most prominent.
    prominence: float = field(default=0.0, compare=False, repr=False)

    if not TYPE_CHECKING:  # or every name would pass for an attribute

        def __getattr__(self, name):
            """Only reached while a slot is empty."""
            if name != "characters":
                raise AttributeError(f"'Reading' object has no attribute {name!r}")
            object.__setattr__(self, name, self._find_characters())
            return self.characters

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        added = {"box": None, "reason": None, "prominence": 0.0}  # which older pickles lack
        for name, value in (added | state).items():
            object.__setattr__(self, name, value)


NOT_FOUND = Reading("", 0.0, doubtful=True, reason="no_text")


def main_reading(readings: Sequence[Reading]) -> Reading:
    """Of several texts, a photograph is mostly of the largest, as of the nearest car."""
    return max(readings, key=lambda each: (each.prominence, each.confidence), default=NOT_FOUND)


def deferring(reading: Reading, find_characters: Callable[[], tuple[Character, ...]]) -> Reading:
    """Its characters are then worked out when they are first asked for."""
    object.__delattr__(reading, "characters")
    object.__setattr__(reading, "_find_characters", find_characters)
    return reading


def as_json(reading: Reading, characters: bool = True, alternatives: bool = True) -> dict[str, Any]:
    found: dict[str, Any] = {"text": reading.text, "confidence": reading.confidence}
    if characters:
        found["characters"] = [character._asdict() for character in reading.characters]
    if alternatives:
        found["alternatives"] = [alternative._asdict() for alternative in reading.alternatives]
    box = reading.box and list(map(list, reading.box))
    flags = {"fits": reading.fits, "doubtful": reading.doubtful}
    return found | flags | {"box": box, "reason": reading.reason}


def all_as_json(
    readings: Sequence[Reading], every: bool, characters: bool, alternatives: bool
) -> dict[str, Any]:
    """The main reading, and if `every` text was asked for, `all` of them."""
    found = as_json(main_reading(readings), characters, alternatives)
    if every:
        found["all"] = [as_json(reading, characters, alternatives) for reading in readings]
    return found
