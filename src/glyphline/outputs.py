"""Outputs that appear whole or not at all, and never at the cost of someone else's files."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from glyphline.errors import GlyphlineError
from glyphline.litter import DESKTOP_LITTER
from glyphline.scratch import OLD, scratch_beside

_KEPT = ".gitignore"  # DVC puts one beside the outputs that it caches
_IGNORE_ALL = b"*\n"


@contextmanager
def whole_folder(
    out: Path, marker: str, others: Sequence[str], leftovers: Sequence[str] = ()
) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `out` if the block succeeds.

    Only an earlier output of the same stage is replaced: a folder that holds `marker`, and
    otherwise only files whose paths in it match the glob patterns in `others`. `leftovers` count
    as ours even without the marker: DVC leaves those that a user's `dvc.yaml` does not list.
    While the block runs, another command that would write `out` is refused.
    """
    if out.is_file():
        raise GlyphlineError(f"{out} is a file. Give --out a folder name.")
    if (target := out.resolve()) == Path.cwd():
        raise GlyphlineError("--out cannot be the current folder. Name a folder inside it.")
    with scratch_beside(target) as scratch:
        _check_replaceable(out, marker, others, leftovers)
        new, old = scratch / "new", scratch / OLD
        new.mkdir()
        yield new
        _check_replaceable(out, marker, others, leftovers)  # files may have arrived since
        if (out / _KEPT).is_file():
            shutil.copy(out / _KEPT, new)
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        except BaseException:
            if old.exists() and not target.exists():
                old.rename(target)
            raise


@contextmanager
def whole_file(out: Path, suffix: str) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `out` if the block succeeds."""
    if out.is_dir() or out.suffix.lower() != suffix:
        raise GlyphlineError(f"Cannot write {out}. Give --out a file name that ends in {suffix}.")
    target = out.resolve()
    with scratch_beside(target) as scratch:
        yield scratch / target.name
        (scratch / target.name).replace(target)


def ignored_folder(folder: Path) -> None:
    """Create a folder for passing files, which git ignores whatever the project's own rules."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / _KEPT).is_file() or not (folder / _KEPT).stat().st_size:
        (folder / _KEPT).write_bytes(_IGNORE_ALL)


def remove_ignored_folder(folder: Path) -> None:
    """Unless it holds anything else."""
    with suppress(OSError):
        if list(folder.iterdir()) == [folder / _KEPT] and (folder / _KEPT).read_bytes() in (
            _IGNORE_ALL,
            b"",
        ):
            shutil.rmtree(folder)


def _check_replaceable(
    out: Path, marker: str, others: Sequence[str], leftovers: Sequence[str]
) -> None:
    if not out.exists():
        return
    ours = [_KEPT, *leftovers, *([marker, *others] if (out / marker).is_file() else [])]
    if foreign := next(_foreign(out, "", ours), None):
        raise GlyphlineError(
            f"{out} would be replaced, but holds {foreign}, which this stage did not write. "
            "Move it elsewhere, or choose another --out."
        )


def _foreign(folder: Path, prefix: str, ours: list[str]) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = prefix + entry.name
        if not entry.is_dir():
            if entry.name not in DESKTOP_LITTER and not any(fnmatchcase(path, p) for p in ours):
                yield path
        elif any(pattern.startswith(f"{path}/") for pattern in ours):
            yield from _foreign(Path(entry), f"{path}/", ours)
        else:
            yield path
