"""Running a model on several images at once."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

_MAX_THREADS = 8
_ITEMS_PER_THREAD = 8  # in flight


def thread_count() -> int:
    """One for each core that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def use_batch_scheduling() -> None:
    """On Linux, this thread and those that it starts no longer preempt others when they wake.

    Where every core is busy, an event loop then handles several requests in one turn, and does not
    interrupt each reading five times over.
    """
    with suppress(AttributeError, OSError):  # another system, or a sandbox that forbids it
        if os.sched_getscheduler(0) == os.SCHED_OTHER:  # one that the user chose stays
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def on_all_cores(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """In order, with few in memory. Threads will do, as ONNX Runtime releases Python's lock."""
    if (threads := thread_count()) == 1:
        yield from map(work, items)
        return
    pool, waiting = ThreadPoolExecutor(threads), deque[Future[B]]()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) >= _ITEMS_PER_THREAD * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
