"""When Ctrl-C and `kill` take effect."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred() -> Iterator[Callable[[], int | None]]:
    """Yield a function that gives the signal that is waiting, for `signal.raise_signal`.

    A second one takes effect at once.
    """
    waiting: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        waiting.append(number)
        restore()

    with _handled_by(note) as restore:
        yield lambda: next(iter(waiting), None)
    if waiting:
        signal.raise_signal(waiting[0])


@contextmanager
def immediate() -> Iterator[None]:
    """For a wait in native code, during which Python runs no handler."""
    with _handled_by(signal.SIG_DFL):
        yield


@contextmanager
def _handled_by(handler: Any) -> Iterator[Callable[[], None]]:
    before = {}
    if threading.current_thread() is threading.main_thread():
        heeded = (sig for sig in _SIGNALS if signal.getsignal(sig) not in (signal.SIG_IGN, None))
        before = {number: signal.signal(number, handler) for number in heeded}

    def restore() -> None:
        for number, earlier in before.items():
            signal.signal(number, earlier)

    try:
        yield restore
    finally:
        restore()
