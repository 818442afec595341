"""From a path in a label file to the image that it means."""

import posixpath
import re
from collections import defaultdict
from urllib.parse import unquote

from glyphline.core.samples import SkipReason, Split
from glyphline.sources.archive import UnreadableFileError
from glyphline.sources.entry import Entry
from glyphline.sources.image_index import ImageIndex, folded
from glyphline.sources.source import MISSING, key_of
from glyphline.sources.split_names import split_of_folder

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_ZIP_MEMBER = re.compile(r"([^@]+)@/(.+)")


class PathResolver:
    def __init__(self, label_file: Entry, index: ImageIndex, split: Split | None) -> None:
        self._index = index
        self._split = split
        self._home = label_file.parent
        self._near = [index.root]
        self._far: list[Entry] = []  # outside the source, where a namesake may well lie
        if not index.chosen:
            self._near = list(dict.fromkeys([self._home, index.root]))
            self._far = [] if label_file.archive else [self._home / "..", Entry(".")]

    def find(self, listed: str, far_first: bool = False) -> Entry | SkipReason:
        """With `far_first`, a path that holds from outside the source beats a search within it."""
        path = _slashed(listed)
        near, far = self._near, self._far
        if path.startswith(".../"):  # how CNTK says "beside this file"
            path, near, far = path[4:].lstrip("/"), [self._home], []
        if found := self._as_written(path, near + far[::-1] if far_first else near):
            return found
        if zipped := _ZIP_MEMBER.fullmatch(path):
            return self._member(self._as_written(zipped[1], near + far), zipped[2], listed)
        if searched := self._search(path):
            return searched
        if not self._belongs_near(path) and (found := self._as_written(path, far)):
            return found
        stem = posixpath.splitext(folded(posixpath.basename(path)))[0]
        hint = "".join(f", but there is {other}" for other in self._index.named("", stem)[:1])
        return SkipReason(MISSING, listed + hint)

    def key(self, image: Entry | SkipReason, listed: str) -> str:
        """The same for an image however its path is written, and wherever the source lies."""
        below = image.relative_to(self._index.root) if isinstance(image, Entry) else None
        return key_of(below or _slashed(listed))

    def _as_written(self, path: str, bases: list[Entry]) -> Entry | None:
        if _ABSOLUTE.match(path) and (self._index.chosen or self._home.archive):
            return None  # it names the place that the images were taken from
        return next((file for base in bases if (file := base / path).is_file()), None)

    def _member(self, container: Entry | None, member: str, listed: str) -> Entry | SkipReason:
        if not container:
            return SkipReason("the image's archive is missing", listed)
        try:
            image = self._index.opened.unzipped(container) / member
        except UnreadableFileError as error:
            return SkipReason("the image's archive cannot be read", f"{container}: {error.reason}")
        return image if image.is_file() else SkipReason(MISSING, listed)

    def _search(self, path: str) -> Entry | SkipReason | None:
        """Allow for a moved folder, another case, and a lacking extension; never for a guess."""
        parts = [part for part in folded(path).split("/") if part not in ("", ".", "..")]
        *folders, name = parts or [""]
        folder = folders[-1] if folders else ""
        split = split_of_folder(folder) or self._split
        ranked = defaultdict(list)
        for candidate in self._index.named(folder, name):
            its_folder = posixpath.dirname(candidate)
            its_folders = folded(its_folder).split("/") if its_folder else []
            shared = len(posixpath.commonprefix([folders[::-1], its_folders[::-1]]))
            # One path must be the end of the other, but an absolute one is another machine's.
            agrees = shared == min(len(folders), len(its_folders)) or _ABSOLUTE.match(path)
            its_split = split_of_folder(its_folder)
            # `train/1.png` and `test/1.png` are different pictures; `val` often lies in `train`.
            clashes = split and its_split and (split == "test") != (its_split == "test")
            if agrees and not (clashes and split in self._index.splits):
                image = self._index.root / candidate
                beside = image.relative_to(self._home) is not None
                ranked[shared, beside, its_split == split].append(image)
        if not ranked or (folder and not max(ranked)[0] and self._belongs_near(path)):
            return None
        first, *others = ranked[max(ranked)]
        if others:
            return SkipReason(
                "several images fit, so set convert.images", f"{first} and {others[0]}"
            )
        return first

    def _belongs_near(self, path: str) -> bool:
        """Whether the source has a place for the image, and the image is simply not in it."""
        if "/" not in path:
            return bool(self._index.paths)
        return any((base / posixpath.dirname(path)).is_dir() for base in self._near)


def _slashed(listed: str) -> str:
    path = listed.strip().strip('"').replace("\\", "/")
    return unquote(path[7:]) if path.startswith("file://") else path.removeprefix("./")
