"""The records that training reads: as stored, or turned upright and among rendered ones."""

import heapq
import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from glyphline.core.labels import reordered
from glyphline.images.samples import Record
from glyphline.records.shards import ShardWriter, read_records

LOOKED_AT = 256  # the first records, from which choices are made

_REAL_FOR_EACH_RENDERED = 2
_OWN_SHARE = 0.15  # beside model-labelled images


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
        return read_records(self.shards)

    def __add__(self, other: "RecordSet") -> "RecordSet":
        shards, folders = [*self.shards, *other.shards], [*self._folders, *other._folders]
        return RecordSet(shards, self.count + other.count, folders)

    def as_shown(self) -> "RecordSet":
        """With right-to-left labels in the order of the frames."""
        return RecordSet.of(replace(record, text=reordered(record.text)) for record in self)

    def prepared(
        self, upside_down: Collection[str], rendered: Sequence[Record] = (), seed: int = 0
    ) -> "RecordSet":
        """With the records of some keys turned, and repeated until they outnumber `rendered`."""
        if not upside_down and not rendered:
            return self
        records: Iterable[Record] = (
            replace(record, pixels=record.pixels[::-1, ::-1])
            if record.key in upside_down
            else record
            for record in self
        )
        if rendered:
            repeats = max(1, round(_REAL_FOR_EACH_RENDERED * len(rendered) / self.count))
            random.Random(seed).shuffle(records := [*list(records) * repeats, *rendered])
        return RecordSet.of(records)

    def among(self, model_labelled: "RecordSet", rendered: Sequence[Record]) -> "RecordSet":
        """Evenly mixed. The user's own labels are repeated, or a model's would drown them."""
        real = self.count + model_labelled.count
        repeats = max(1, round(_REAL_FOR_EACH_RENDERED * len(rendered) / real))
        own_repeats = repeats * max(1, round(_OWN_SHARE * model_labelled.count / self.count))

        def spread(
            part: Iterable[Record], count: int, times: int
        ) -> Iterator[tuple[float, Record]]:
            records = (record for _ in range(times) for record in part)
            return ((at / (count * times), record) for at, record in enumerate(records))

        mixed = heapq.merge(
            spread(self, self.count, own_repeats),
            spread(model_labelled, model_labelled.count, repeats),
            spread(rendered, len(rendered), 1),
            key=lambda placed: placed[0],
        )
        return RecordSet.of(record for _, record in mixed)
