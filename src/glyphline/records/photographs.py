"""The whole photographs of a records folder, which lie in shards of their own beside the crops."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, TypeAdapter

from glyphline.images.boxes import Corners, Points
from glyphline.records.shards import examples_from
from glyphline.records.tfrecord import Features


class PlacedText(BaseModel, frozen=True):
    """A text in a photograph. Its label or its place may be unknown."""

    key: str  # of its crop's record
    text: str | None
    corners: Corners | None = None  # in the stored image
    origin: Literal["source"] | None = None  # of the corners

    @property
    def box(self) -> Points | None:
        return None if self.corners is None else np.array(self.corners)


TEXTS = TypeAdapter(list[PlacedText])


class Photograph(NamedTuple):
    key: str
    image: bytes  # an upright JPEG without metadata
    size: tuple[int, int]
    scale: float  # from its pixels to those of the source's image
    texts: list[PlacedText]

    @property
    def labelled(self) -> list[PlacedText]:
        return [each for each in self.texts if each.text is not None]


def features_of(
    key: str,
    image: bytes,
    size: tuple[int, int],
    original: tuple[int, int],
    texts: list[PlacedText],
) -> Features:
    return {
        "key": key.encode(),
        "image": image,
        **dict(zip(("width", "height"), size, strict=True)),
        **dict(zip(("original_width", "original_height"), original, strict=True)),
        "texts": TEXTS.dump_json(texts),
    }


def read_photographs(shards: Iterable[Path]) -> Iterator[Photograph]:
    return (_photograph(features) for shard in shards for _, features in examples_from(shard))


def _photograph(features: Any) -> Photograph:
    size = features["width"], features["height"]
    scale, texts = features["original_width"] / features["width"], features["texts"]
    return Photograph(
        features["key"].decode(), features["image"], size, scale, TEXTS.validate_json(texts)
    )
