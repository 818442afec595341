"""The folder in which a source's images are searched for when their paths do not hold."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from glyphline.core.errors import GlyphlineError
from glyphline.core.image_files import has_image_suffix
from glyphline.core.samples import Split
from glyphline.sources.entry import Entry, OpenFiles
from glyphline.sources.split_names import split_of_folder

_SEARCH_DEPTH = 4
_UPLOADED = re.compile(r"[0-9a-f]{8}-.")  # Label Studio puts that before a name


class ImageIndex:
    def __init__(
        self, root: Entry, images: list[str] | None, chosen: Path | None, opened: OpenFiles
    ) -> None:
        """`images` are those below `root`, if known. `chosen`, convert.images, overrides both."""
        self.opened = opened
        self.chosen = chosen is not None  # and so the only place to look
        self.root, self._images = root, images
        self._endings: dict[int, dict[str, list[str]]] = {}
        if chosen:
            places = [Entry.of(chosen), root / chosen.as_posix()]
            ordered = reversed(places) if root.archive else places
            if not (place := next((p for p in ordered if p.is_dir() or p.is_file()), None)):
                raise GlyphlineError(
                    f"convert.images={chosen} does not exist. Name a folder or zip."
                )
            self.root, self._images = place if place.is_dir() else opened.unzipped(place), None

    def ending_in(self, folders: tuple[str, ...], name: str) -> list[str]:
        """The images whose paths end so. `name` is one of `spellings`."""
        if len(folders) not in self._endings:
            self._endings[len(folders)] = self._by_ending(len(folders))
        return self._endings[len(folders)].get("/".join((*folders, name)), [])

    @cached_property
    def splits(self) -> set[Split | None]:
        return {split_of_folder(posixpath.dirname(path)) for path in self.paths}

    @cached_property
    def paths(self) -> list[str]:
        if self._images is not None:
            return self._images
        return [name for name in self.root.names(_SEARCH_DEPTH) if has_image_suffix(name)]

    def _by_ending(self, depth: int) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.paths:
            *folders, name = folded(path).split("/")
            stem = posixpath.splitext(name)[0]
            for short in {name, stem, _unpadded(stem)} if len(folders) >= depth else ():
                found["/".join((*folders[len(folders) - depth :], short))].append(path)
        return dict(found)


def folded(path: str) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize("NFC", path).lower()


def spellings(name: str) -> list[str]:
    """What an image that is listed as `name` may be called, the likeliest first."""
    names = [name, _unpadded(name)]  # a spreadsheet turns the identifier 007 into 7
    if _UPLOADED.match(name):
        names += [name[9:], name[9:].replace("_", " ")]
    return list(dict.fromkeys(names))


def _unpadded(name: str) -> str:
    """Marked with a character that no name has, so that an exact name always comes first."""
    return "\0" + name.lstrip("0") if name.isdecimal() else name
