"""`predict --draw`: a picture of each image with its readings, in a folder that may hold others."""

import hashlib
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from glyphline.core.errors import GlyphlineError
from glyphline.files.outputs import atomic_file
from glyphline.images.boxes import Box, BoxLike, as_corners
from glyphline.images.decoding import ImageLike
from glyphline.images.drawing import AMBER, GREEN, Mark, draw_boxes
from glyphline.images.pyramid import Pyramid
from glyphline.reading.inputs import STANDARD_INPUT
from glyphline.reading.result import Reading

_MIN_SIDE, _MAX_SIDE, _MAX_BYTES, _MAX_STEM = 480, 1920, 10_000_000, 48


def picture_of(
    image: ImageLike, readings: Sequence[Reading], given: BoxLike | None, bit_depth: int | None
) -> bytes:
    """A JPEG. After its end comes a checksum, by which it is known again."""
    photograph = Pyramid(image, bit_depth)
    box = None if given is None else as_corners(Box.of(given).corners(photograph.size))
    marks = [
        Mark(each.box or box, AMBER if each.doubtful else GREEN, _caption(each))
        for each in readings
    ]
    picture = draw_boxes(photograph, marks, min(max(_MIN_SIDE, *photograph.size), _MAX_SIDE))
    picture.save(file := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return file.getvalue() + _checksum(file.getvalue())


class PictureFolder:
    def __init__(self, folder: Path) -> None:
        if os.path.lexists(folder) and not folder.is_dir():
            raise GlyphlineError(f"{folder} is a file. Give --draw a folder name.")
        self._folder, self._written = folder, set[Path]()

    def holds(self, image: object) -> bool:
        """Whether an input is one of its pictures, as when it lies in a folder that is read."""
        inside = isinstance(image, Path) and image.parent.resolve() == self._folder.resolve()
        return inside and isinstance(image, Path) and _is_picture(image)

    def save(self, name: str, picture: bytes) -> None:
        """Under the image's name, with a number if another file has that."""
        stem = "image" if name == STANDARD_INPUT else Path(name).stem[:_MAX_STEM]
        paths = (self._folder / f"{stem}{f'-{at}' * (at > 1)}.jpg" for at in count(1))
        unused = (path for path in paths if path not in self._written)
        path = next(path for path in unused if not os.path.lexists(path) or _is_picture(path))
        with atomic_file(path, ".jpg", _is_picture, "--draw") as file:
            file.write_bytes(picture)
        self._written.add(path)


def _caption(reading: Reading) -> str:
    if not reading.text:
        return "no text found"
    doubt = f", {reading.reason}".replace("_", " ") if reading.reason else ""
    return f"{reading.text}  {int(100 * reading.confidence)}%{doubt}"


def _checksum(content: bytes) -> bytes:
    return b"glyphline " + hashlib.sha256(content).hexdigest().encode()


def _is_picture(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size < _MAX_BYTES:
            content, length = path.read_bytes(), len(_checksum(b""))
            return content[-length:] == _checksum(content[:-length])
    return False
