"""Decoding and resizing: the one path from an image to pixels, for training and for reading."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from glyphline.core.errors import GlyphlineError
from glyphline.core.pixel_formats import plain

Pixels: TypeAlias = NDArray[np.uint8]
ImageLike: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | Pixels

FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF", "PPM")
_CHANNELS = ((), (1,), (3,), (4,))  # what follows the height and width of an array
USUAL_HEIGHT = 32
MAX_PIXELS = 120_000_000  # a phone's "108 MP" is 12,000 by 9,000
MAX_SIDE = 32_768
MAX_WIDTH = 4096  # after resizing


class BadImageError(GlyphlineError):
    """An image that cannot be used. `reason` says why, without naming the file."""

    def __init__(self, reason: str, name: object = None) -> None:
        super().__init__(reason if name is None else f"{name}: {reason}")
        self.reason = reason


@contextmanager
def errors_naming(source: ImageLike) -> Iterator[None]:
    try:
        yield
    except BadImageError as error:
        if isinstance(source, str | os.PathLike):
            raise BadImageError(error.reason, os.fspath(source)) from error
        raise


def decode(source: ImageLike, bit_depth: int | None = None) -> Image.Image:
    """An upright, opaque, 8-bit grey or RGB image. Files are recognised by their content."""
    if isinstance(source, np.ndarray):
        return _plain(_from_array(source), bit_depth)
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        raise TypeError(f"expected a path, bytes, PIL image or array, not {type(source).__name__}")
    try:
        if isinstance(source, Image.Image):
            return _plain(source, bit_depth)
        # Given a path, Pillow maps a plain TIFF into memory, and scrambles one that EXIF turns.
        with (
            io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file,  # noqa: PTH123
            Image.open(file, formats=FORMATS) as image,
        ):
            return _plain(image, bit_depth)
    except UnidentifiedImageError as error:
        raise BadImageError("not a PNG, JPEG, GIF, BMP, WebP, TIFF or PNM image") from error
    except Image.DecompressionBombError as error:
        raise _too_many_pixels() from error
    except BadImageError:
        raise
    except Exception as error:  # Pillow's decoders fail on damaged files in many ways
        cause = getattr(error, "strerror", None) or "the image is damaged or cut short"
        raise BadImageError(cause) from error


def preprocess(image: Image.Image, height: int, channels: int) -> Pixels:
    """What the model sees of a decoded image: uint8 [height, width, channels]."""
    return to_pixels(resized(image, height, channels))


def resized(image: Image.Image, height: int, channels: int) -> Image.Image:
    """Resize a decoded image to `height`, keeping its aspect ratio."""
    width = max(1, round(image.width * height / image.height))
    if width > MAX_WIDTH:
        raise BadImageError(f"wider than {MAX_WIDTH} pixels at a height of {height}")
    return in_mode(image, channels).resize((width, height), Image.Resampling.BILINEAR)


def in_mode(image: Image.Image, channels: int) -> Image.Image:
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def to_image(pixels: Pixels) -> Image.Image:
    """The Pillow image of uint8 [height, width] or [height, width, channels]."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def to_pixels(image: Image.Image) -> Pixels:
    """uint8 [height, width, channels]."""
    return np.atleast_3d(np.asarray(image))


def is_array(value: object) -> bool:
    """Whether it has the shape of one image."""
    return isinstance(value, np.ndarray) and value.ndim >= 2 and value.shape[2:] in _CHANNELS


def png_size(path: Path) -> tuple[int, int]:
    """The width and height; zeros for any other file, or none."""
    with suppress(OSError), Image.open(path, formats=["PNG"]) as image:
        return image.size
    return 0, 0


def _from_array(array: Pixels) -> Image.Image:
    if array.dtype != np.uint8 or not is_array(array):
        raise BadImageError(
            "an array must be uint8 [height, width] or [height, width, 1, 3 or 4], "
            f"not {array.dtype} {list(array.shape)}"
        )
    return to_image(array)


def _too_many_pixels() -> BadImageError:
    return BadImageError(f"larger than {MAX_PIXELS:,} pixels")


def _plain(image: Image.Image, bit_depth: int | None) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise _too_many_pixels()
    if max(image.size) > MAX_SIDE:
        raise BadImageError(f"wider or higher than {MAX_SIDE:,} pixels")
    if not image.width or not image.height:
        raise BadImageError("the image has no pixels")
    return plain(image, bit_depth)
