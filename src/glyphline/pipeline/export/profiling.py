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


def held_out_first(records: Path, manifest: Manifest) -> Iterator[tuple[Split, Record]]:
    """The validation images. Where they are too few, test and then training images follow."""
    splits: list[Split] = ["val", "test", "train"]
    for split in filter(manifest.counts.get, splits):
        for record in read_records(manifest.checked_shards(records, split)):
            yield split, record


def profile_of(model: OnnxModel, records: Path, manifest: Manifest) -> Profile:
    reader, info = Reader(model), model.info
    learnt = ["train", *["val"] * info.last_fit] if info.data_hash == manifest.data_hash else []
    count = min(max(min(manifest.counts["val"], _MOST), _ENOUGH), sum(manifest.counts.values()))

    def measured(image: tuple[Split, Record]) -> Measured:
        split, record = image
        return measure(record.pixels, reader.read(record.pixels), split in learnt)

    each = on_all_cores(measured, islice(held_out_first(records, manifest), count))
    return Profile.of(list(tracked(each, "profiling", count)))
