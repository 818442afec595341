"""`dump.json`: what `dump` wrote, and whether those files are still as it wrote them."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from glyphline.core.errors import GlyphlineError
from glyphline.core.images import decode, preprocess
from glyphline.core.progress import tracked
from glyphline.core.samples import Record, Split
from glyphline.core.spreadsheets import read_csv, unescape
from glyphline.core.stored import Inventory
from glyphline.records.databases import read_leveldb, read_lmdb, read_minidb
from glyphline.records.dataset import Dataset
from glyphline.records.manifest import data_hash
from glyphline.records.shards import ShardWriter
from glyphline.records.tfrecord import read_examples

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


def own_files(records: Path, folder: Path) -> set[str]:
    names = DumpInfo.own_files(folder, partial(_unlisted, records))
    dumped = DumpInfo.own(folder / DumpInfo.FILE)
    for database in _whole(folder, dumped) if dumped and dumped.format in _DRIVERS_FILES else ():
        for glob in _DRIVERS_FILES[database.name.partition("-")[2]]:
            names.update(f"{database.name}/{path.name}" for path in database.glob(glob))
    return names


def _unlisted(records: Path, folder: Path, dumped: DumpInfo) -> Iterator[str]:
    if dumped.format in _DRIVERS_FILES:  # `own_files` reads those, listed or not
        return
    if dumped.format != "folder":
        yield from (path.name for path in _whole(folder, dumped))
        return
    places = [(split, at) for split, count in dumped.counts.items() for at in range(count)]
    yield from (IMAGE_NAME.format(*place) for place in places)
    rows = read_csv(folder / LABELS_FILE, LABELS_COLUMNS) or []
    if [row[::2] for row in rows] != [[IMAGE_NAME.format(*place), place[0]] for place in places]:
        return

    def hash_of(samples: Iterable[Record]) -> str:
        with TemporaryDirectory() as scratch:
            with ShardWriter(Path(scratch)) as writer:
                for (split, _), record in zip(places, samples, strict=False):
                    writer.write(split, record)
            return data_hash(dumped.alphabet, writer.shards())

    def dumped_record(name: str, text: str, _: str, key: str) -> Record:
        image = decode(folder / name)
        pixels = preprocess(image, image.height, len(image.getbands()))
        return Record(unescape(key), unescape(text), pixels)

    # A whole dump gives its records' hash again; a part can only be held against those records.
    # Neither says which sample differs, so the label file stands for them all.
    stored = (r for split, n in dumped.counts.items() for r in islice(Dataset(records, split), n))
    with suppress(GlyphlineError):
        found = hash_of(dumped_record(*row) for row in tracked(rows, "checking", len(rows)))
        yield from [LABELS_FILE] if found == dumped.data_hash or found == hash_of(stored) else []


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
