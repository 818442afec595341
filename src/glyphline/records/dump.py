"""Records back out, in the formats that older training code reads."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress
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
from glyphline.records.databases import Kind, read_leveldb, read_lmdb, read_minidb, write_database
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.records.tfrecord import encode_example, read_examples

# MERGED records.dump_info: `dump.json`: what `dump` wrote, and whether those files are still as it wrote them.
LABELS_FILE, LABELS_COLUMNS = "labels.csv", ("image", "text", "split", "key")
IMAGE_NAME = "{}/{:08}.png"  # a split and a number, as not every label can be a name

_LEVELDB_FILES = ("[0-9]*.log", "[0-9]*.ldb", "CURRENT", "LOCK", "LOG", "LOG.old", "MANIFEST-*")
_DRIVERS_FILES = {"leveldb": _LEVELDB_FILES, "lmdb": ("data.mdb", "lock.mdb")}


class DumpInfo(Inventory):
    FILE = "dump.json"
    WRITER = "dump"

    format_version: int = 1
    format: str
    alphabet: str  # in class order
    counts: dict[Split, int]
    data_hash: str  # of the records
    # Of a database's keys and values: its files change whenever a program opens it.
    contents_sha256: dict[Split, str] | None = None


def split_name(split: Split, kind: str) -> str:
    """Of the file or database that holds a split."""
    onehot = f"{split.replace('val', 'valid')}.tfrecords"
    return {"onehot": onehot, "minidb": f"{split}.minidb"}.get(kind, f"{split}-{kind}")


def own_files(folder: Path) -> set[str]:
    names = DumpInfo.own_files(folder)
    dumped = DumpInfo.own(folder / DumpInfo.FILE)
    for database in _whole(folder, dumped) if dumped and dumped.format in _DRIVERS_FILES else ():
        for glob in _DRIVERS_FILES[database.name.partition("-")[2]]:
            names.update(f"{database.name}/{path.name}" for path in database.glob(glob))
    return names


def _whole(folder: Path, dumped: DumpInfo) -> Iterator[Path]:
    """The splits that still have as many entries, and the same ones if that was noted."""
    for split, count in dumped.counts.items():
        path, digest = folder / split_name(split, dumped.format), hashlib.sha256()
        with suppress(OSError, GlyphlineError):
            found = 0
            for pair in _pairs(path, dumped.format):
                digest.update(b"".join(pair))
                found += 1
            noted = (dumped.contents_sha256 or {}).get(split)
            if found == count and noted in (None, digest.hexdigest()):
                yield path


def _pairs(path: Path, kind: str) -> Iterator[tuple[bytes, ...]]:
    if kind == "lmdb":
        yield from read_lmdb(path / "data.mdb", path)
    elif kind == "leveldb":
        with TemporaryDirectory() as copy:
            yield from read_leveldb(shutil.copytree(path, Path(copy, kind)), path)
    else:
        with path.open("rb") as file:
            examples = (() for features in read_examples(file, path) if features)  # only counted
            yield from read_minidb(file, path) if kind == "minidb" else examples


# MERGED records.dump: Records back out, in the formats that older training code reads.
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
    output = atomic_directory(out, own_files, [records])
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
            write_csv(folder / LABELS_FILE, LABELS_COLUMNS, _rows(folder, splits))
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
