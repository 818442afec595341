"""Reading `predict`'s inputs: on this machine's cores, or with the same function on Ray."""

import os
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from glyphline.core.boxes import BoxLike
from glyphline.core.errors import GlyphlineError
from glyphline.core.ray_cluster import Cluster, check_reach
from glyphline.core.threads import on_all_cores
from glyphline.reading.inputs import Input
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.reading.result import Reading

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
