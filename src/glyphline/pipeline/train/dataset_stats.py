"""What training needs to know of the records before it starts, from one pass over them."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.ctc.alphabet import doubled_pairs, frames_needed
from glyphline.ctc.loss import LossOptions
from glyphline.model.shapes import FRAME_WIDTHS, frame_count
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records

log = logging.getLogger(__name__)


class _Demand(NamedTuple):
    frames: int  # that a label needs
    width: int  # of its image


@dataclass
class DatasetStats:
    _ignore_misfits: bool
    widths: Counter[int] = field(default_factory=Counter)  # of the training images
    characters: int = 0  # in the training labels
    val_widths: set[int] = field(default_factory=set)
    symbols: Counter[str] = field(default_factory=Counter)  # of both splits' labels
    _demands: Counter[_Demand] = field(default_factory=Counter)
    _training_demands: set[_Demand] = field(default_factory=set)
    _first_keys: dict[_Demand, str] = field(default_factory=dict)

    @classmethod
    def of(cls, shards: Sequence[Path], manifest: Manifest, options: LossOptions) -> Self:
        """`shards` are the training split's, and then the validation split's."""
        stats, count = cls(options.ignore_too_long), manifest.counts["train"]
        collapse, merge = options.collapse_repeated, options.merge_repeated
        collapsed = 0
        records = read_records(shards)
        for at, record in enumerate(tracked(records, "checking", count + manifest.counts["val"])):
            frames = frames_needed(record.text, collapse=collapse, merge=merge)
            demand = _Demand(frames, record.pixels.shape[1])
            stats._demands[demand] += 1
            stats._first_keys.setdefault(demand, record.key)
            stats.symbols.update(record.text)
            if at >= count:
                stats.val_widths.add(demand.width)
            else:
                stats.widths[demand.width] += 1
                stats.characters += len(record.text)
                stats._training_demands.add(demand)
                collapsed += collapse and doubled_pairs(record.text) > 0
        if collapsed:
            log.warning(
                "%s training labels have a doubled character, which the model will read as one, "
                "because of train.preprocess_collapse_repeated.",
                f"{collapsed:,}",
            )
        return stats

    @property
    def pixels_per_character(self) -> float:
        return sum(width * count for width, count in self.widths.items()) / self.characters

    @property
    def mean_width(self) -> float:
        return self.pixels_per_character * self.characters / self.widths.total()

    def labels_fit(self, frame_width: int) -> bool:
        """All of them, or if the user would have the rest ignored, some that can be learnt from."""
        misfits = self._misfits(frame_width)
        return not (self._training_demands <= set(misfits) if self._ignore_misfits else misfits)

    def check_labels_fit(self, frame_width: int, can_change: bool) -> None:
        """A label with too few frames has an infinite loss, so it is refused before training."""
        if not (misfits := self._misfits(frame_width)):
            return
        first, count = misfits[0], sum(self._demands[demand] for demand in misfits)
        if self.labels_fit(frame_width):
            log.warning(
                "Ignoring %s label(s) too long for their images, such as that of %s.",
                *(f"{count:,}", self._first_keys[first]),
            )
            return
        cure = "convert with a larger convert.height" if can_change else "unset train.start_from"
        if can_change and (narrower := next(filter(self.labels_fit, FRAME_WIDTHS), None)):
            cure = f"set train.frame_width={narrower}, or {cure}"
        others = f" ({count - 1:,} more like it)" if count > 1 else ""
        raise GlyphlineError(
            f"The label of {self._first_keys[first]} is too long for its image{others}: it needs "
            f"{first.frames} frames, and {first.width} pixels give "
            f"{frame_count(first.width, frame_width)}. If the label is right, {cure}."
        )

    def _misfits(self, frame_width: int) -> list[_Demand]:
        return [d for d in self._demands if d.frames > frame_count(d.width, frame_width)]
