"""From a path in a label file to the image that it means."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from glyphline.data.sample import Flaw, Split
from glyphline.image_files import has_image_suffix
from glyphline.sources.archive import UnreadableFileError
from glyphline.sources.entry import Entry, Opened
from glyphline.sources.source import key_of
from glyphline.sources.split_names import split_of_folder

_SEARCH_DEPTH = 4
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_ZIP_MEMBER = re.compile(r"([^@]+)@/(.+)")


class Library:
    """The folder in which a source's images are searched for when their paths do not hold."""

    def __init__(self, root: Entry, opened: Opened, names: list[str] | None, chosen: bool) -> None:
        self.root = root
        self.opened = opened
        self.chosen = chosen  # by convert.images, and so the only place to look
        self._names = names

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """Each image's path, under its folded name with and without the extension."""
        names = self._names
        if names is None:
            names = [name for name in self.root.names(_SEARCH_DEPTH) if has_image_suffix(name)]
        found = defaultdict(list)
        for path in names:
            name = _folded(posixpath.basename(path))
            for short in {name, posixpath.splitext(name)[0]}:
                found[short].append(path)
        return dict(found)


class Finder:
    def __init__(self, label_file: Entry, library: Library, split: Split | None) -> None:
        self._library = library
        self._split = split
        self._home = label_file.parent
        beside = [self._home, library.root, *([] if label_file.archive else [Entry(".")])]
        self._bases = [library.root] if library.chosen else list(dict.fromkeys(beside))

    def find(self, listed: str) -> Entry | Flaw:
        path = _slashed(listed)
        bases = self._bases
        if path.startswith(".../"):  # how CNTK says "beside this file"
            path, bases = path[4:].lstrip("/"), [self._home]
        if found := self._as_written(path, bases):
            return found
        if zipped := _ZIP_MEMBER.fullmatch(path):
            return self._member(self._as_written(zipped[1], bases), zipped[2], listed)
        return self._search(path, listed)

    def key(self, image: Entry | Flaw, listed: str) -> str:
        """The same for an image however its path is written, and wherever the source lies."""
        below = image.relative_to(self._library.root) if isinstance(image, Entry) else None
        return key_of(below or _slashed(listed))

    def _as_written(self, path: str, bases: list[Entry]) -> Entry | None:
        if _ABSOLUTE.match(path) and (self._library.chosen or self._home.archive):
            return None  # it names the place that the images were taken from
        return next((file for base in bases if (file := base / path).is_file()), None)

    def _member(self, container: Entry | None, member: str, listed: str) -> Entry | Flaw:
        if not container:
            return Flaw("the image's archive is missing", listed)
        try:
            image = self._library.opened.unzipped(container) / member
        except UnreadableFileError as error:
            return Flaw("the image's archive cannot be read", f"{container}: {error.reason}")
        return image if image.is_file() else Flaw("the image is missing", listed)

    def _search(self, path: str, listed: str) -> Entry | Flaw:
        """Allow for a moved folder, another case, and a lacking extension; never for a guess."""
        *folders, name = [
            part for part in _folded(path).split("/") if part not in ("", ".", "..")
        ] or [""]
        split = split_of_folder("/".join(folders[-1:])) or self._split
        ranked = defaultdict(list)
        for candidate in self._library.by_name.get(name, ()):
            its_folder = posixpath.dirname(candidate)
            its_folders = _folded(its_folder).split("/") if its_folder else []
            shared = len(posixpath.commonprefix([folders[::-1], its_folders[::-1]]))
            # One path must be the end of the other, but an absolute one is another machine's.
            agrees = shared == min(len(folders), len(its_folders)) or _ABSOLUTE.match(path)
            its_split = split_of_folder(its_folder)
            # `train/1.png` and `test/1.png` are different pictures; `val` often lies in `train`.
            clashes = split and its_split and (split == "test") != (its_split == "test")
            if agrees and not (clashes and self._has_folder_for(split)):
                image = self._library.root / candidate
                beside = image.relative_to(self._home) is not None
                ranked[shared, beside, its_split == split].append(image)
        if not ranked or (self._is_folder(folders, path) and max(ranked)[0] < len(folders[-1:])):
            return Flaw("the image is missing", listed)
        first, *others = ranked[max(ranked)]
        if others:
            return Flaw("several images fit, so set convert.images", f"{first} and {others[0]}")
        return first

    def _is_folder(self, folders: list[str], path: str) -> bool:
        """Whether the listed folder is there, so that the image is simply not in it."""
        folder = posixpath.dirname(path)
        return bool(folders) and any((base / folder).is_dir() for base in self._bases)

    def _has_folder_for(self, split: Split | None) -> bool:
        return split in self._folder_splits

    @cached_property
    def _folder_splits(self) -> set[Split | None]:
        paths = (path for paths in self._library.by_name.values() for path in paths)
        return {split_of_folder(posixpath.dirname(path)) for path in paths}


def _slashed(listed: str) -> str:
    path = listed.strip().strip('"').replace("\\", "/").removeprefix("file://")
    return path.removeprefix("./")


def _folded(path: str) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize("NFC", path).lower()
