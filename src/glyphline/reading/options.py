"""The reader's options as a request gives them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BaseModel, Field

from glyphline.ctc import time_limit
from glyphline.images.boxes import Box
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader, readings_of
from glyphline.reading.result import Reading

_MAX_SEARCH_SECONDS = 0.6  # of processor time, for one image or to compile one constraint
_CONSTRAINTS = "pattern", "length", "words"
_MAX_CACHED_READERS = 16


class ReadOptions(BaseModel, frozen=True, extra="forbid"):
    """Their limits are lower than `Reader`'s, as one client must not hold up the others."""

    pattern: str | None = Field(
        None, max_length=256, description="A regular expression that the text must match in full."
    )
    length: int | None = Field(None, ge=1, le=256, description="The exact number of characters.")
    words: Annotated[tuple[str, ...], Field(max_length=1000)] | None = Field(
        None, description="The only possible texts."
    )
    top: int | None = Field(
        None, ge=1, le=20, description="Adds this many of the likeliest texts as `alternatives`."
    )
    beam_width: int | None = Field(
        None, ge=1, le=100, description="Uses a beam search of this width."
    )
    multi_view: bool | None = Field(
        None, description="Test-time augmentation: averages over the image and five crops of it."
    )
    min_confidence: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Overrules the confidence below which a reading is `doubtful`.",
    )
    box: str | None = Field(
        None,
        max_length=256,
        description="The part to read, in pixels: left,top,right,bottom or four corners.",
    )
    characters: bool = Field(False, description="Adds each character's confidence and position.")
    all: bool = Field(False, description="Adds every text in a photograph, as `all`.")

    def corners(self) -> Any:
        return Box.typed(self.box).points if self.box else None


class Readers:
    """A reader for each set of options, all on one model."""

    def __init__(self, model: OnnxModel, **defaults: Any) -> None:
        self.model, self._defaults = model, defaults
        self._default, self._cached = (
            Reader(model, **defaults),
            lru_cache(_MAX_CACHED_READERS)(self._new),
        )

    def of(self, options: ReadOptions) -> Reader:
        given = options.model_dump(exclude={"box", "characters", "all"}, exclude_none=True)
        with time_limit.limited(_MAX_SEARCH_SECONDS):
            return self._cached(**given) if given else self._default

    def reading_with(self, options: ReadOptions) -> Callable[[bytes], list[Reading]]:
        """Bad options raise an error now, and a bad image when it is read."""
        reader, corners = self.of(options), options.corners()

        def read(image: bytes) -> list[Reading]:
            with time_limit.limited(_MAX_SEARCH_SECONDS):
                return readings_of(reader, image, corners, options.all)

        return read

    def _new(self, **given: Any) -> Reader:
        cleared: dict[str, Any] = dict.fromkeys(_CONSTRAINTS) if given.keys() & _CONSTRAINTS else {}
        return Reader(self.model, **self._defaults | cleared | given)
