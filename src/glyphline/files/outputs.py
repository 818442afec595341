"""Outputs that appear whole or not at all, and never at the cost of someone else's files.

A file or folder is built in a scratch folder, and then renamed into place. The target is checked
before any work, and again at the end. Meanwhile, another command that would write it is refused.
"""

import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from glyphline.core.errors import GlyphlineError
from glyphline.files.image_files import DESKTOP_LITTER, is_special

NEW = "new"  # in a scratch folder, the output that is being built
OLD = "old"  # where the earlier output lies for a moment, while the new one takes its place

_LOCK = "lock"
_MAX_LOCK_TRIES = 4
_OwnFiles = Callable[[Path], Collection[str]]  # from a folder to the paths in it that are ours
_IsOwn = Callable[[Path], object]
_GITIGNORE, _IGNORE_ALL = ".gitignore", b"*\n"
# DVC, desktops and open spreadsheets leave these unasked, so they move into the new output.
_CARRIED_OVER = (_GITIGNORE, *DESKTOP_LITTER, "~$*", ".~lock.*#")


def atomic_directory(
    out: Path, own_files: _OwnFiles, inputs: Iterable[Path | None] = ()
) -> AbstractContextManager[Path]:
    """Gives an empty folder, which takes the place of `out` if the block succeeds."""
    if out.is_file():
        raise GlyphlineError(f"{out} is a file. Give --out a folder name.")
    if out.resolve() == Path.cwd():
        raise GlyphlineError("--out cannot be the current folder. Name a folder inside it.")
    for path in filter(None, inputs) if out.exists() else ():
        real = path.expanduser().resolve()
        if any(place.exists() and place.samefile(out) for place in (real, *real.parents)):
            raise GlyphlineError(f"{path} is an input, and would be lost. Choose another --out.")
    _check_directory(out, own_files)
    return _replacing_directory(out, own_files)


def atomic_file(
    out: Path, suffix: str, is_own: _IsOwn, option: str = "--out"
) -> AbstractContextManager[Path]:
    """Gives a path to write to, which takes the place of `out` if the block succeeds."""
    check = partial(_check_file, out, suffix, is_own, option)
    check()
    return _replacing_file(out, check)


@contextmanager
def scratch_beside(target: Path, advice: str = "Wait until it ends") -> Iterator[Path]:
    """A hidden folder beside `target`, in which one command at a time builds it.

    It lies there because a rename is atomic only within one file system. Each command locks its
    own folder and then looks for others, so no lock file has to outlast it.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{target.name}.partial-"
    for _ in range(_MAX_LOCK_TRIES):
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
            alone = all(_remove_if_abandoned(other, target) for other in others if other != own)
            if locked and alone and (own / _LOCK).exists():
                yield own
                return
        time.sleep(random.SystemRandom().uniform(0, 0.2))  # two that met must not both give up
    raise GlyphlineError(f"Another command is writing {target}. {advice}, or choose another --out.")


def ignored_folder(folder: Path) -> None:
    """Create a folder for temporary files, which git ignores whatever the project's own rules."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / _GITIGNORE).is_file() or not (folder / _GITIGNORE).stat().st_size:
        (folder / _GITIGNORE).write_bytes(_IGNORE_ALL)


def remove_ignored_folder(folder: Path) -> None:
    """Remove what `ignored_folder` made, unless it holds anything else."""
    rules = folder / _GITIGNORE
    with suppress(OSError):
        if list(folder.iterdir()) == [rules] and rules.read_bytes() in (_IGNORE_ALL, b""):
            shutil.rmtree(folder)


@contextmanager
def _replacing_directory(out: Path, own_files: _OwnFiles) -> Iterator[Path]:
    target = out.resolve()
    with scratch_beside(target) as scratch:
        new, old = scratch / NEW, scratch / OLD
        new.mkdir()
        yield new
        for name in _check_directory(out, own_files):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(out / name, new / name, follow_symlinks=False)
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        except BaseException:
            if old.exists() and not target.exists():
                old.rename(target)
            raise


def _check_directory(out: Path, own_files: _OwnFiles) -> list[str]:
    """Returns the files to carry over."""
    try:
        present = set(_contents(out))
    except FileNotFoundError:  # there is none yet, or another command is just replacing it
        if out.exists():
            raise GlyphlineError(f"Another command is changing {out}. Try again.") from None
        return []
    others = sorted(present.difference(own_files(out)))
    for name in others:
        path = out / name
        if not (path.is_file() and any(fnmatchcase(path.name, glob) for glob in _CARRIED_OVER)):
            raise GlyphlineError(
                f"{out} would be replaced, but holds {name}, which this command did not write, or "
                "which has changed since, or which the folder's JSON file no longer lists. Move "
                "it elsewhere, or choose another --out."
            )
    return others


def _contents(folder: Path) -> Iterator[str]:
    """Every file, link and empty folder below it."""
    for entry in list(os.scandir(folder)):
        inner = list(_contents(Path(entry))) if entry.is_dir(follow_symlinks=False) else []
        yield from [f"{entry.name}/{name}" for name in inner] or [entry.name]


@contextmanager
def _replacing_file(out: Path, check: Callable[[], None]) -> Iterator[Path]:
    target = out.resolve()
    with scratch_beside(target) as scratch:
        yield scratch / target.name
        check()
        (scratch / target.name).replace(target)


def _check_file(out: Path, suffix: str, is_own: _IsOwn, option: str) -> None:
    if out.is_dir() or out.suffix.lower() != suffix:
        raise GlyphlineError(
            f"Cannot write {out}. Give {option} a file name that ends in {suffix}."
        )
    if out.resolve().suffix.lower() != suffix:  # as with a link into DVC's cache
        raise GlyphlineError(f"{out} is a link to {out.resolve()}. Remove the link first.")
    # `mktemp` leaves an empty one.
    if is_special(out) or (out.exists() and out.stat().st_size and not is_own(out)):
        raise GlyphlineError(
            f"{out} would be replaced, but this command did not write it, or it has changed "
            f"since. Move it elsewhere, or choose another {option}."
        )


def _remove_if_abandoned(scratch: Path, target: Path) -> bool:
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
