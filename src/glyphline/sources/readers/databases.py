"""Key-value databases of labelled images.

Caffe's and Caffe2's hold images with class numbers. The LMDB of deep-text-recognition-benchmark
and PARSeq holds images with text, under the keys `image-N`, `label-N` and `num-samples`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from glyphline.core.errors import GlyphlineError
from glyphline.images.samples import SkipReason
from glyphline.records.caffe_values import NOT_AN_IMAGE, decode_value
from glyphline.records.databases import (
    NAMES,
    Kind,
    Pair,
    lmdb_transaction,
    read_leveldb,
    read_lmdb,
    read_minidb,
)
from glyphline.sources.classes import Classes
from glyphline.sources.entry import Entry, OpenFiles
from glyphline.sources.source import MISSING, Sample, Source, key_of, split_of_file

_RECORDS_PROBED = 200
_IMAGE_KEY, _LABEL_KEY = b"image-", b"label-"


def database_kind(file: Entry) -> Kind | None:
    """The kind of database that `file` is, or is the mark of."""
    if file.name == "CURRENT":
        return "leveldb"
    if file.suffix == ".minidb":
        return "minidb"
    return "lmdb" if file.suffix == ".mdb" and file.name != "lock.mdb" else None


def is_text_lmdb(file: Entry, opened: OpenFiles) -> bool:
    with lmdb_transaction(opened.on_disk(file).disk_path, _lmdb_path(file)) as transaction:
        return transaction.get(b"num-samples") is not None


def read_caffe_databases(
    root: Entry, kinds: dict[Entry, Kind], classes: Classes, opened: OpenFiles
) -> Source:
    """Caffe's or Caffe2's records, from each database in `kinds`."""
    readers, files = {}, []
    for file, kind in kinds.items():
        in_a_folder = file.name in ("CURRENT", "data.mdb")
        place = file.parent if in_a_folder else file
        own_files = [place / name for name in place.names(depth=0)] if in_a_folder else [file]
        pairs = _opener(kind, file, place, own_files, opened)
        _check_start(place, kind, pairs(), classes)
        readers[place.relative_to(root) or ""] = pairs
        files += own_files

    def samples() -> Iterator[Sample]:
        for name, pairs in readers.items():
            prefix, split = f"{key_of(name)}/" if len(readers) > 1 else "", split_of_file(name)
            for key, value in pairs():
                image, number = decode_value(value)
                shown = prefix + key.decode(errors="backslashreplace")
                yield classes.label(Sample(shown, number, image, split))

    names = " and ".join(sorted({NAMES[kind] for kind in kinds.values()}))
    return Source(f"Caffe records in {names}", samples, files, ("classes",))


def read_text_lmdbs(root: Entry, files: list[Entry], opened: OpenFiles) -> Source:
    def samples() -> Iterator[Sample]:
        for file in files:
            name = _lmdb_path(file).relative_to(root) or ""
            prefix, split = f"{key_of(name)}/" if len(files) > 1 else "", split_of_file(name)
            with lmdb_transaction(opened.on_disk(file).disk_path, _lmdb_path(file)) as transaction:
                cursor = transaction.cursor()
                for key, label in cursor if cursor.set_range(_LABEL_KEY) else ():
                    if not key.startswith(_LABEL_KEY):
                        break
                    image = transaction.get(key := _IMAGE_KEY + key.removeprefix(_LABEL_KEY))
                    shown = prefix + key.decode(errors="backslashreplace")
                    text = label.decode(errors="surrogateescape")
                    yield Sample(shown, text, image or SkipReason(MISSING), split)

    locks = [lock for file in files if (lock := file.parent / "lock.mdb").is_file()]
    return Source("images and text in LMDB", samples, [*files, *locks])


def _opener(
    kind: Kind, file: Entry, place: Entry, own_files: list[Entry], opened: OpenFiles
) -> Callable[[], Iterator[Pair]]:
    if kind == "leveldb":
        return partial(read_leveldb, opened.copy(own_files), place)
    if kind == "lmdb":
        return partial(read_lmdb, opened.on_disk(file).disk_path, place)

    def pairs() -> Iterator[Pair]:
        with file.open() as stream:
            yield from read_minidb(stream, file)

    return pairs


def _check_start(place: Entry, kind: Kind, pairs: Iterator[Pair], classes: Classes) -> None:
    start = [decode_value(value) for _, value in islice(pairs, _RECORDS_PROBED)]
    reasons = [r for r, _ in start if isinstance(r, SkipReason) and r.cause == NOT_AN_IMAGE]
    if reasons and len(reasons) == len(start):
        raise GlyphlineError(
            f"{place} is a {NAMES[kind]} whose records are not images with a class. In the first "
            f"record, {reasons[0].detail}."
        )
    classes.warn_if_unnamed(number for _, number in start)


def _lmdb_path(file: Entry) -> Entry:
    return file.parent if file.name == "data.mdb" else file
