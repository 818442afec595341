"""What a worker does with some images. It imports little, so that workers start quickly."""

import hashlib
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from typing import TypeAlias

from PIL import Image

from glyphline.core.images import BadImageError, ImageLike, decode, resized, to_image, to_pixels
from glyphline.core.margins import unpadded

# The resized pixels; a digest of the grey ones at their own size; that height and width. Plain
# values cross to another process several times faster than arrays do. A string names a fault.
Packed: TypeAlias = tuple[bytes, bytes, int, int] | str

_PIXELS_AT_ONCE = 2**18


def start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    warnings.filterwarnings("ignore", module="PIL")
    if os.name == "posix":
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def decode_task(sources: list[ImageLike], height: int, channels: int, trim: bool) -> list[Packed]:
    # Each step for several images in turn: on small ones, keeping its code in the processor's
    # cache is worth more than keeping the pixels there.
    images = (image for group in _decoded(sources) for image in group)
    return [_packed(image, height, channels, trim) for image in images]


def _end_with(parent: int) -> None:
    """After `kill -9`, a worker would wait for ever to hand its results over."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _decoded(sources: list[ImageLike]) -> Iterator[list[Image.Image | str]]:
    group: list[Image.Image | str] = []
    pixels = 0
    for source in sources:
        try:
            group.append(image := decode(source))
            pixels += image.width * image.height
        except BadImageError as error:
            group.append(error.reason)
        if pixels > _PIXELS_AT_ONCE:
            yield group
            group, pixels = [], 0
    yield group


def _packed(image: Image.Image | str, height: int, channels: int, trim: bool) -> Packed:
    if isinstance(image, str):
        return image
    grey = image if image.mode == "L" else image.convert("L")
    seen = grey if channels == 1 else image
    if trim:
        seen = to_image((pixels := to_pixels(seen))[unpadded(pixels)])
    try:
        small = resized(seen, height, channels)
    except BadImageError as error:
        return error.reason
    return small.tobytes(), hashlib.sha256(grey.tobytes()).digest(), image.height, image.width
