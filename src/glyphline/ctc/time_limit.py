"""A limit on the processor time of a search, for a server on which others are waiting.

No count of frames or states would do: the cost also depends on what the image holds.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from glyphline.core.errors import GlyphlineError


@dataclass
class _Clock:
    limit: float
    spent: float = 0.0
    started: float | None = None  # while it runs


_clock: ContextVar[_Clock | None] = ContextVar("clock", default=None)


@contextmanager
def limited(seconds: float) -> Iterator[None]:
    """For all the `counted` work that this thread does within the block."""
    token = _clock.set(_Clock(seconds))
    try:
        yield
    finally:
        _clock.reset(token)


@contextmanager
def counted() -> Iterator[None]:
    if not (clock := _clock.get()):
        yield
        return
    clock.started = started = time.thread_time()
    try:
        yield
    finally:
        clock.spent, clock.started = clock.spent + time.thread_time() - started, None


def check() -> None:
    """Long loops call it on each round."""
    clock = _clock.get()
    if clock and clock.started and clock.spent + time.thread_time() - clock.started > clock.limit:
        raise GlyphlineError(
            f"The search is past the limit of {clock.limit:g} s. Crop the image to one short text, "
            "lower top or beam_width, turn multi_view off, or simplify the pattern."
        )
