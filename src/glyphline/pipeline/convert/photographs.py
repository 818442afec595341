"""Noticing that a source holds whole photographs, and storing them beside their crops."""

import io
import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.core.threads import on_all_cores
from glyphline.images.boxes import Points, as_corners, sides, size_of
from glyphline.images.decoding import BadImageError, ImageLike
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import SkipReason, Split
from glyphline.pipeline.convert.decoding import decodable
from glyphline.pipeline.convert.zero_shot import mean_upright_similarity, read_zero_shot
from glyphline.records.manifest import Photographs
from glyphline.records.photographs import PlacedText, features_of
from glyphline.records.shards import ShardWriter
from glyphline.records.tfrecord import Features
from glyphline.sources.source import Sample, Source

log = logging.getLogger(__name__)

_MAX_MEASURED = 24  # images
_MAX_FILLED = 0.55  # of a photograph's area, by its box
_MIN_SIDE = 100  # of a photograph: a captcha is lower
_MIN_SIMILARITY_GAIN = 0.1

_TEXT_HEIGHT = 80  # pixels that the lowest text keeps, which is more than any reader takes
_MAX_SIDE_WITHOUT_BOX = 4096
_QUALITY = 95


def choose_locate(samples: Sequence[Sample], given: bool | None) -> tuple[bool, str | None]:
    """Whether the images are whole photographs, with the reason unless that was `given`."""
    boxed = [sample for sample in samples if sample.box]
    if given is not None or 2 * len(boxed) < len(samples):
        return bool(given), None
    filled, shorter = [], []
    for sample in boxed[:_MAX_MEASURED]:
        if sample.box and (size := _size(sample)) and sample.box.lies_in(size):
            filled.append(size_of(sample.box.corners(size)) ** 2 / math.prod(size))
            shorter.append(min(size))
    if not filled:
        return False, None
    share, side = statistics.median(filled), statistics.median_low(shorter)
    if share > _MAX_FILLED:
        return False, f"a box fills {share:.0%} of its image, which is a crop already"
    if side < _MIN_SIDE:
        return False, f"images of {side} pixels are too small to be whole photographs"
    return True, (
        f"a box fills {share:.1%} of its image, so these are whole photographs, and a locator will "
        "learn to find their text"
    )


def with_ordered_corners(source: Source, samples: Sequence[Sample]) -> Source | None:
    """The source with its corners in their listed order, if that is from the text's top left.

    Many tools start at whichever corner was clicked first, and some at the bottom right.
    """
    differing, shifts, long_first = [], [], True
    for sample in samples:
        if sample.box and not sample.box.ordered and (listed := sample.box.as_listed()).ordered:
            shifts.append(listed.start_of_level_order())
            differing += [sample] * bool(shifts[-1])
            width, height = sides(np.array(listed.points))
            long_first &= width > height
    if not differing:
        return None
    own, level = (
        mean_upright_similarity(read_zero_shot(each[:_MAX_MEASURED]))
        for each in (list(map(_as_listed, differing)), differing)
    )
    ordered = own > level
    if abs(own - level) < _MIN_SIMILARITY_GAIN:  # the base cannot read such text
        ordered = long_first and len(set(shifts)) > 2
    if not ordered:
        return None
    log.info("Some texts are turned, and each box's corners start at its text's top left.")
    return replace(source, samples=lambda: map(_as_listed, source.samples()))


def write_photographs(
    samples: Iterable[Sample], splits: Mapping[str, Split], records: Path, bit_depth: int | None
) -> Photographs:
    """Into a subfolder of `records`. `splits` has the samples that were kept, by key."""
    by_photograph: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_photograph[sample.photograph or sample.key].append(sample)
    kept = {key: own for key, own in by_photograph.items() if any(s.key in splits for s in own)}

    def opened() -> Iterator[tuple[str, ImageLike | SkipReason]]:  # an archive is for one thread
        return ((key, decodable(own[0].image)) for key, own in kept.items())

    def stored(item: tuple[str, ImageLike | SkipReason]) -> list[tuple[Split, Features]]:
        key, image = item
        try:
            if isinstance(image, SkipReason):
                raise BadImageError(str(image))
            return list(_stored(key, Pyramid(image, bit_depth), kept[key], splits))
        except BadImageError as error:
            raise GlyphlineError(f"{key} changed while it was converted: {error}.") from error

    (folder := records / Photographs.FOLDER).mkdir()
    with ShardWriter(folder) as writer:
        for each in tracked(on_all_cores(stored, opened()), "storing photographs", len(kept)):
            for split, features in each:
                writer.write_example(split, features)
    return Photographs(counts=writer.counts, shards=writer.shards())


def _stored(
    key: str, photograph: Pyramid, samples: Iterable[Sample], splits: Mapping[str, Split]
) -> Iterator[tuple[Split, Features]]:
    """Once for each split that has a text of it. There, the others' boxes have no label."""
    size = photograph.size
    placed: list[tuple[Sample, Points | None]] = [
        (sample, sample.box.corners(size) if sample.box and sample.box.lies_in(size) else None)
        for sample in samples
    ]
    heights = [min(sides(box)) for _, box in placed if box is not None]
    scale = min(1, _TEXT_HEIGHT / min(heights) if heights else _MAX_SIDE_WITHOUT_BOX / max(size))
    image = photograph.resized((max(1, round(size[0] * scale)), max(1, round(size[1] * scale))))
    image.info = {}
    image.save(file := io.BytesIO(), "JPEG", quality=_QUALITY, subsampling=0)
    for split in sorted({splits[sample.key] for sample, _ in placed if sample.key in splits}):
        texts = [
            PlacedText(
                key=sample.key,
                text=sample.text if splits.get(sample.key) == split else None,
                corners=None if box is None else as_corners(box * image.size / size),
                origin=None if box is None else "source",
            )
            for sample, box in placed
            if box is not None or sample.key in splits
        ]
        yield split, features_of(key, file.getvalue(), image.size, size, texts)


def _as_listed(sample: Sample) -> Sample:
    return sample._replace(box=sample.box.as_listed()) if sample.box else sample


def _size(sample: Sample) -> tuple[int, int] | None:
    try:
        return (
            None
            if isinstance(image := decodable(sample.image), SkipReason)
            else Pyramid(image).size
        )
    except BadImageError:  # it is reported when its turn comes
        return None
