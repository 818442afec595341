"""What training needs to know of the records before it starts, from one pass over them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from glyphline.alphabet import frames_needed
from glyphline.data.manifest import Manifest
from glyphline.data.records import read_records
from glyphline.errors import GlyphlineError
from glyphline.learning.frames import frame_count
from glyphline.learning.settings import FRAME_WIDTHS
from glyphline.progress import tracked


class _Demand(NamedTuple):
    frames: int  # that a label needs
    width: int  # of its image


@dataclass
class Survey:
    widths: Counter[int] = field(default_factory=Counter)  # of the training images
    characters: int = 0  # in the training labels
    _demands: Counter[_Demand] = field(default_factory=Counter)
    _first_keys: dict[_Demand, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, training: Sequence[Path], validation: Sequence[Path], manifest: Manifest
    ) -> "Survey":
        survey, count = cls(), manifest.counts["train"]
        records = read_records([*training, *validation])
        for at, record in enumerate(tracked(records, "checking", count + manifest.counts["val"])):
            demand = _Demand(frames_needed(record.text), record.pixels.shape[1])
            survey._demands[demand] += 1
            survey._first_keys.setdefault(demand, record.key)
            if at < count:
                survey.widths[demand.width] += 1
                survey.characters += len(record.text)
        return survey

    @property
    def pixels_per_character(self) -> float:
        return sum(width * count for width, count in self.widths.items()) / self.characters

    @property
    def mean_width(self) -> float:
        return self.pixels_per_character * self.characters / self.widths.total()

    def labels_fit(self, frame_width: int) -> bool:
        return not self._misfits(frame_width)

    def check_labels_fit(self, frame_width: int, can_change: bool) -> None:
        """A label with too few frames has an infinite loss, so it is refused before training."""
        if not (misfits := self._misfits(frame_width)):
            return
        cure = "convert with a larger convert.height" if can_change else "unset train.start_from"
        if can_change and (narrower := next(filter(self.labels_fit, FRAME_WIDTHS), None)):
            cure = f"set train.frame_width={narrower}, or {cure}"
        first, more = misfits[0], sum(self._demands[demand] for demand in misfits) - 1
        others = f" ({more:,} more like it)" if more else ""
        raise GlyphlineError(
            f"The label of {self._first_keys[first]} is too long for its image{others}: it needs "
            f"{first.frames} frames, and {first.width} pixels give "
            f"{frame_count(first.width, frame_width)}. If the label is right, {cure}."
        )

    def _misfits(self, frame_width: int) -> list[_Demand]:
        return [one for one in self._demands if one.frames > frame_count(one.width, frame_width)]
