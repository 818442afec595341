"""The records that training reads: as stored, or turned upright and among rendered ones."""

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from glyphline.core.samples import Record
from glyphline.records.shards import ShardWriter, read_records

LOOKED_AT = 256  # the first records, from which choices are made

_REAL_FOR_EACH_RENDERED = 2


@dataclass(frozen=True)
class RecordSet:
    shards: Sequence[Path]
    count: int
    _folder: TemporaryDirectory[str] | None = None  # holds rewritten shards while this lives

    def __iter__(self) -> Iterator[Record]:
        return read_records(self.shards)

    def __add__(self, other: "RecordSet") -> "RecordSet":
        return RecordSet([*self.shards, *other.shards], self.count + other.count)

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
        folder = TemporaryDirectory(prefix="glyphline-")
        with ShardWriter(Path(folder.name)) as writer:
            for record in records:
                writer.write("train", record)
        shards = [Path(folder.name, shard.name) for shard in writer.shards()]
        return RecordSet(shards, writer.counts["train"], folder)
