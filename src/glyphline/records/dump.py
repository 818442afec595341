"""Records back out, in the formats that older training code reads."""

import hashlib
import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.core.images import to_image
from glyphline.core.outputs import atomic_directory
from glyphline.core.progress import tracked
from glyphline.core.samples import SPLITS, Record, Split
from glyphline.core.spreadsheets import escape, write_csv
from glyphline.records import dump_info
from glyphline.records.caffe_values import encode_tensors
from glyphline.records.databases import Kind, write_database
from glyphline.records.dump_info import IMAGE_NAME, LABELS_FILE, DumpInfo, split_name
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.records.tfrecord import encode_example

log = logging.getLogger(__name__)

Format: TypeAlias = Literal["folder", "onehot", "leveldb", "lmdb", "minidb"]
_Splits: TypeAlias = dict[Split, Iterator[Record]]

_DIGITS = "0123456789"


def dump(
    records: Path, out: Path, to: Format, only: Split | None, limit: int | None, channel_first: bool
) -> DumpInfo:
    """Write every split, or `only` one, with at most `limit` records of each."""
    if channel_first and to in ("folder", "onehot"):
        raise GlyphlineError("--channel-first goes with leveldb, lmdb and minidb.")
    output = atomic_directory(out, partial(dump_info.own_files, records), [records])
    manifest = Manifest.load(records)
    wanted = [only] if only else [split for split in SPLITS if manifest.counts[split]]
    counts = {split: min(manifest.counts[split], limit or 2**63) for split in wanted}
    shards = {split: manifest.checked_shards(records, split) for split in wanted}
    splits = {
        split: tracked(islice(read_records(shards[split]), count), f"writing {split}", count)
        for split, count in counts.items()
    }
    alphabet, contents = manifest.alphabet, {}
    with output as folder:
        if to == "folder":
            write_csv(folder / LABELS_FILE, dump_info.LABELS_COLUMNS, _rows(folder, splits))
        elif to == "onehot":
            _write_onehot(folder, splits, alphabet)
        else:
            if set(alphabet) <= set(_DIGITS):
                alphabet = _DIGITS  # a digit's class is its value, whichever digits there are
            contents = _write_databases(folder, splits, to, alphabet, channel_first)
        dumped = DumpInfo(format=to, alphabet=alphabet, counts=counts, data_hash=manifest.data_hash)
        dumped.model_copy(update={"contents_sha256": contents}).save(folder)
    return dumped


def _rows(folder: Path, splits: _Splits) -> Iterator[tuple[str, ...]]:
    """Save each image, and yield its row."""
    escaped = 0
    for split, records in splits.items():
        (folder / split).mkdir()
        for index, record in enumerate(records):
            name = IMAGE_NAME.format(split, index)
            to_image(record.pixels).save(folder / name)
            escaped += escape(record.text) != record.text
            yield name, record.text, split, record.key
    if escaped:
        log.warning(
            "%d label(s) have ' before them in %s, so that a spreadsheet does not run them as "
            "formulas. convert takes it off again.",
            *(escaped, LABELS_FILE),
        )


def _write_onehot(folder: Path, splits: _Splits, alphabet: str) -> None:
    first: Record | None = None
    widths = set()
    for split, records in splits.items():
        with (folder / split_name(split, "onehot")).open("wb") as file:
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
    sides = {"height": grey.shape[0], "width": grey.shape[1]}
    return encode_example({**sides, "image_raw": grey.tobytes(), "label_raw": label.tobytes()})


def _write_databases(
    folder: Path, splits: _Splits, kind: Kind, alphabet: str, channel_first: bool
) -> dict[Split, str]:
    """Returns the hash of each one's contents."""
    digests = {split: hashlib.sha256() for split in splits}

    def pair(split: Split, index: int, record: Record) -> tuple[bytes, bytes]:
        if len(record.text) != 1:
            raise GlyphlineError(
                f"A Caffe2 database holds one class for each image, but {record.key} is "
                f"{record.text!r}. Use --to folder or --to onehot for strings."
            )
        number = alphabet.index(record.text)
        key, value = b"%08d" % index, encode_tensors(record.pixels, number, channel_first)
        digests[split].update(key + value)
        return key, value

    for split, records in splits.items():
        pairs = (pair(split, index, record) for index, record in enumerate(records))
        write_database(kind, folder / split_name(split, kind), pairs)
    return {split: digest.hexdigest() for split, digest in digests.items()}
