"""Which split a sample belongs to."""

from collections.abc import Collection

from glyphline.core.samples import Split


class Splitter:
    """Keeps the splits that a source has, and carves the others out of its training data."""

    def __init__(
        self, given: Collection[Split | None], val_fraction: float, test_fraction: float
    ) -> None:
        self._held_out = {"val", "test"}.intersection(given)
        self._val_fraction = 0.0 if "val" in given else val_fraction
        self._test_fraction = 0.0 if "test" in given else test_fraction
        # Only a source's own splits can put copies apart, so only their images are remembered.
        self._first_held: dict[bytes, tuple[Split, str]] = {}

    def place(self, key: str, digest: bytes, given: Split | None) -> tuple[Split, str | None]:
        """The sample's split, and the key of a copy that is already in another, if there is one.

        Samples of the source's own test and validation splits must come before the rest.
        """
        if given and given in self._held_out:
            split = given
            first_split, first_key = self._first_held.setdefault(digest[:12], (split, key))
        else:
            # By the pixels: an image stays put as files are added or renamed, with its copies.
            split = self._carved(int.from_bytes(digest[:6]) / 2**48)
            first_split, first_key = self._first_held.get(digest[:12], (split, key))
        return split, None if first_split == split else first_key

    def _carved(self, position: float) -> Split:
        # Val and test grow from opposite ends, so that neither moves the other.
        if position < self._test_fraction:
            return "test"
        return "val" if position >= 1 - self._val_fraction else "train"
