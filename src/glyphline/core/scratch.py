"""A hidden folder beside an output, in which one command at a time builds it."""

import os
import random
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from glyphline.core.errors import GlyphlineError

NEW = "new"
OLD = "old"  # where the earlier output lies for a moment, while the new one takes its place

_LOCK = "lock"
_TRIES = 4


@contextmanager
def scratch_beside(target: Path, advice: str = "Wait until it ends") -> Iterator[Path]:
    """Beside it, because a rename is atomic only within one file system.

    Each command locks its own folder and then looks for others, so no lock file has to outlast it.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{target.name}.partial-"
    for _ in range(_TRIES):
        try:
            scratch = tempfile.TemporaryDirectory("", prefix, target.parent, True)
        except OSError as error:
            raise GlyphlineError(
                f"Cannot write in {target.parent}: {error.strerror}. Choose another --out."
            ) from error
        with scratch as name, ExitStack() as held:
            own, locked = Path(name), False
            with suppress(FileNotFoundError, FileExistsError):  # another is clearing it away
                locked = bool(held.enter_context(FileLock(own / _LOCK)))
            others = [path for path in target.parent.iterdir() if path.name.startswith(prefix)]
            alone = all(_cleared(other, target) for other in others if other != own)
            if locked and alone and (own / _LOCK).exists():
                yield own
                return
        time.sleep(random.SystemRandom().uniform(0, 0.2))  # two that met must not both give up
    raise GlyphlineError(f"Another command is writing {target}. {advice}, or choose another --out.")


def _cleared(scratch: Path, target: Path) -> bool:
    """Removes what a killed command left. False if that command still runs."""
    try:
        names = {path.name for path in scratch.iterdir()}
        if names and not (_LOCK in names and names <= {_LOCK, NEW, OLD, target.name}):
            return True  # it only has such a name
        with FileLock(scratch / _LOCK, timeout=0):
            if (scratch / OLD).is_dir() and not target.exists():
                (scratch / OLD).rename(target)
            shutil.rmtree(scratch, ignore_errors=True)
    except Timeout:
        return False
    except OSError:  # it has just gone, or is another user's
        return not os.path.lexists(scratch / _LOCK)
    return True
