"""The profile that `drift` compares new images with."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from glyphline.core.progress import tracked
from glyphline.core.samples import Record, Split
from glyphline.core.threads import on_all_cores
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.profile import Measured, Profile, measure
from glyphline.reading.reader import Reader
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records

_MOST, _ENOUGH = 500, 200  # images


def profile_of(model: OnnxModel, records: Path, manifest: Manifest) -> Profile:
    """Of the validation images. If they are few, test images and then training ones join them."""
    reader, own_records = Reader(model), model.info.data_hash == manifest.data_hash
    count = min(max(min(manifest.counts["val"], _MOST), _ENOUGH), sum(manifest.counts.values()))

    def images() -> Iterator[tuple[Record, bool]]:
        splits: list[Split] = ["val", "test", "train"]
        for split in filter(manifest.counts.get, splits):
            learnt = own_records and (split == "train" or (split == "val" and model.info.last_fit))
            for record in read_records(manifest.checked_shards(records, split)):
                yield record, learnt

    def measured(image: tuple[Record, bool]) -> Measured:
        record, learnt = image
        return measure(record.pixels, reader.read(record.pixels), learnt)

    each = on_all_cores(measured, islice(images(), count))
    return Profile.of(list(tracked(each, "profiling", count)))
