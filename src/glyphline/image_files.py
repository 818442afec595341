"""Finding the image files in a folder."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from glyphline.errors import GlyphlineError

log = logging.getLogger(__name__)

_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".gif", ".bmp", ".webp", ".tif", ".tiff"}
    | {".pbm", ".pgm", ".ppm", ".pnm"}
)
_DESKTOP_LITTER = frozenset({"__MACOSX", "Thumbs.db", "desktop.ini"})


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def image_paths(path: Path) -> list[Path]:
    """The images below a folder. Any other path stands for itself."""
    if not path.is_dir():
        return [path]
    files = list(visible_files(path))
    if not (images := list(filter(has_image_suffix, files))):
        raise GlyphlineError(f"{path} holds no images. Name image files, or a folder of them.")
    passed_over(files, images)
    return images


def passed_over(files: list[Path], read: list[Path]) -> list[Path]:
    """Warn of the `files` that are not `read`, and return them."""
    if unread := sorted(set(files) - set(read)):
        log.warning("%d other file(s) are not read, such as %s.", len(unread), unread[0])
    return unread


def visible_files(folder: Path) -> Iterator[Path]:
    """Every file below `folder`, in name order, but for hidden ones and desktop litter."""
    visited: set[Path] = set()
    for parent, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
        real_parent = Path(parent).resolve()
        if real_parent in visited:  # a link led back to it
            folders.clear()
            continue
        visited.add(real_parent)
        folders[:] = _visible(folders)
        yield from (Path(parent, name) for name in _visible(files))


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if name[0] != "." and name not in _DESKTOP_LITTER)


def _raise(error: OSError) -> None:
    raise error
