"""Finding near copies: one photograph resized or saved again, or the frames of a burst.

Only images with the same text are compared, and each with just a few, so time stays near linear
and a fixed camera's other readings are never taken for copies.
"""

import logging
import math
import pickle
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import ImageFilter

from glyphline.core.progress import tracked
from glyphline.images.decoding import Pixels, to_image, to_pixels
from glyphline.images.thumbnails import normalised, small_grey, thumbnail
from glyphline.pipeline.convert.decoding import DecodedImage
from glyphline.sources.source import Sample

log = logging.getLogger(__name__)

_Values = NDArray[np.float32]

_COARSE, _FINE = (24, 6), (96, 24)  # width and height, to choose pairs and to judge them
_SHIFT_X, _SHIFT_Y = 6, 3  # the most between two frames, in pixels of the fine size
_MIN_DETAIL = 0.8  # an image's own size over its record's, below which it looks blurred
_MAX_STRETCH = 1.03  # between their aspect ratios
_MIN_UNMOVED, _MIN_SHIFTED, _MIN_ALIGNED = 0.99, 0.8, 0.97  # correlations
_MIN_FOR_ONE_CHARACTER = 0.999  # of thumbnails: two people's handwritten 1 can reach 0.998
_NEIGHBOURS, _LEAF, _TREES = 4, 256, 3


class DecodedSamples:
    """Holds them in a temporary file, as none can be given its split before all have been seen."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._offsets, self._texts = file, array("q"), array("q")

    def add(self, sample: Sample, image: DecodedImage) -> None:
        self._offsets.append(self._file.tell())
        self._texts.append(hash("".join(sample.text.casefold().split())))
        pickle.dump((sample._replace(image=b"", alternatives=()), image), self._file)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, at: int) -> tuple[Sample, DecodedImage]:
        self._file.seek(self._offsets[at])
        found: tuple[Sample, DecodedImage] = pickle.load(self._file)
        return found

    def __iter__(self) -> Iterator[tuple[Sample, DecodedImage]]:
        return map(self.__getitem__, range(len(self)))

    def with_one_text(self) -> list[list[int]]:
        """The places of those that share a text. No places if all do: nothing can leak."""
        texts = np.frombuffer(self._texts, np.int64)
        order = np.argsort(texts, kind="stable")
        edges = np.flatnonzero(np.r_[True, np.diff(texts[order]) != 0, True])
        runs = np.flatnonzero((np.diff(edges) > 1) & (len(edges) > 2))
        return sorted(order[edges[run] : edges[run + 1]].tolist() for run in runs)


def find_originals(samples: DecodedSamples) -> dict[bytes, bytes]:
    """By the digest of each near copy, that of the largest image among its copies."""
    if not (shared := samples.with_one_text()):
        return {}
    from scipy.cluster.hierarchy import DisjointSet  # only now: it takes a moment

    copies, ranks = DisjointSet(), dict[bytes, tuple[int, int, str]]()
    for places in tracked(shared, "comparing", len(shared)):
        for pair in _near_copies(samples, places, DisjointSet(places)):
            found = [samples[at] for at in pair]
            for sample, image in found:
                copies.add(image.digest)
                # A copy tends to be smaller, or else to have a longer or a later name.
                ranks[image.digest] = -math.prod(image.shape), len(sample.key), sample.key
            copies.merge(*(image.digest for _, image in found))
    originals: dict[bytes, bytes] = {}
    for digests in copies.subsets():
        original = min(digests, key=ranks.__getitem__)
        originals |= dict.fromkeys(digests - {original}, original)
    if originals:
        log.info("Keeping %s near copies in the split of their original.", f"{len(originals):,}")
    return originals


def photographs_of_one_scene(
    samples: DecodedSamples, originals: dict[bytes, bytes]
) -> dict[str, str]:
    """By each photograph with boxes, the first of those whose crops are all copies of its own."""
    crops = defaultdict(set)
    for sample, image in samples:
        if sample.photograph:
            crops[sample.photograph].add(originals.get(image.digest, image.digest))
    firsts: dict[frozenset[bytes], str] = {}
    return {name: firsts.setdefault(frozenset(crops[name]), name) for name in sorted(crops)}


def _near_copies(
    samples: DecodedSamples, places: list[int], joined: Any
) -> Iterator[tuple[int, int]]:
    """Enough pairs to connect the copies among `places`, which share a text."""
    image_at = lru_cache(_LEAF)(lambda at: samples[at][1])
    is_character = len(samples[places[0]][0].text) == 1
    coarse = np.empty((len(places), _COARSE[0] * _COARSE[1]), np.float32)
    for row, at in zip(coarse, places, strict=True):
        row[:] = small_grey(image_at(at).pixels, _COARSE).ravel()
    coarse = normalised(coarse)

    def are_copies(first: int, second: int) -> bool:
        images = image_at(first), image_at(second)
        low, high = sorted(image.shape[1] / image.shape[0] for image in images)
        rounding = 1 / min(min(image.shape) for image in images)
        if high > (_MAX_STRETCH + rounding) * low:
            return False
        pair = [image.pixels for image in images]
        # Records enlarge a small image, and the other must then be as blurred to match it.
        detail = min(math.sqrt(math.prod(i.shape) / i.pixels[..., 0].size) for i in images)
        enlarged = detail < _MIN_DETAIL and images[0].shape != images[1].shape
        one, other = (thumbnail(_blurred(each, detail) if enlarged else each) for each in pair)
        alike = float(one @ other)
        if is_character:
            return alike >= _MIN_FOR_ONE_CHARACTER
        return alike >= _MIN_UNMOVED or _are_aligned(*(small_grey(p, _FINE) for p in pair))

    # Each round has one image for each set so far, whose neighbours are then other sets.
    rows, tried = np.arange(len(places)), set()
    while True:
        for pair in _neighbours(coarse, rows, _MIN_FOR_ONE_CHARACTER if is_character else 0):
            first, second = sorted(places[row] for row in pair)
            if (first, second) not in tried and not joined.connected(first, second):
                tried.add((first, second))
                if are_copies(first, second):
                    joined.merge(first, second)
                    yield first, second
        # Stopping at a small gain keeps the number of rounds logarithmic.
        if joined.n_subsets > 0.95 * len(rows) or joined.n_subsets == 1:
            return
        rows = np.array([row for row in range(len(places)) if joined[places[row]] == places[row]])


def _neighbours(points: _Values, rows: NDArray[np.intp], least: float) -> Iterator[tuple[int, int]]:
    """Each row with its nearest few. Among many, they are sought in random projection trees."""
    rng = np.random.default_rng(0)
    parts = [rows] * (_TREES if len(rows) > _LEAF else 1)
    while parts:
        if len(part := parts.pop()) > _LEAF:
            along = np.einsum(
                "ij,j", points[part], rng.standard_normal(points.shape[1], np.float32)
            )
            parts += np.array_split(part[np.argsort(along)], 2)
            continue
        alike = points[part] @ points[part].T  # [leaf, leaf]
        np.fill_diagonal(alike, -1)
        for row in np.flatnonzero(alike.max(1) >= least):
            nearest = np.argsort(-alike[row])[:_NEIGHBOURS]
            yield from ((part[row], part[at]) for at in nearest if alike[row, at] >= least)


def _are_aligned(first: _Values, second: _Values) -> bool:
    """Whether one is the other but for a small movement, focus and light."""
    # Smoothed, as gradients stand for a part of a pixel's movement only where they change slowly.
    first, second = (_smoothed(_smoothed(image).T).T for image in (first, second))
    inner = second[_SHIFT_Y:-_SHIFT_Y, _SHIFT_X:-_SHIFT_X]
    windows = sliding_window_view(first, inner.shape).reshape(-1, inner.size)
    windows, target = normalised(windows), normalised(inner.ravel())
    shifted = np.einsum("ij,j", windows, target)
    if shifted.max() < _MIN_SHIFTED:
        return False
    # The rest of an affine movement is, to first order, a sum of the gradients (Lucas-Kanade).
    best = windows[shifted.argmax()].reshape(inner.shape)
    down, across = np.gradient(best + target.reshape(inner.shape))
    blur = np.gradient(np.gradient(best, axis=0), axis=0), np.gradient(np.gradient(best)[1], axis=1)
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in inner.shape), indexing="ij")
    moved = [gradient * weight for gradient in (down, across) for weight in (1, x, y)]
    terms = np.reshape([best, np.ones_like(x), x, y, *blur, *moved], (-1, inner.size))
    weights = np.linalg.lstsq(terms @ terms.T, terms @ target)[0]
    return bool(1 - np.square(target - weights @ terms).sum() >= _MIN_ALIGNED**2)


def _smoothed(rows: _Values) -> _Values:
    padded = np.concatenate([rows[:1], rows, rows[-1:]])
    return np.asarray((padded[:-2] + 6 * rows + padded[2:]) / 8)


def _blurred(pixels: Pixels, detail: float) -> Pixels:
    """Well past the blur of enlarging, so that it hardly matters which of two has had that."""
    return to_pixels(to_image(pixels).filter(ImageFilter.GaussianBlur(0.7 / detail)))
