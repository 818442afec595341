"""What a model carries besides its weights."""

import hashlib
from pathlib import Path

from glyphline.core.errors import GlyphlineError
from glyphline.core.stored import VersionedJson


def key_mark(key: str) -> str:
    """Stands for a sample in a model's files, which should not give away the names of images."""
    return hashlib.sha256(key.encode()).hexdigest()[:12]


class ModelInfo(VersionedJson):
    """The format fixes the rest: `images.preprocess` makes the input, and class 0 is blank."""

    WRITER = "export"

    format_version: int = 2
    alphabet: str
    height: int
    channels: int
    frame_width: int
    merge_repeated: bool = True  # format 1 has only such models
    run_id: str
    experiment: str
    data_hash: str
    git_commit: str | None

    def check_reads(self, records: Path, height: int, channels: int) -> None:
        if (height, channels) != (self.height, self.channels):
            raise GlyphlineError(
                f"The images in {records} are {height} high with {channels} channel(s), but the "
                f"model takes {self.height} and {self.channels}. Convert them with "
                f"convert.height={self.height} and convert.color={str(self.channels == 3).lower()}."
            )
