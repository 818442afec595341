"""What a worker does with some images. It imports little, so that workers start quickly."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from PIL import Image

from glyphline.core.ray_cluster import check_reach
from glyphline.images.boxes import Box
from glyphline.images.decoding import BadImageError, ImageLike, decode, resized, to_image, to_pixels
from glyphline.images.preprocessing import Preprocessing, unpadded
from glyphline.images.samples import pixel_digest

# The resized pixels; a digest of the grey ones at their own size; that height and width. Plain
# values cross to another process several times faster than arrays do. A string names a fault.
Packed: TypeAlias = tuple[bytes, bytes, int, int] | str
Crop: TypeAlias = tuple[ImageLike, Box | None]

_PIXELS_AT_ONCE = 2**18


class ImageSpec(NamedTuple):
    """What a record's image is made to be."""

    height: int
    channels: int
    preprocessing: Preprocessing
    trim: bool = False  # whether its padding is cut off


def start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    warnings.filterwarnings("ignore", module="PIL")
    if os.name == "posix":
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def decode_task(crops: list[Crop], spec: ImageSpec) -> list[Packed]:
    # Each step for several images in turn: on small ones, keeping its code in the processor's
    # cache is worth more than keeping the pixels there.
    groups = _in_groups(decoded(crops, spec.preprocessing.bit_depth))
    return [_packed(image, spec) for group in groups for image in group]


def decode_remote_task(task: tuple[list[Crop], list[str]], spec: ImageSpec) -> list[Packed]:
    crops, present = task
    check_reach(present)
    return decode_task(crops, spec)


def decoded(crops: Iterable[Crop], bit_depth: int | None) -> Iterator[Image.Image | str]:
    """Neighbouring crops of one photograph share its decoding."""
    last: tuple[ImageLike, Image.Image] | None = None
    for source, box in crops:
        try:
            if not box:
                yield decode(source, bit_depth)
                continue
            if not (last and isinstance(source, str | bytes) and source == last[0]):
                last = source, decode(source, bit_depth)
            yield box.cut_from(last[1])
        except BadImageError as error:
            yield error.reason


def _end_with(parent: int) -> None:
    """After `kill -9`, a worker would wait for ever to hand its results over."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _in_groups(images: Iterable[Image.Image | str]) -> Iterator[list[Image.Image | str]]:
    group: list[Image.Image | str] = []
    pixels = 0
    for image in images:
        group.append(image)
        pixels += 0 if isinstance(image, str) else image.width * image.height
        if pixels > _PIXELS_AT_ONCE:
            yield group
            group, pixels = [], 0
    yield group


def _packed(image: Image.Image | str, spec: ImageSpec) -> Packed:
    if isinstance(image, str):
        return image
    height, channels, preprocessing, trim = spec
    grey = image if image.mode == "L" else image.convert("L")
    try:
        seen = preprocessing.as_line(grey if channels == 1 else image)
        if trim:
            seen = to_image((pixels := to_pixels(seen))[unpadded(pixels)])
        small = resized(seen, height, channels)
    except BadImageError as error:
        return error.reason
    return small.tobytes(), pixel_digest(grey), image.height, image.width
