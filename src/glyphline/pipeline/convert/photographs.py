"""Noticing that a source holds whole photographs, and storing them beside their crops."""

import io
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.core.threads import on_all_cores
from glyphline.images.boxes import Points, as_corners, sides, size_of
from glyphline.images.decoding import BadImageError, ImageLike
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import SkipReason, Split
from glyphline.pipeline.convert.decoding import decodable
from glyphline.pipeline.convert.selection import Selection
from glyphline.pipeline.convert.zero_shot import mean_upright_similarity, read_zero_shot
from glyphline.records.manifest import Photographs
from glyphline.records.photographs import PlacedText, features_of
from glyphline.records.shards import ShardWriter
from glyphline.records.tfrecord import Features
from glyphline.sources.source import Sample, Source

log = logging.getLogger(__name__)

_MAX_MEASURED = 24  # images
_MIN_BOXES, _FEW_BOXES = 10, 30
_MAX_FILLED = 0.55  # of a photograph's area, by its box
_MIN_SIDE = 100  # of a photograph: a captcha is lower
_MIN_SIMILARITY_GAIN = 0.1

_TEXT_HEIGHT = 80  # pixels that the lowest text keeps, well above a reader's usual height
_MAX_SIDE_WITHOUT_BOX = 4096
_QUALITY = 95


class Locating(NamedTuple):
    locate: bool  # whether the images are whole photographs
    reason: str | None = None  # unless the user has said so, or there is no box to go by
    max_crop_area: float = math.inf  # in pixels: a larger image without a box is a photograph too


def choose_locate(selection: Selection, given: bool | None) -> Locating:
    measured = [
        (size_of(sample.box.corners(size)) ** 2, math.prod(size), min(size))
        for sample in selection.first_boxed
        if given is not False
        and sample.box
        and (size := _size(sample))
        and sample.box.lies_in(size)
    ]
    if not measured:
        return Locating(bool(given))
    boxes, areas, shorter = np.transpose(measured)
    between = math.sqrt(np.median(boxes) * np.median(areas))
    share, side, count = np.median(boxes / areas), np.median(shorter), selection.boxed
    if given:
        return Locating(True, None, between)
    if count < min(_MIN_BOXES, selection.usable.total() / 2):
        return Locating(False, f"only {count} row(s) have a box")
    if share > _MAX_FILLED:
        return Locating(False, f"a box fills {share:.0%} of its image, which is a crop already")
    if side < _MIN_SIDE:
        return Locating(False, f"images of {side:.0f} pixels are too small to be whole photographs")
    reason = (
        f"a box fills {share:.1%} of its image, so these are whole photographs, and a locator will "
        "learn to find their text"
    )
    return Locating(
        True, reason + ", for which it should have about 100 boxes" * (count < _FEW_BOXES), between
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
    placed: list[tuple[Sample, Points | None]] = []
    for sample in samples:
        box = sample.box.corners(size) if sample.box and sample.box.lies_in(size) else None
        if sample.key in splits or (box is not None and min(sides(box)) >= 1):
            placed.append((sample, box))
    heights = [min(sides(box)) for s, box in placed if box is not None and s.key in splits]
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
        ]
        yield split, features_of(key, file.getvalue(), image.size, size, texts)


def _as_listed(sample: Sample) -> Sample:
    return sample._replace(box=sample.box.as_listed()) if sample.box else sample


def _size(sample: Sample) -> tuple[int, int] | None:
    if isinstance(image := decodable(sample.image), SkipReason):
        return None
    try:
        return Pyramid(image).size
    except BadImageError:  # it is reported when its turn comes
        return None
