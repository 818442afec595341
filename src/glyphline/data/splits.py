"""Which split a sample belongs to."""

import hashlib
from collections.abc import Collection

from PIL import Image

from glyphline.data.sample import Split


class Splitter:
    """Keeps the splits that a source has, and carves the others out of its training data."""

    def __init__(
        self, given: Collection[Split | None], val_fraction: float, test_fraction: float
    ) -> None:
        self._val_fraction = 0.0 if "val" in given else val_fraction
        self._test_fraction = 0.0 if "test" in given else test_fraction
        # Only a source's own splits can put copies apart, so only then are images remembered.
        self._first_split: dict[int, Split] | None = {} if any(given) else None
        self.copies_in_another_split = 0

    def split_of(self, image: Image.Image, given: Split | None) -> Split:
        # By the decoded pixels: an image stays put as files are added or renamed, and takes its
        # copies with it.
        content = int.from_bytes(hashlib.sha256(image.convert("L").tobytes()).digest()[:6])
        split = given if given in ("val", "test") else self._carved(content / 2**48)
        if self._first_split is not None:
            self.copies_in_another_split += self._first_split.setdefault(content, split) != split
        return split

    def _carved(self, position: float) -> Split:
        # Val and test grow from opposite ends, so that neither moves the other.
        if position < self._test_fraction:
            return "test"
        return "val" if position >= 1 - self._val_fraction else "train"
