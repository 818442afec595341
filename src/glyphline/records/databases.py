"""The key-value stores that Caffe and Caffe2 keep data in: LevelDB, LMDB and minidb."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias

from glyphline.core.errors import GlyphlineError

Kind: TypeAlias = Literal["leveldb", "lmdb", "minidb"]
Pair: TypeAlias = tuple[bytes, bytes]

NAMES: dict[Kind, str] = {"leveldb": "LevelDB", "lmdb": "LMDB", "minidb": "minidb"}

_LENGTHS = struct.Struct("<ii")  # of a minidb's key and value
_MAX_KEY_BYTES, _MAX_VALUE_BYTES = 1024, 2**28
_PAIRS_PER_COMMIT = 1000


def is_minidb(start: bytes) -> bool:
    """The format has no header, so this checks for two likely lengths and a printable key."""
    if len(start) <= _LENGTHS.size:
        return False
    key_length, value_length = _LENGTHS.unpack_from(start)
    key = start[_LENGTHS.size :][:key_length]
    return _are_likely(key_length, value_length) and all(32 <= byte < 127 for byte in key)


def read_minidb(file: IO[bytes], name: object) -> Iterator[Pair]:
    while header := file.read(_LENGTHS.size):
        lengths = _LENGTHS.unpack(header) if len(header) == _LENGTHS.size else (0, 0)
        key, value = map(file.read, lengths) if _are_likely(*lengths) else (b"", b"")
        if not key or (len(key), len(value)) != lengths:
            raise GlyphlineError(f"{name} is cut short or damaged, or is not a minidb.")
        yield key, value


def read_leveldb(copy: Path, name: object) -> Iterator[Pair]:
    """Opening a LevelDB writes to it, so `copy` must not be the user's own folder."""
    plyvel = _driver("leveldb")
    try:
        with (
            plyvel.DB(str(copy), paranoid_checks=True) as database,
            database.iterator(verify_checksums=True, fill_cache=False) as pairs,
        ):
            yield from pairs
    except plyvel.Error as error:
        raise _damaged(name, "leveldb") from error


def read_lmdb(data_file: Path, name: object) -> Iterator[Pair]:
    with lmdb_transaction(data_file, name) as transaction:
        yield from transaction.cursor()


@contextmanager
def lmdb_transaction(data_file: Path, name: object) -> Iterator[Any]:
    lmdb = _driver("lmdb")
    try:
        # Without the lock file, nothing beside the data is written to.
        with lmdb.open(str(data_file), subdir=False, readonly=True, lock=False) as database:
            # The file is mapped into memory, where reading past its end would kill the process.
            size = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
            if data_file.stat().st_size < size:
                raise _damaged(name, "lmdb")
            with database.begin() as transaction:
                yield transaction
    except lmdb.Error as error:
        raise _damaged(name, "lmdb") from error


def write_database(kind: Kind, path: Path, pairs: Iterable[Pair]) -> None:
    writers = {"leveldb": _write_leveldb, "lmdb": _write_lmdb, "minidb": _write_minidb}
    remaining = iter(pairs)
    writers[kind](path, iter(lambda: list(islice(remaining, _PAIRS_PER_COMMIT)), []))


def _write_minidb(path: Path, commits: Iterator[list[Pair]]) -> None:
    with path.open("wb") as file:
        for pairs in commits:
            file.writelines(_LENGTHS.pack(*map(len, pair)) + b"".join(pair) for pair in pairs)


def _write_leveldb(path: Path, commits: Iterator[list[Pair]]) -> None:
    plyvel = _driver("leveldb")
    try:
        with plyvel.DB(str(path), create_if_missing=True) as database:
            for pairs in commits:
                with database.write_batch() as batch:
                    for key, value in pairs:
                        batch.put(key, value)
    except plyvel.Error as error:
        raise OSError(f"Cannot write the LevelDB: {error}") from error


def _write_lmdb(path: Path, commits: Iterator[list[Pair]]) -> None:
    lmdb = _driver("lmdb")
    try:
        with lmdb.open(str(path)) as database:
            size = 2**20
            for pairs in commits:
                # Room as it is needed: some systems give the file its whole map size at once.
                size += sum(4 * len(value) + 256 for _, value in pairs)
                database.set_mapsize(size)
                with database.begin(write=True) as transaction:
                    transaction.cursor().putmulti(pairs, append=True)
    except lmdb.Error as error:
        raise OSError(f"Cannot write the LMDB: {error}") from error


def _are_likely(key_length: int, value_length: int) -> bool:
    return 0 < key_length <= _MAX_KEY_BYTES and 0 <= value_length <= _MAX_VALUE_BYTES


def _damaged(name: object, kind: Kind) -> GlyphlineError:
    return GlyphlineError(f"{name} is a damaged or incomplete {NAMES[kind]}. Copy it again.")


def _driver(kind: Kind) -> Any:
    package = "plyvel" if kind == "leveldb" else "lmdb"
    try:
        return import_module(package)
    except ImportError as error:
        raise GlyphlineError(
            f"{NAMES[kind]} needs the {package} package, of glyphline[caffe]. Run "
            f"`pip install {package}`."
        ) from error
