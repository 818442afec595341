"""Which split a sample belongs to."""

import hashlib
from collections.abc import Collection, Iterable, Mapping

from glyphline.core.samples import Split
from glyphline.sources.source import Sample


class Splitter:
    """Keeps the splits that a source has, and carves the others out of the rest of it."""

    def __init__(
        self,
        kept: Collection[Split],
        of_groups: Mapping[str, Split | None],
        val_fraction: float,
        test_fraction: float,
    ) -> None:
        """`kept` are the splits that no sample leaves. `of_groups` has those of whole groups."""
        self._of_groups = {name: s if s in kept else None for name, s in of_groups.items()}
        self._val_fraction = 0.0 if "val" in kept else val_fraction
        self._test_fraction = 0.0 if "test" in kept else test_fraction
        # Copies are carved alike, so only images that were placed otherwise are remembered.
        self._first_held: dict[bytes, tuple[Split, str]] = {}

    def leave_none_empty(self, positions: Iterable[float]) -> None:
        """Widen a share that none of `positions` would fall into, if some remain to train on."""
        if len(ranked := sorted(set(positions))) < 3:
            return
        if self._test_fraction:
            self._test_fraction = max(self._test_fraction, (ranked[0] + ranked[1]) / 2)
        if self._val_fraction:
            self._val_fraction = max(self._val_fraction, 1 - (ranked[-2] + ranked[-1]) / 2)

    def place(self, sample: Sample, digest: bytes) -> tuple[Split, str | None]:
        """The sample's split, and the key of a copy that is already in another, if there is one.

        Only samples of the kept splits may have one of their own, and they must come first.
        """
        given = sample.split or self._of_groups.get(sample.group)
        split = given or self._carved(position(sample.group, digest))
        remembered = (
            self._first_held.setdefault if given or self._of_groups else self._first_held.get
        )
        first_split, first_key = remembered(digest[:12], (split, sample.key))
        return split, None if first_split == split else first_key

    def _carved(self, position: float) -> Split:
        # Val and test grow from opposite ends, so that neither moves the other.
        if position < self._test_fraction:
            return "test"
        return "val" if position >= 1 - self._val_fraction else "train"


def position(group: str, digest: bytes = b"") -> float:
    """From 0 to 1. By the pixels, so an image stays put as files are added or renamed."""
    if group:
        digest = hashlib.sha256(group.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48
