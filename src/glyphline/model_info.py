"""What a model carries besides its weights."""

import hashlib
from pathlib import Path

from pydantic import BaseModel, Field

from glyphline.core.errors import GlyphlineError
from glyphline.files.stored import VersionedJson
from glyphline.images.preprocessing import PLAIN, Preprocessing


def key_mark(key: str) -> str:
    """A short hash that stands for a sample in a trained model's folder and in its run."""
    return hashlib.sha256(key.encode()).hexdigest()[:12]


class Pretrained(BaseModel, frozen=True):
    """Someone else's model that this one holds, or was distilled from."""

    origin: str
    sha256: str
    licence: str


class LocatorInfo(BaseModel, frozen=True, allow_inf_nan=False):
    """What the training photographs showed of their texts."""

    search_size: int = Field(ge=16, le=4096)  # a photograph's longest side, to search it at
    text_sizes: tuple[float, float]  # the usual range, as shares of that side
    crop_aspects: tuple[float, float]  # between these, a whole image may be a crop of a text
    crop_share: float = 0.68  # of such an image's width and of its height, that its text fills
    score_offset: float = 0.0  # the network's score at which a refined box is as likely as not
    end_margin: float = 0.0  # in a box's heights: as far as a text may reach beyond its ends
    turned: bool = False  # whether some were sideways or upside down


class ModelInfo(VersionedJson):
    """The format fixes the rest: `images.preprocess` makes the input, and class 0 is blank."""

    WRITER = "export"

    format_version: int = 4  # only with a locator, which an older release would overlook
    alphabet: str
    height: int
    channels: int
    frame_width: int
    merge_repeated: bool = True  # format 1 has only such models
    preprocessing: Preprocessing = PLAIN
    both_ways_up: bool = False  # also read each image upside down, and keep the likelier text
    trims_padding: bool = False  # whether an image's padding is cut off before it is read
    second_look: bool = False  # test-time augmentation, for readings of low confidence only
    last_fit: bool = False  # whether it was refitted on all labels, validation included
    start: str | None = None  # builtin, scratch, earlier or recogniser
    pretrained: Pretrained | None = None
    model_labelled: int = 0  # training images whose labels a model gave
    locator: LocatorInfo | None = None  # if it finds its text in whole photographs
    run_id: str
    experiment: str
    data_hash: str
    git_commit: str | None
    git_dirty: bool = False  # whether tracked files differed from that commit

    def check_reads(self, records: Path, height: int, channels: int) -> None:
        if (height, channels) != (self.height, self.channels):
            raise GlyphlineError(
                f"The images in {records} are {height} high with {channels} channel(s), but the "
                f"model takes {self.height} and {self.channels}. Convert them with "
                f"convert.height={self.height} and convert.color={str(self.channels == 3).lower()}."
            )
