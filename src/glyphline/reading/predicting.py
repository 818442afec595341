"""Reading `predict`'s inputs: on this machine's cores, or with the same function on Ray."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from glyphline.core.errors import GlyphlineError
from glyphline.core.ray_cluster import Cluster, check_reach
from glyphline.core.threads import on_all_cores
from glyphline.images.boxes import BoxLike
from glyphline.reading.inputs import Input
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.pictures import picture_of
from glyphline.reading.reader import Reader, readings_of
from glyphline.reading.result import NOT_FOUND, Reading


class Answer(NamedTuple):
    readings: list[Reading]
    picture: bytes | None


Result = Answer | str  # or why there is none
_Answering = Callable[[Path | str | bytes | GlyphlineError], Result]
_Images = list[str | bytes | GlyphlineError]

_IMAGES_PER_TASK = 256

_on_worker: dict[str, _Answering] = {}  # a Ray worker keeps the last command's reader


class Request(NamedTuple):
    options: dict[str, Any]  # of the `Reader`
    box: BoxLike | None = None
    every: bool = False  # text of an image
    characters: bool = False
    draw: bool = False


class _Job(NamedTuple):
    """What a Ray worker needs to read as this process would."""

    id: str
    model: bytes
    request: Request


class Predictor:
    def __init__(self, model: OnnxModel, request: Request) -> None:
        self._read = _answering(model, request)
        self._job = _Job(uuid.uuid4().hex, model.content, request)

    def here(self, inputs: Iterable[Input]) -> Iterator[tuple[str, Result]]:
        return on_all_cores(lambda given: (given.name, self._read(given.image)), inputs)

    def on_ray(self, cluster: Cluster, inputs: Iterable[Input]) -> Iterator[tuple[str, Result]]:
        stream = iter(inputs)
        tasks = map(_task, iter(lambda: list(islice(stream, _IMAGES_PER_TASK)), []))
        for names, results in cluster.map(_read_on_worker, tasks, self._job):
            yield from zip(names, results, strict=True)


def _task(inputs: list[Input]) -> tuple[list[str], tuple[_Images, list[str]]]:
    """The names, and for the worker: the images by absolute path, and the files that must exist."""
    images: _Images = [
        str(image.absolute()) if isinstance(image, Path) else image for _, image in inputs
    ]
    present = [each for each in images if isinstance(each, str) and os.path.exists(each)]  # noqa: PTH110
    return [name for name, _ in inputs], (images, present)


def _answering(model: OnnxModel, request: Request) -> _Answering:
    reader, bit_depth = Reader(model, **request.options), model.info.preprocessing.bit_depth

    def answer(image: Path | str | bytes | GlyphlineError) -> Result:
        try:
            if isinstance(image, GlyphlineError):
                raise image
            readings = readings_of(reader, image, request.box, request.every)
            picture = (
                picture_of(image, readings or [NOT_FOUND], request.box, bit_depth)
                if request.draw
                else None
            )
        except GlyphlineError as error:
            return getattr(error, "reason", str(error).rstrip("."))
        if not request.characters:  # pickling a reading would compute them, which takes time
            readings = [replace(reading, characters=()) for reading in readings]
        return Answer(readings, picture)

    return answer


def _read_on_worker(task: tuple[_Images, list[str]], job: _Job) -> list[Result]:
    images, present = task
    check_reach(present)
    if job.id not in _on_worker:
        _on_worker.clear()
        _on_worker[job.id] = _answering(OnnxModel(job.model, "The model"), job.request)
    return list(map(_on_worker[job.id], images))
