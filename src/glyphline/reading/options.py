"""The reader's options as a request gives them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BaseModel, Field

from glyphline.ctc import time_limit
from glyphline.images.boxes import Box
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.reading.result import Reading

MAX_SEARCH_SECONDS = 0.6  # of the processor, for one image or to compile one format

_FORMATS = "pattern", "length", "words"
_KEPT = 16  # readers


class ReadOptions(BaseModel, frozen=True, extra="forbid"):
    """Their limits are lower than `Reader`'s, as one client must not hold up the others."""

    pattern: str | None = Field(None, max_length=256, description="A regex to fit whole.")
    length: int | None = Field(None, ge=1, le=256, description="The exact length.")
    words: Annotated[tuple[str, ...], Field(max_length=1000)] | None = Field(
        None, description="The only possible texts."
    )
    top: int | None = Field(None, ge=1, le=20, description="Adds this many `alternatives`.")
    beam_width: int | None = Field(None, ge=1, le=100)
    multi_view: bool | None = Field(None, description="Combines the image with five crops of it.")
    min_confidence: float | None = Field(None, ge=0, le=1, description="Below it is `doubtful`.")
    box: str | None = Field(None, max_length=256, description="left,top,right,bottom in pixels.")
    characters: bool = Field(False, description="Adds each one's confidence and position.")

    def corners(self) -> Any:
        return Box.typed(self.box).points if self.box else None


class Readers:
    """One for each set of options, all on one model."""

    def __init__(self, model: OnnxModel, **defaults: Any) -> None:
        self.model, self._defaults = model, defaults
        self._usual, self._with = Reader(model, **defaults), lru_cache(_KEPT)(self._new)

    def of(self, options: ReadOptions) -> Reader:
        given = options.model_dump(exclude={"box", "characters"}, exclude_none=True)
        with time_limit.limited(MAX_SEARCH_SECONDS):
            return self._with(**given) if given else self._usual

    def reading_with(self, options: ReadOptions) -> Callable[[bytes], Reading]:
        """A fault of the options is raised now, and one of an image when that is read."""
        reader, corners = self.of(options), options.corners()

        def read(image: bytes) -> Reading:
            with time_limit.limited(MAX_SEARCH_SECONDS):
                return reader.read(image, corners)

        return read

    def _new(self, **given: Any) -> Reader:
        own_format: dict[str, Any] = dict.fromkeys(_FORMATS) if given.keys() & _FORMATS else {}
        return Reader(self.model, **self._defaults | own_format | given)
