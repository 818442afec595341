"""Writing records back out, in the formats that older training code reads."""

import hashlib
import logging
import shutil
import string
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeAlias

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.files.outputs import atomic_directory
from glyphline.files.spreadsheets import escape, write_csv
from glyphline.files.stored import Inventory
from glyphline.images.decoding import to_image
from glyphline.images.samples import SPLITS, Record, Split
from glyphline.records.caffe_values import encode_tensors
from glyphline.records.databases import Kind, Pair, read_leveldb, read_lmdb, write_database
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.records.tfrecord import encode_example

log = logging.getLogger(__name__)

Format: TypeAlias = Literal["folder", "onehot", "leveldb", "lmdb", "minidb"]

_LABELS_FILE, _LABELS_COLUMNS = "labels.csv", ("image", "text", "split", "key")
_LEVELDB_FILES = ("[0-9]*.log", "[0-9]*.ldb", "CURRENT", "LOCK", "LOG", "LOG.old", "MANIFEST-*")
_DATABASE_FILES = {"leveldb": _LEVELDB_FILES, "lmdb": ("data.mdb", "lock.mdb")}
_Splits: TypeAlias = dict[Split, Iterator[Record]]


class DumpInfo(Inventory):
    """What `dump` wrote, by which a later dump tells whether the folder has changed since."""

    FILE = "dump.json"
    WRITER = "dump"

    format_version: int = 1
    format: str
    alphabet: str  # in class order
    counts: dict[Split, int]
    data_hash: str  # of the records
    # Of a database's keys and values: its files change whenever a program opens it.
    contents_sha256: dict[Split, str] | None = None


def dump(
    records: Path, out: Path, to: Format, only: Split | None, limit: int | None, channel_first: bool
) -> DumpInfo:
    """Write every split, or `only` one, with at most `limit` records of each."""
    if channel_first and to in ("folder", "onehot"):
        raise GlyphlineError("--channel-first applies only to leveldb, lmdb and minidb.")
    output = atomic_directory(out, _own_files, [records])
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
            write_csv(folder / _LABELS_FILE, _LABELS_COLUMNS, _saved_images(folder, splits))
        elif to == "onehot":
            _write_onehot(folder, splits, alphabet)
        else:
            if set(alphabet) <= set(string.digits):
                alphabet = string.digits  # a digit's class is its value, even if some are absent
            contents = _write_databases(folder, splits, to, alphabet, channel_first)
        dumped = DumpInfo(format=to, alphabet=alphabet, counts=counts, data_hash=manifest.data_hash)
        dumped.model_copy(update={"contents_sha256": contents}).save(folder)
    return dumped


def _saved_images(folder: Path, splits: _Splits) -> Iterator[tuple[str, ...]]:
    """Save each image, and yield its row."""
    escaped = 0
    for split, records in splits.items():
        (folder / split).mkdir()
        for index, record in enumerate(records):
            name = f"{split}/{index:08}.png"  # not every label can be a file name
            to_image(record.pixels).save(folder / name)
            escaped += escape(record.text) != record.text
            yield name, record.text, split, record.key
    if escaped:
        log.warning(
            "%d label(s) have ' before them in %s, so that a spreadsheet does not run them as "
            "formulas. convert takes it off again.",
            *(escaped, _LABELS_FILE),
        )


def _write_onehot(folder: Path, splits: _Splits, alphabet: str) -> None:
    first: Record | None = None
    widths = set()
    for split, records in splits.items():
        with (folder / _split_name(split, "onehot")).open("wb") as file:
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
        write_database(kind, folder / _split_name(split, kind), pairs)
    return {split: digest.hexdigest() for split, digest in digests.items()}


def _split_name(split: Split, kind: str) -> str:
    """Of the file or database that holds a split."""
    onehot = f"{split.replace('val', 'valid')}.tfrecords"
    return {"onehot": onehot, "minidb": f"{split}.minidb"}.get(kind, f"{split}-{kind}")


def _own_files(folder: Path) -> set[str]:
    """Opening a database changes its files, so they count as ours if its entries are unchanged."""
    names = DumpInfo.own_files(folder)
    dumped = DumpInfo.own(folder / DumpInfo.FILE)
    if not dumped or dumped.format not in _DATABASE_FILES:
        return names
    for split, sha256 in (dumped.contents_sha256 or {}).items():
        database = folder / _split_name(split, dumped.format)
        if _contents_sha256(database, dumped.format) == sha256:
            for glob in _DATABASE_FILES[dumped.format]:
                names.update(f"{database.name}/{path.name}" for path in database.glob(glob))
    return names


def _contents_sha256(database: Path, kind: str) -> str | None:
    """None if it cannot be read."""
    digest = hashlib.sha256()
    try:
        for key, value in _pairs(database, kind):
            digest.update(key + value)
    except (OSError, GlyphlineError):
        return None
    return digest.hexdigest()


def _pairs(database: Path, kind: str) -> Iterator[Pair]:
    if kind == "lmdb":
        yield from read_lmdb(database / "data.mdb", database)
    else:
        with TemporaryDirectory() as copy:
            yield from read_leveldb(shutil.copytree(database, Path(copy, kind)), database)
