"""Reading `predict`'s inputs: on this machine's cores, or with the same function on Ray."""

import io
import os
import re
import sys
import uuid
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, iterdecode
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from glyphline.core.errors import GlyphlineError
from glyphline.core.ray_cluster import Cluster, check_reach
from glyphline.core.threads import on_all_cores
from glyphline.files import image_files
from glyphline.files.spreadsheets import unescape, unquoted
from glyphline.files.text import decode_text
from glyphline.images.boxes import BoxLike
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.reading.result import Reading

# MERGED reading.inputs: What `predict` is asked to read: files, folders and standard input, and its word list.
STANDARD_INPUT = "-"

_CHUNK = 65_536
_MAX_IMAGE_BYTES, _MAX_WORD_FILE_BYTES = 256_000_000, 32_000_000
_PNM_START = re.compile(rb"P[1-6]\s+(?:#.*\n\s*)*\d+\s+\d+\s")
_LINE_ENDS, _NUL = re.compile(r"[\r\n]"), re.compile(r"\0")
_SHORT_PATH = re.compile(rb"[ -~]{5,}\0")  # longer than the letters that start any image
_NEVER_IN_PATHS = re.compile(r"[\x01-\x08\x0e-\x1f]")
_LONGEST_PATH = 32_768
# Only a mark counts: a path is answered as it arrives, before there is enough to detect from.
_ENCODINGS = {BOM_UTF8: "utf-8-sig", BOM_UTF16_LE: "utf-16", BOM_UTF16_BE: "utf-16"}


class Input(NamedTuple):
    name: str
    image: Path | bytes | GlyphlineError  # an error stands for a folder that gave nothing to read


def count_inputs(named: Sequence[str]) -> int | None:
    """None with standard input. A folder without images is refused before any work is done."""
    total = 0
    for path in (Path(name) for name in named if name != STANDARD_INPUT):
        if not (count := sum(1 for _ in inputs_at(path, warn=False))):
            raise GlyphlineError(f"{path} holds no images. Name image files, or a folder of them.")
        total += count
    return None if STANDARD_INPUT in named else total


def batches(named: Sequence[str]) -> Iterator[Iterable[Input]]:
    """Each is at hand whole. Only between two may a pipe make us wait."""
    for piped, names in groupby(named, STANDARD_INPUT.__eq__):
        if piped:
            yield from (batch for _ in names for batch in _piped())
        else:
            yield (found for name in list(names) for found in inputs_at(Path(name)))


def read_words(path: Path) -> list[str]:
    """One a line, from a text file or a spreadsheet's single column."""
    with path.open("rb") as file:
        if len(content := file.read(_MAX_WORD_FILE_BYTES + 1)) > _MAX_WORD_FILE_BYTES:
            raise GlyphlineError(f"{path} is too large: a word list may have up to 32 MB.")
    text = decode_text(content, path)
    if "\0" in text:
        raise GlyphlineError(f"{path} is not a text file. Save the words as text, one a line.")
    return [unescape(unquoted(line.strip())) for line in text.split("\n")]


def inputs_at(path: Path, warn: bool = True) -> Iterator[Input]:
    if not os.path.isdir(path):  # noqa: PTH112  # `Path` raises for a name too long or locked
        yield Input(str(path), path)
        return
    locked: list[OSError] = []
    others, example = 0, None
    for name in image_files.visible_names(path, on_error=locked.append):
        if image_files.has_image_suffix(name):
            special = image_files.is_special(file := path / name)
            yield Input(str(file), GlyphlineError(image_files.NOT_A_FILE) if special else file)
        else:
            others, example = others + 1, example or path / name
    for error in locked:
        yield Input(str(error.filename), GlyphlineError(error.strerror))
    if others and warn:
        image_files.warn_of_unread_count(others, example)


def _piped() -> Iterator[Iterable[Input]]:
    """One image file, or paths, which are read as they arrive."""
    if sys.stdin is None:
        raise GlyphlineError("Standard input is closed. Pipe an image to it, or a list of paths.")
    stream = sys.stdin.buffer
    assert isinstance(stream, io.BufferedIOBase)
    start, chunks = b"", iter(partial(stream.read1, _CHUNK), b"")
    for chunk in chunks:
        start += chunk
        a_line = b"\n" in start.removeprefix(b"P5\n").removeprefix(b"P6\n")
        if len(start) >= 16 or a_line or _SHORT_PATH.fullmatch(start):
            break
    if not start:
        raise GlyphlineError("Standard input is empty. Pipe an image to it, or a list of paths.")
    if image_files.starts_like_an_image(start) or _PNM_START.match(start):
        if len(content := start + stream.read(_MAX_IMAGE_BYTES)) > _MAX_IMAGE_BYTES:
            raise GlyphlineError(f"The piped image is over {_MAX_IMAGE_BYTES:,} bytes.")
        yield [Input(STANDARD_INPUT, content)]
        return
    yield from map(_listed, _lines(start, chunks))


def _listed(lines: list[str]) -> Iterator[Input]:
    for line in lines:
        # Spaces and quotes around a path are the list's, unless a file really has them.
        path = Path(line if os.path.lexists(line) else unquoted(line.strip()))
        empty = True
        for found in inputs_at(path):
            empty = False
            yield found
        if empty:
            yield Input(str(path), GlyphlineError("holds no images"))


def _lines(start: bytes, chunks: Iterator[bytes]) -> Iterator[list[str]]:
    marked = (name for mark, name in _ENCODINGS.items() if start.startswith(mark))
    encoding = next(marked, sys.getfilesystemencoding())
    errors = "replace" if encoding == "utf-16" else "surrogateescape"
    rest, separator = "", _LINE_ENDS
    for text in iterdecode(chain([start], chunks), encoding, errors):
        if "\0" in text:  # from here on, a line end is part of a name
            separator = _NUL
        *lines, rest = separator.split(rest + text)
        if _NEVER_IN_PATHS.search(text) or len(rest) > _LONGEST_PATH:
            raise GlyphlineError(
                "Standard input is neither a list of paths nor a PNG, JPEG, GIF, BMP, WebP, TIFF "
                "or PNM image."
            )
        yield [line for line in lines if line.strip()]
    if rest.strip():
        yield [rest]


# MERGED reading.predicting: Reading `predict`'s inputs: on this machine's cores, or with the same function on Ray.
Result = Reading | str  # or why there is none

_TASK_IMAGES = 256

_of_worker: dict[str, Reader] = {}  # the last command's


class _Order(NamedTuple):
    id: str
    model: bytes
    options: dict[str, Any]
    box: BoxLike | None
    characters: bool


class Predictor:
    def __init__(self, model: OnnxModel, options: dict[str, Any], box: BoxLike | None) -> None:
        self._reader = Reader(model, **options)
        self._order = _Order(uuid.uuid4().hex, model.content, options, box, False)

    def here(self, inputs: Iterable[Input]) -> Iterator[tuple[str, Result]]:
        read = partial(_read, self._reader, self._order.box)
        return on_all_cores(lambda given: (given.name, read(given.image)), inputs)

    def on_ray(
        self, cluster: Cluster, inputs: Iterable[Input], characters: bool
    ) -> Iterator[tuple[str, Result]]:
        stream, order = iter(inputs), self._order._replace(characters=characters)
        tasks = map(_task, iter(lambda: list(islice(stream, _TASK_IMAGES)), []))
        for names, results in cluster.map(_read_on_worker, tasks, order):
            yield from zip(names, results, strict=True)


_Images = list[str | bytes | GlyphlineError]


def _task(inputs: list[Input]) -> tuple[list[str], tuple[_Images, list[str]]]:
    """A worker has a working folder of its own. The last are the files that it must find."""
    images: _Images = [
        str(image.absolute()) if isinstance(image, Path) else image for _, image in inputs
    ]
    present = [each for each in images if isinstance(each, str) and os.path.exists(each)]  # noqa: PTH110
    return [name for name, _ in inputs], (images, present)


def _read(
    reader: Reader, box: BoxLike | None, image: Path | str | bytes | GlyphlineError
) -> Result:
    try:
        if isinstance(image, GlyphlineError):
            raise image
        return reader.read(image, box)
    except GlyphlineError as error:
        return getattr(error, "reason", str(error).rstrip("."))


def _read_on_worker(task: tuple[_Images, list[str]], order: _Order) -> list[Result]:
    images, present = task
    check_reach(present)
    if order.id not in _of_worker:
        _of_worker.clear()
        _of_worker[order.id] = Reader(OnnxModel(order.model, "The model"), **order.options)
    results = (_read(_of_worker[order.id], order.box, image) for image in images)
    # Sending a reading works its characters out.
    return [
        r if order.characters or isinstance(r, str) else replace(r, characters=()) for r in results
    ]
