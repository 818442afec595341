"""Outputs that appear whole or not at all, and never at the cost of someone else's files."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from glyphline.errors import GlyphlineError

_DESKTOP_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")


@contextmanager
def whole_folder(out: Path, marker: str, others: Sequence[str]) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `out` if the block succeeds.

    Only an earlier output of the same stage is replaced: a folder that holds `marker`, and
    otherwise only names that match the glob patterns in `others`.
    """
    _check_replaceable(out, marker, others)
    target = out.resolve()
    with _scratch_beside(target) as scratch:
        new, old = scratch / "new", scratch / "old"
        new.mkdir()
        yield new
        _check_replaceable(out, marker, others)  # files may have arrived during a long stage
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
    with _scratch_beside(target) as scratch:
        yield scratch / target.name
        (scratch / target.name).replace(target)


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    # Beside the target, because a rename is atomic only within one file system.
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        scratch = tempfile.TemporaryDirectory(prefix=f".{target.name}.partial-", dir=target.parent)
    except OSError as error:
        raise GlyphlineError(
            f"Cannot write in {target.parent}: {error.strerror}. Choose another --out."
        ) from error
    with scratch as name:
        yield Path(name)


def _check_replaceable(out: Path, marker: str, others: Sequence[str]) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise GlyphlineError(f"{out} is a file. Give --out a folder name.")
    if out.resolve() == Path.cwd():
        raise GlyphlineError("--out cannot be the current folder. Name a folder inside it.")
    ours = [*_DESKTOP_LITTER, *([marker, *others] if (out / marker).is_file() else [])]
    for entry in sorted(out.iterdir()):
        if entry.is_dir() or not any(entry.match(pattern) for pattern in ours):
            raise GlyphlineError(
                f"{out} would be replaced, but holds {entry.name}, which this stage did not "
                "write. Move it elsewhere, or choose another --out."
            )
