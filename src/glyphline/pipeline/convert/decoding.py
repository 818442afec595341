"""Decoding and resizing a source's images, on every core."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import NamedTuple, TypeAlias

import joblib
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor
from PIL import Image

from glyphline.core.errors import GlyphlineError
from glyphline.core.ray_cluster import Cluster
from glyphline.files.image_files import NOT_A_FILE, is_special
from glyphline.images.decoding import ImageLike, Pixels
from glyphline.images.samples import SkipReason
from glyphline.pipeline.convert.decode_task import (
    Crop,
    ImageSpec,
    Packed,
    decode_remote_task,
    decode_task,
    decoded,
    start_worker,
)
from glyphline.sources.archive import UnreadableFileError
from glyphline.sources.entry import MAX_IMAGE_BYTES, Entry
from glyphline.sources.source import Sample

MIN_PARALLEL = 1500  # fewer images are done before workers could start

_MAX_WORKERS = 8  # one process writes, and cannot keep up with more
_TASK_IMAGES, _TASK_BYTES = 256, 2**23


class DecodedImage(NamedTuple):
    pixels: Pixels
    digest: bytes  # of the grey pixels at their own size, whatever file they came in
    shape: tuple[int, int]  # before resizing


_Results: TypeAlias = Generator[tuple[Sample, DecodedImage | SkipReason], None, None]


def decode_all(
    samples: Iterable[Sample], count: int, spec: ImageSpec, cluster: Cluster | None = None
) -> _Results:
    """In order, with only a few tasks in memory at a time."""

    def unpacked(batch: list[Sample], results: list[Packed]) -> _Results:
        remaining = iter(results)
        for sample in batch:
            if isinstance(sample.image, SkipReason):
                yield sample, sample.image
            elif isinstance(result := next(remaining), str):
                yield sample, SkipReason(result)
            else:
                pixels = np.frombuffer(result[0], np.uint8).reshape(spec.height, -1, spec.channels)
                yield sample, DecodedImage(pixels, result[1], result[2:])

    if cluster:
        tasks = ((batch, _for_a_worker(crops)) for batch, crops in _tasks(samples))
        for batch, done in cluster.map(decode_remote_task, tasks, spec):
            yield from unpacked(batch, done)
        return
    workers = min(joblib.cpu_count(), _MAX_WORKERS)
    # A daemon, such as a pool's worker, may not start processes.
    if workers == 1 or multiprocessing.current_process().daemon or count < MIN_PARALLEL:
        for batch, images in _tasks(samples):
            yield from unpacked(batch, decode_task(images, spec))
        return
    pool = ProcessPoolExecutor(workers, initializer=start_worker, initargs=(os.getpid(),))
    running: deque[tuple[list[Sample], Callable[[], list[Packed]]]] = deque()
    try:
        for batch, images in _tasks(samples):
            running.append((batch, pool.submit(decode_task, images, spec).result))
            if len(running) > 3 * workers:
                oldest, results = running.popleft()
                yield from unpacked(oldest, results())
        for batch, results in running:
            yield from unpacked(batch, results())
    except BrokenExecutor as error:
        raise GlyphlineError(
            "A process that decodes images was killed, perhaps for lack of memory."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def decoded_images(
    samples: Iterable[Sample], bit_depth: int | None
) -> Iterator[tuple[Sample, Image.Image]]:
    """In this process, at their own size. One that is bad is reported when its turn comes."""
    for batch, crops in _tasks(samples):
        usable = (sample for sample in batch if not isinstance(sample.image, SkipReason))
        for sample, image in zip(usable, decoded(crops, bit_depth), strict=True):
            if not isinstance(image, str):
                yield sample, image


def _for_a_worker(crops: list[Crop]) -> tuple[list[Crop], list[str]]:
    """It has a working folder of its own. The second are the files that it must find."""
    here, present = str(Path.cwd()), []
    placed: list[Crop] = []
    for image, box in crops:
        if isinstance(image, str) and os.path.exists(image := os.path.join(here, image)):  # noqa: PTH110, PTH118
            present.append(image)
        placed.append((image, box))
    return placed, present


def decodable(image: Entry | ImageLike | SkipReason) -> ImageLike | SkipReason:
    """In a spec that another process can decode."""
    if not isinstance(image, Entry):
        return image
    if not image.archive:
        return SkipReason(NOT_A_FILE) if is_special(image.path) else image.path
    try:
        return image.read(MAX_IMAGE_BYTES)
    except UnreadableFileError as error:
        return SkipReason(error.reason)


def _tasks(samples: Iterable[Sample]) -> Iterator[tuple[list[Sample], list[Crop]]]:
    """Some samples, and the images of those that are not to be skipped."""
    batch: list[Sample] = []
    images: list[Crop] = []
    size = 0
    for sample in samples:
        if (
            sample.box
            and images
            and isinstance(sample.image, Entry)
            and sample.image == batch[-1].image
        ):
            batch.append(sample)
            images.append((images[-1][0], sample.box))  # one object, which is sent once
        elif isinstance(image := decodable(sample.image), SkipReason):
            batch.append(sample._replace(image=image))
        else:
            batch.append(sample)
            images.append((image, sample.box))
            size += image.size if isinstance(image, np.ndarray) else image.__sizeof__()
        if len(batch) == _TASK_IMAGES or size > _TASK_BYTES:
            yield batch, images
            batch, images, size = [], [], 0
    yield batch, images
