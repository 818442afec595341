"""A records folder from Python: in order, by key, or in batches of NumPy arrays."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glyphline.core.errors import GlyphlineError
from glyphline.images.decoding import Pixels, preprocess, to_image
from glyphline.images.samples import SPLITS, Record, Split
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records, records_from


@dataclass(frozen=True)
class Batch:
    keys: list[str]
    texts: list[str]
    images: NDArray[Any]  # [batch, height, width, channels], or channels before the height
    widths: list[int]  # before padding


class Dataset:
    """The records that `convert` wrote to `folder`: all, those of one `split`, or some `keys`."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        split: Split | None = None,
        *,
        keys: Iterable[str] | None = None,
    ) -> None:
        if split not in (*SPLITS, None):
            raise GlyphlineError(f"The split must be train, val or test, not {split!r}.")
        if isinstance(keys, str):
            raise TypeError("keys must be a list of keys, not one string")
        self.folder = Path(folder).absolute()
        manifest = Manifest.load(Path(folder))
        self.alphabet = manifest.alphabet
        self.counts = manifest.counts
        splits = [name for name in SPLITS if split in (name, None) and manifest.counts[name]]
        self._shards = [path for s in splits for path in manifest.checked_shards(self.folder, s)]
        self._size = sum(manifest.counts[name] for name in splits)
        self._subset = keys is not None
        if keys is not None:
            wanted = list(map(str, keys))
            if absent := [key for key in wanted if key not in self._places]:
                raise GlyphlineError(f"{folder} has no {split or 'such'} record: {absent[0]!r}.")
            self._places = {key: self._places[key] for key in wanted}
            self._size = len(self._places)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, self._places) if self._subset else read_records(self._shards)

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __getitem__(self, key: str) -> Record:
        with closing(records_from(*self._places[key])) as records:
            return next(records)[1]

    def batches(
        self,
        size: int,
        *,
        color: bool | None = None,
        channel_first: bool = False,
        centred: bool = False,
        crops: float | None = None,
        seed: int | None = None,
    ) -> Iterator[Batch]:
        """One pass over the records, shuffled if there is a `seed`.

        Images are uint8, or float32 `x / 255 - 0.5` if `centred`; grey or RGB as `color` says, or
        as stored. Narrower ones are padded with their last column. With `crops`, a side ratio,
        each record gives the ten rows of `ten_crops`.
        """
        if size < 1:
            raise GlyphlineError(f"A batch's size must be at least 1, not {size}.")
        records = iter(self)
        if seed is not None:
            keys = list(self._places)
            records = (self[keys[at]] for at in np.random.default_rng(seed).permutation(len(keys)))
        chunks = iter(lambda: list(islice(records, size)), [])
        views = ([view for r in chunk for view in _views(r, color, crops)] for chunk in chunks)
        return (_batch(rows, channel_first, centred) for rows in views)

    @cached_property
    def _places(self) -> dict[str, tuple[Path, int]]:
        return {one.key: (path, at) for path in self._shards for at, one in records_from(path)}


def ten_crops(pixels: Pixels, side_ratio: float) -> Pixels:
    """CNTK's crops: [height, width, ...] to [10, side, side, ...].

    The crops are the top left, top right, bottom left, bottom right and centre, and then the same
    five mirrored. Mirrored text is other text, so those suit classifiers and not readers.
    """
    if not 0 < side_ratio <= 1:
        raise GlyphlineError(f"side_ratio must be above 0 and at most 1, not {side_ratio}.")
    pixels = np.asarray(pixels)
    height, width = pixels.shape[:2]
    side = max(1, math.floor(min(height, width) * side_ratio + 0.5))  # halves go up, as in C++
    bottom, right = height - side, width - side
    corners = (0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2)
    crops = np.stack([pixels[top : top + side, left : left + side] for top, left in corners])
    return np.concatenate([crops, crops[:, :, ::-1]])


def _views(record: Record, color: bool | None, crops: float | None) -> list[Record]:
    pixels = record.pixels
    if color is not None:
        pixels = preprocess(to_image(pixels), len(pixels), 3 if color else 1)
    views = [pixels] if crops is None else ten_crops(pixels, crops)
    return [Record(record.key, record.text, view) for view in views]


def _batch(rows: list[Record], channel_first: bool, centred: bool) -> Batch:
    heights, widths, _ = zip(*(row.pixels.shape for row in rows), strict=True)
    # Heights differ only between the crops of images that are narrower than they are high.
    margins = [
        ((0, max(heights) - h), (0, max(widths) - w), (0, 0))
        for h, w in zip(heights, widths, strict=True)
    ]
    images = np.stack([np.pad(r.pixels, m, "edge") for r, m in zip(rows, margins, strict=True)])
    if channel_first:
        images = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    values = images.astype(np.float32) / 255 - 0.5 if centred else images
    return Batch([row.key for row in rows], [row.text for row in rows], values, list(widths))
