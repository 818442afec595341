"""Records back out, in the formats that older training code reads."""

import logging
from collections.abc import Iterator
from itertools import islice, starmap
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from glyphline.data.caffe_values import encode_tensors
from glyphline.data.databases import Kind, write_database
from glyphline.data.dumped import Dumped
from glyphline.data.manifest import Manifest
from glyphline.data.records import read_records
from glyphline.data.sample import SPLITS, Record, Split
from glyphline.data.tfrecord import encode_example
from glyphline.errors import GlyphlineError
from glyphline.images import to_image
from glyphline.outputs import whole_folder
from glyphline.progress import tracked
from glyphline.text import is_formula, write_csv

log = logging.getLogger(__name__)

Format: TypeAlias = Literal["folder", "onehot", "leveldb", "lmdb", "minidb"]
_Splits: TypeAlias = dict[Split, Iterator[Record]]

_DIGITS = "0123456789"
_LABELS_FILE = "labels.csv"
_ONEHOT_FILES = {"train": "train.tfrecords", "val": "valid.tfrecords", "test": "test.tfrecords"}
_DATABASE_FILES = ("[0-9]*.l??", "[0-9]*.sst", "CURRENT", "LOCK", "LOG*", "MANIFEST-*", "*.mdb")
_FILES = (
    _LABELS_FILE,
    *_ONEHOT_FILES.values(),
    *(f"{split}/{'[0-9]' * 8}.png" for split in SPLITS),
    *(f"{split}.minidb" for split in SPLITS),
    *(f"{s}-{kind}/{n}" for s in SPLITS for kind in ("leveldb", "lmdb") for n in _DATABASE_FILES),
)


def dump(
    records: Path,
    out: Path,
    to: Format,
    only: Split | None = None,
    limit: int | None = None,
    channel_first: bool = False,
) -> Dumped:
    """Write every split, or `only` one, with at most `limit` records of each."""
    if channel_first and to in ("folder", "onehot"):
        raise GlyphlineError("--channel-first goes with leveldb, lmdb and minidb.")
    manifest = Manifest.load(records)
    wanted = [only] if only else [split for split in SPLITS if manifest.counts[split]]
    counts = {split: min(manifest.counts[split], limit or 2**63) for split in wanted}
    shards = {split: manifest.checked_shards(records, split) for split in wanted}
    splits = {
        split: tracked(islice(read_records(shards[split]), count), f"writing {split}", count)
        for split, count in counts.items()
    }
    alphabet = manifest.alphabet
    with whole_folder(out, Dumped.FILE, _FILES) as folder:
        if to == "folder":
            write_csv(
                folder / _LABELS_FILE, ("image", "text", "split", "key"), _rows(folder, splits)
            )
        elif to == "onehot":
            _write_onehot(folder, splits, alphabet)
        else:
            if set(alphabet) <= set(_DIGITS):
                alphabet = _DIGITS  # a digit's class is its value, whichever digits there are
            _write_databases(folder, splits, to, alphabet, channel_first)
        dumped = Dumped(format=to, alphabet=alphabet, counts=counts, data_hash=manifest.data_hash)
        dumped.save(folder)
    return dumped


def _rows(folder: Path, splits: _Splits) -> Iterator[tuple[str, ...]]:
    """Save each image, and yield its row. Names are numbers: not every label can be a name."""
    guarded = 0
    for split, records in splits.items():
        (folder / split).mkdir()
        for index, record in enumerate(records):
            name = f"{split}/{index:08}.png"
            to_image(record.pixels).save(folder / name)
            guarded += is_formula(record.text)
            yield name, record.text, split, record.key
    if guarded:
        log.warning(
            "%d label(s) have ' before them in %s, so that a spreadsheet does not run them as "
            "formulas. convert takes it off again.",
            guarded,
            _LABELS_FILE,
        )


def _write_onehot(folder: Path, splits: _Splits, alphabet: str) -> None:
    first: Record | None = None
    widths = set()
    for split, records in splits.items():
        with (folder / _ONEHOT_FILES[split]).open("wb") as file:
            for record in records:
                first = first or record
                if len(record.text) != len(first.text):
                    raise GlyphlineError(
                        f"One-hot records need labels of one length, but {first.key} is "
                        f"{first.text!r} and {record.key} is {record.text!r}. Use --to folder."
                    )
                widths.add(record.pixels.shape[1])
                file.write(_onehot_record(record, alphabet))
    if len(widths) > 1:
        log.warning("The images differ in width, which most readers of this format do not expect.")


def _onehot_record(record: Record, alphabet: str) -> bytes:
    grey = np.asarray(to_image(record.pixels).convert("L"), "<i2")
    label = np.zeros((len(record.text), len(alphabet)), np.uint8)
    label[range(len(label)), list(map(alphabet.index, record.text))] = 1
    height, width = grey.shape
    return encode_example(
        {
            "height": height,
            "width": width,
            "image_raw": grey.tobytes(),
            "label_raw": label.tobytes(),
        }
    )


def _write_databases(
    folder: Path, splits: _Splits, kind: Kind, alphabet: str, channel_first: bool
) -> None:
    def pair(index: int, record: Record) -> tuple[bytes, bytes]:
        if len(record.text) != 1:
            raise GlyphlineError(
                f"A Caffe2 database holds one class for each image, but {record.key} is "
                f"{record.text!r}. Use --to folder or --to onehot for strings."
            )
        number = alphabet.index(record.text)
        return b"%08d" % index, encode_tensors(record.pixels, number, channel_first)

    for split, records in splits.items():
        path = folder / (f"{split}.minidb" if kind == "minidb" else f"{split}-{kind}")
        write_database(kind, path, starmap(pair, enumerate(records)))
