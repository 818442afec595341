"""A few of a source's images, and what the built-in base reads in them."""

import re
import statistics
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Literal, NamedTuple

from PIL import Image
from rapidfuzz.distance import Levenshtein

from glyphline.images.decoding import BIT_DEPTH
from glyphline.images.preprocessing import has_two_rows, is_tall, side_by_side
from glyphline.model.base import Base, BaseReader
from glyphline.pipeline.convert.decoding import decoded_images
from glyphline.sources.source import Sample

Way = Literal["as it is", "turned", "two rows"]

ALIKE = 0.6  # the similarity from which a reading bears a label out
RELATED = 0.4  # the mean similarity from which labels have to do with their images
ENOUGH = 8  # images to judge by

_JUDGED = 32
_LARGEST = 1024, 1024
_LOOKALIKES = str.maketrans("OIL", "011")


class Sight(NamedTuple):
    text: str
    probability: float


class Glance:
    """Each reading is made when it is first asked for."""

    def __init__(self, image: Image.Image) -> None:
        self.bit_depth: int | None = image.info.get(BIT_DEPTH)
        self.aspect, self.is_tall = image.width / image.height, is_tall(image)
        self.height = image.height
        self._image = image.convert("L")
        self._image.thumbnail(_LARGEST)
        self._sights: dict[tuple[Way, bool], Sight] = {}

    @cached_property
    def has_two_rows(self) -> bool:
        return has_two_rows(self._image)

    def sights(self, way: Way | None = None) -> Iterator[Sight]:
        """Upright and upside down, in one way or in all that its shape allows."""
        ways: dict[Way, bool] = {"as it is": True, "turned": self.is_tall}
        ways["two rows"] = self.has_two_rows
        for each in [way] if way else filter(ways.__getitem__, ways):
            yield self._sight(each, False)
            yield self._sight(each, True)

    def best(self, label: str, way: Way | None = None) -> tuple[float, str]:
        """The reading that is most like `label`, after its similarity."""
        best = 0.0, ""
        for sight in self.sights(way):
            if (best := max(best, (similarity(label, sight.text), sight.text)))[0] > 0.8:
                break
        return best

    def _sight(self, way: Way, upside_down: bool) -> Sight:
        if (way, upside_down) not in self._sights:
            image = side_by_side(self._image) if way == "two rows" else self._image
            angle = 90 * (way == "turned") + 180 * upside_down
            self._sights[way, upside_down] = Sight(
                *_reader().read(image.rotate(angle, expand=True))
            )
        return self._sights[way, upside_down]


Glanced = list[tuple[Sample, Glance]]


def glance_at(samples: Sequence[Sample]) -> Glanced:
    return [(sample, Glance(image)) for sample, image in decoded_images(samples, None)]


def some_of(glanced: Glanced) -> Glanced:
    return glanced[:: -(-len(glanced) // _JUDGED) or 1]


def mean_similarity(glanced: Glanced, way: Way | None = None) -> float:
    """Of the labels to their images' readings; 0 if there are none."""
    return statistics.fmean([glance.best(sample.text, way)[0] for sample, glance in glanced] or [0])


def is_legible(label: str) -> bool:
    """Whether the base knows most of its letters and digits."""
    return 2 * len(folded(label)) > sum(map(str.isalnum, label))


def similarity(label: str, reading: str) -> float:
    """From 0 to 1."""
    ours = folded(label)
    return Levenshtein.normalized_similarity(ours, folded(reading)) if ours else 0.0


def folded(text: str) -> str:
    """What the base can be trusted to tell apart."""
    return re.sub("[^0-9A-Z]", "", unicodedata.normalize("NFKD", text).upper()).translate(
        _LOOKALIKES
    )


@cache
def _reader() -> BaseReader:
    return BaseReader(Base.load())
