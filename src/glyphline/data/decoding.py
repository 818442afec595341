"""Decoding and resizing a source's images, on every core."""

import hashlib
import signal
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from typing import NamedTuple, TypeAlias

import joblib
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor
from PIL import Image

from glyphline.data.sample import Flaw, Sample
from glyphline.errors import GlyphlineError
from glyphline.images import BadImageError, ImageLike, Pixels, decode, fit
from glyphline.sources.archive import UnreadableFileError
from glyphline.sources.entry import Entry

MAX_MEMBER_IMAGE_BYTES = 2**26
MIN_PARALLEL = 1500  # fewer images are done before workers could start

_MAX_WORKERS = 8  # one process writes, and cannot keep up with more
_TASK_IMAGES, _TASK_BYTES = 128, 2**23
_IDLE_SECONDS = 30  # after which a worker ends, as it must if its parent was killed


class Decoded(NamedTuple):
    pixels: Pixels
    digest: bytes  # of the grey pixels at their own size, whatever file they came in
    shape: tuple[int, int]  # before resizing


_Task: TypeAlias = tuple[list[Sample], list[ImageLike | Flaw]]


def decode_all(
    samples: Iterable[Sample], count: int, height: int, channels: int
) -> Generator[tuple[Sample, Decoded | Flaw], None, None]:
    """In order, with only a few tasks in memory at a time."""
    workers = min(joblib.cpu_count(), _MAX_WORKERS)
    if workers == 1 or count < MIN_PARALLEL:
        for batch, images in _tasks(samples):
            yield from zip(batch, _decode_many(images, height, channels), strict=True)
        return
    pool = ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS, initializer=_start_worker)
    running: deque[tuple[list[Sample], Future[list[Decoded | Flaw]]]] = deque()
    try:
        for batch, images in _tasks(samples):
            running.append((batch, pool.submit(_decode_many, images, height, channels)))
            if len(running) > 3 * workers:
                yield from _oldest(running)
        while running:
            yield from _oldest(running)
    except BrokenExecutor as error:
        raise GlyphlineError(
            "A process that decodes images was killed, perhaps for lack of memory."
        ) from error
    finally:
        pool.shutdown(kill_workers=bool(running))


def decodable(sample: Sample) -> ImageLike | Flaw:
    """The sample's image in a form that another process can decode."""
    if not isinstance(file := sample.image, Entry):
        return file
    try:
        return file.read(MAX_MEMBER_IMAGE_BYTES) if file.archive else file.path
    except UnreadableFileError as error:
        return Flaw(error.reason)


def _oldest(
    running: deque[tuple[list[Sample], Future[list[Decoded | Flaw]]]],
) -> Iterator[tuple[Sample, Decoded | Flaw]]:
    batch, future = running.popleft()
    return zip(batch, future.result(), strict=True)


def _tasks(samples: Iterable[Sample]) -> Iterator[_Task]:
    batch: list[Sample] = []
    images: list[ImageLike | Flaw] = []
    size = 0
    for sample in samples:
        image = decodable(sample)
        if isinstance(image, Image.Image):
            image = _pixels_of(image)  # pickling would drop its EXIF rotation
        batch.append(sample)
        images.append(image)
        size += image.size if isinstance(image, np.ndarray) else image.__sizeof__()
        if len(batch) == _TASK_IMAGES or size > _TASK_BYTES:
            yield batch, images
            batch, images, size = [], [], 0
    if batch:
        yield batch, images


def _pixels_of(image: Image.Image) -> Pixels | Flaw:
    try:
        return np.asarray(decode(image))
    except BadImageError as error:
        return Flaw(error.reason)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    warnings.filterwarnings("ignore", module="PIL")


def _decode_many(
    images: list[ImageLike | Flaw], height: int, channels: int
) -> list[Decoded | Flaw]:
    return [one if isinstance(one, Flaw) else _decode(one, height, channels) for one in images]


def _decode(source: ImageLike, height: int, channels: int) -> Decoded | Flaw:
    try:
        image = decode(source)
        grey = image if image.mode == "L" else image.convert("L")
        pixels = fit(grey if channels == 1 else image, height, channels)
    except BadImageError as error:
        return Flaw(error.reason)
    return Decoded(pixels, hashlib.sha256(grey.tobytes()).digest(), (image.height, image.width))
