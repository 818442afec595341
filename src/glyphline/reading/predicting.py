"""Reading `predict`'s inputs: on this machine's cores, or with the same function on Ray."""

import os
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from glyphline.core.errors import GlyphlineError
from glyphline.core.ray_cluster import Cluster, check_reach
from glyphline.core.threads import on_all_cores
from glyphline.images.boxes import BoxLike
from glyphline.reading.inputs import Input
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.reading.result import Reading

Result = Reading | str  # or why there is none
_Images = list[str | bytes | GlyphlineError]

_IMAGES_PER_TASK = 256

_worker_readers: dict[str, Reader] = {}  # a Ray worker keeps the last command's reader


class _Request(NamedTuple):
    """What a Ray worker needs to read as this process would."""

    id: str
    model: bytes
    options: dict[str, Any]
    box: BoxLike | None
    characters: bool


class Predictor:
    def __init__(self, model: OnnxModel, options: dict[str, Any], box: BoxLike | None) -> None:
        self._reader = Reader(model, **options)
        self._request = _Request(uuid.uuid4().hex, model.content, options, box, False)

    def here(self, inputs: Iterable[Input]) -> Iterator[tuple[str, Result]]:
        read = partial(_read, self._reader, self._request.box)
        return on_all_cores(lambda given: (given.name, read(given.image)), inputs)

    def on_ray(
        self, cluster: Cluster, inputs: Iterable[Input], characters: bool
    ) -> Iterator[tuple[str, Result]]:
        stream, request = iter(inputs), self._request._replace(characters=characters)
        tasks = map(_task, iter(lambda: list(islice(stream, _IMAGES_PER_TASK)), []))
        for names, results in cluster.map(_read_on_worker, tasks, request):
            yield from zip(names, results, strict=True)


def _task(inputs: list[Input]) -> tuple[list[str], tuple[_Images, list[str]]]:
    """The names, and for the worker: the images by absolute path, and the files that must exist."""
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


def _read_on_worker(task: tuple[_Images, list[str]], request: _Request) -> list[Result]:
    images, present = task
    check_reach(present)
    if request.id not in _worker_readers:
        _worker_readers.clear()
        _worker_readers[request.id] = Reader(
            OnnxModel(request.model, "The model"), **request.options
        )
    results = (_read(_worker_readers[request.id], request.box, image) for image in images)
    # Pickling a reading would compute its characters, which takes time.
    return [
        r if request.characters or isinstance(r, str) else replace(r, characters=())
        for r in results
    ]
