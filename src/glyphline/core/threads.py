"""Running a model on several images at once."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

_MOST_THREADS, _AT_ONCE = 8, 128


def thread_count() -> int:
    """One for each core that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def on_all_cores(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """In order, with few in memory. Threads will do, as ONNX Runtime releases Python's lock."""
    stream = iter(items)
    with ThreadPoolExecutor(thread_count()) as pool:
        while chunk := list(islice(stream, _AT_ONCE)):
            yield from pool.map(work, chunk)
