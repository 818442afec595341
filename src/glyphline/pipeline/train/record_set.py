"""The stored splits as training reads them, and what it must know of them before it starts."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import reordered
from glyphline.core.progress import tracked
from glyphline.ctc.alphabet import doubled_pairs, frames_needed
from glyphline.ctc.loss import LossOptions
from glyphline.images.samples import Record, Split
from glyphline.model.shapes import FRAME_WIDTHS, frame_count
from glyphline.records.manifest import Manifest
from glyphline.records.shards import ShardWriter, read_records

log = logging.getLogger(__name__)

NO_KEY = ""  # of a record that is not one of the user's labelled ones
SAMPLED = 256  # the first records, from which choices are made


@dataclass(frozen=True)
class RecordSet:
    shards: Sequence[Path]
    count: int
    _folders: Sequence[TemporaryDirectory[str]] = ()  # hold rewritten shards while this lives

    @classmethod
    def of(cls, records: Iterable[Record]) -> "RecordSet":
        """Written to a temporary folder, so that memory does not grow with their number."""
        folder = TemporaryDirectory(prefix="glyphline-")
        with ShardWriter(Path(folder.name)) as writer:
            for record in records:
                writer.write("train", record)
        shards = [Path(folder.name, shard.name) for shard in writer.shards()]
        return cls(shards, writer.counts["train"], [folder])

    def __iter__(self) -> Iterator[Record]:
        yield from read_records(self.shards)  # a generator keeps its folders alive

    def without(self, keys: Set[str]) -> "RecordSet":
        return RecordSet.of(record for record in self if record.key not in keys) if keys else self

    def __add__(self, other: "RecordSet") -> "RecordSet":
        shards, folders = [*self.shards, *other.shards], [*self._folders, *other._folders]
        return RecordSet(shards, self.count + other.count, folders)


def load_splits(records: Path, manifest: Manifest) -> tuple[RecordSet, RecordSet]:
    """Those for training and validation, with right-to-left labels in the order of the frames."""

    def load(split: Split) -> RecordSet:
        stored = RecordSet(manifest.checked_shards(records, split), manifest.counts[split])
        if not manifest.preprocessing.right_to_left:
            return stored
        return RecordSet.of(replace(record, text=reordered(record.text)) for record in stored)

    return load("train"), load("val")


class _Demand(NamedTuple):
    frames: int  # that a label needs
    width: int  # of its image


@dataclass
class DatasetStats:
    """From one pass over the records."""

    widths: Counter[int] = field(default_factory=Counter)  # of the training images
    characters: int = 0  # in the training labels
    val_widths: set[int] = field(default_factory=set)
    symbols: Counter[str] = field(default_factory=Counter)  # of both splits' labels
    first_labels: list[str] = field(default_factory=list)
    _demands: Counter[_Demand] = field(default_factory=Counter)
    _training_demands: set[_Demand] = field(default_factory=set)
    _first_keys: dict[_Demand, str] = field(default_factory=dict)

    @classmethod
    def of(cls, train: RecordSet, val: RecordSet, options: LossOptions) -> Self:
        stats = cls()
        collapse, merge = options.collapse_repeated, options.merge_repeated
        collapsed = 0
        for at, record in enumerate(tracked(train + val, "checking", train.count + val.count)):
            frames = frames_needed(record.text, collapse=collapse, merge=merge)
            demand = _Demand(frames, record.pixels.shape[1])
            stats._demands[demand] += 1
            stats._first_keys.setdefault(demand, record.key)
            stats.symbols.update(record.text)
            stats.first_labels += [record.text] * (at < SAMPLED)
            if at >= train.count:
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

    def labels_fit(self, frame_width: int, skips: bool) -> bool:
        """All of them, or if training `skips` the rest, some that can be learnt from."""
        misfits = self._misfits(frame_width)
        return not (self._training_demands <= set(misfits) if skips else misfits)

    def misfit_count(self, frame_width: int) -> int:
        """The labels that need more frames than their images give."""
        return sum(self._demands[demand] for demand in self._misfits(frame_width))

    def check_labels_fit(self, frame_width: int, skips: bool, can_change: bool) -> None:
        """A label with too few frames has an infinite loss, so it is refused before training."""
        if not (misfits := self._misfits(frame_width)):
            return
        first, count = misfits[0], self.misfit_count(frame_width)
        if self.labels_fit(frame_width, skips):
            log.warning(
                "Ignoring %s label(s) too long for their images, such as that of %s.",
                *(f"{count:,}", self._first_keys[first]),
            )
            return
        cure = "convert with a larger convert.height" if can_change else "unset train.start_from"
        fitting = (width for width in FRAME_WIDTHS if self.labels_fit(width, skips))
        if can_change and (narrower := next(fitting, None)):
            cure = f"set train.frame_width={narrower}, or {cure}"
        others = f" ({count - 1:,} more like it)" if count > 1 else ""
        raise GlyphlineError(
            f"The label of {self._first_keys[first]} is too long for its image{others}: it needs "
            f"{first.frames} frames, and {first.width} pixels give "
            f"{frame_count(first.width, frame_width)}. If the label is right, {cure}."
        )

    def _misfits(self, frame_width: int) -> list[_Demand]:
        return [d for d in self._demands if d.frames > frame_count(d.width, frame_width)]
