"""Running a model on several images at once."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import joblib

A = TypeVar("A")
B = TypeVar("B")

_MOST_THREADS, _AT_ONCE = 8, 128


def on_all_cores(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """In order, with few in memory. Threads will do, as ONNX Runtime releases Python's lock."""
    stream = iter(items)
    with ThreadPoolExecutor(min(joblib.cpu_count(), _MOST_THREADS)) as pool:
        while chunk := list(islice(stream, _AT_ONCE)):
            yield from pool.map(work, chunk)
