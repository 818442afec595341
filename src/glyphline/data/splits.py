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

    def split_of(self, image: Image.Image, given: Split | None) -> Split:
        if given in ("val", "test"):
            return given
        # By the decoded pixels: an image stays put as files are added or renamed, and takes its
        # copies with it. Val and test grow from opposite ends, so neither moves the other.
        digest = hashlib.sha256(image.convert("L").tobytes()).digest()
        position = int.from_bytes(digest[:6]) / 2**48
        if position < self._test_fraction:
            return "test"
        return "val" if position >= 1 - self._val_fraction else "train"
