"""A text file that spreadsheets and scripts may write at any moment, without locking it."""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from glyphline.core.errors import GlyphlineError
from glyphline.files.outputs import NEW, OLD
from glyphline.files.text import decode_text
from glyphline.sources.entry import MAX_TEXT_BYTES, Entry

# Seconds since another program's change, after which it counts as done: if that program has the
# file open, as a spreadsheet does all along; and where the system does not tell.
_QUIET_IF_OPEN, _QUIET_IF_UNKNOWN = 5.0, 1.0
_MAX_WAIT_SECONDS, _POLL_SECONDS = 2.0, 0.02


class BusyFileError(GlyphlineError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"Another program is writing {path}, so nothing was saved. Try again when it is done, "
            "or close the file there."
        )


class SharedFile:
    def __init__(self, path: Path, scratch: Path) -> None:
        self.path, self.content = path, b""  # as it was last read or written
        self._new, self._old = scratch / NEW, scratch / OLD
        self._seen: tuple[int, ...] | None = None
        self._new.touch()
        self._can_detect_writers = (
            _is_open_for_writing(self._new) is False
        )  # a network share says yes to all

    def has_changed(self) -> bool:
        return _state(self.path) != self._seen

    def forget(self) -> None:
        """So that it counts as changed."""
        self._seen = None

    def read(self) -> bytes:
        """Waits a moment for another program to finish, and never gives half of its work."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while time.monotonic() < deadline:
            state = _state(self.path)
            content = Entry.of(self.path).read(MAX_TEXT_BYTES) if state else b""
            if self._is_complete(state, content):
                self._seen, self.content = state, content
                return content
            time.sleep(_POLL_SECONDS)
        raise BusyFileError(self.path)

    def write(self, content: bytes) -> None:
        """Takes the place of what was read, and keeps any lines that have been added since."""
        self._seen, target = None, self.path.resolve()
        _write(self._new, "wb", content)
        state = _state(self._new)
        if not target.exists():
            self._new.replace(target)
        elif self._is_open(target):
            # Whatever that program writes next would be lost with a replaced file.
            content = content.ljust(len(self.content), b"\n")  # truncating could cut off a new row
            self._overwrite(target, content)
            state = *_state(target)[:2], len(content)  # so that an added row counts as a change
        else:
            self._replace(target)
        self._seen, self.content = state, content

    def _overwrite(self, target: Path, content: bytes) -> None:
        """Appending claims the room that it needs, so rows that come later land beyond it."""
        if target.read_bytes() != self.content:
            raise BusyFileError(self.path)
        room = len(content) - len(self.content)
        with target.open("ab") as file:
            file.write(b"\n" * room)
            file.flush()
            end = file.tell() - room
        if not (last := target.read_bytes()[:end]).startswith(self.content):
            raise BusyFileError(self.path)
        _write(target, "r+b", content + last[len(self.content) :])

    def _replace(self, target: Path) -> None:
        shutil.copymode(target, self._new)
        self._old.unlink(missing_ok=True)
        with suppress(OSError):  # FAT has no links
            self._old.hardlink_to(target)
        if not (last := target.read_bytes()).startswith(self.content):
            raise BusyFileError(self.path)
        try:
            self._new.replace(target)
        except PermissionError as error:  # on Windows, while it is open elsewhere
            raise BusyFileError(self.path) from error
        if self._old.exists():  # it shows what was written between that look and the replacing
            deadline = time.monotonic() + _MAX_WAIT_SECONDS
            while (is_open := self._is_open(self._old)) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            if is_open or not (last := self._old.read_bytes()).startswith(self.content):
                self._old.replace(target)
                raise BusyFileError(self.path)
            self._old.unlink()
        if last != self.content:
            before, after = (decode_text(each, self.path) for each in (self.content, last))
            added = after[len(before) :].lstrip("\n")
            _write(target, "ab", added.replace("\n", "\r\n" if b"\r" in last else "\n").encode())

    def _is_complete(self, state: tuple[int, ...], content: bytes) -> bool:
        if not state or content == self.content != b"":
            return True
        is_open, age = self._is_open(self.path), abs(time.time() - state[1] / 1e9)
        only_grew = self.content and content.startswith(self.content) and content.endswith(b"\n")
        if _state(self.path) != state and not only_grew:
            return False
        if not is_open:
            return self._can_detect_writers or age >= _QUIET_IF_UNKNOWN
        unfinished = not content.rstrip(b"\0").endswith((b"\n", b"\r"))
        cut = self.content and (unfinished or len(content) < len(self.content) / 2)
        return age >= _QUIET_IF_OPEN and not cut

    def _is_open(self, path: Path) -> bool:
        return self._can_detect_writers and bool(_is_open_for_writing(path))


def _is_open_for_writing(path: Path) -> bool | None:
    """None where the system does not tell. Linux refuses a lease on such a file."""
    if sys.platform != "linux":
        return None
    import fcntl

    with suppress(OSError), path.open("rb") as file:
        # Should someone open it meanwhile, the usual signal would end this process.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        return False
    return None


def _state(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except FileNotFoundError:
        return ()
    return found.st_ino, found.st_mtime_ns, found.st_size


def _write(path: Path, mode: str, content: bytes) -> None:
    with path.open(mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
