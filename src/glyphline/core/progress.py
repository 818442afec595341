"""Progress on standard error: a live bar on a terminal, a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 10.0


class Update(Protocol):
    def __call__(self, done: int, status: str = "", new_total: int | None = None) -> None: ...


@contextmanager
def progress(title: str, total: int | None, done_before: int = 0) -> Iterator[Update]:
    """Yield a function to call with the amount done so far, optionally a status and a new total."""
    if not sys.stderr.isatty():
        yield _line_printer(title, total, time.monotonic, done_before)
        return
    columns = (
        TextColumn("{task.description}"),
        BarColumn(bar_width=None),
        MofNCompleteColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        TimeRemainingColumn(compact=True, elapsed_when_finished=True),
    )
    # Standard output carries results, so it must not be drawn into the bar's stream.
    console = Console(stderr=True)
    with Progress(*columns, console=console, redirect_stdout=False, transient=not total) as bar:
        task = bar.add_task(title, total=total, completed=done_before, status="")
        yield lambda done, status="", new_total=None: bar.update(
            task, completed=done, total=new_total, status=status
        )


def tracked(items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    with progress(title, total) as update:
        for done, item in enumerate(items, start=1):
            yield item
            update(done)


@contextmanager
def quiet() -> Iterator[None]:
    """Holds back messages and warnings."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def _line_printer(
    title: str, total: int | None, clock: Callable[[], float], done_before: int = 0
) -> Update:
    started = last_line = clock()

    def update(done: int, status: str = "", new_total: int | None = None) -> None:
        nonlocal last_line, total
        now, total = clock(), new_total or total
        finishing = done == total and (status or last_line > started)
        if done and (finishing or now - last_line >= _SECONDS_BETWEEN_LINES):
            last_line = now
            if total is None:
                print(title, done, file=sys.stderr, flush=True)
                return
            left = (now - started) * (total - done) / (done - done_before)
            minutes, seconds = divmod(round(left), 60)
            parts = [f"{title} {done}/{total}", status, f"{minutes}:{seconds:02} left"]
            print("  ".join(filter(None, parts)), file=sys.stderr, flush=True)

    return update
