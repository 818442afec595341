"""Pairs of IDX files: MNIST, and its relatives EMNIST and QMNIST.

A file holds two zero bytes, a type, a rank, big-endian int32 dimensions, and then the values.
"""

import gzip
import math
import posixpath
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from glyphline.core.errors import GlyphlineError
from glyphline.sources.classes import Classes, classes_of, read_classes
from glyphline.sources.entry import Entry
from glyphline.sources.source import Sample, Source, split_of_file

_MAX_BYTES = 2**31
_UNSIGNED_BYTE, _INT32 = 0x08, 0x0C
_TYPES: dict[int, np.dtype[Any]] = {_UNSIGNED_BYTE: np.dtype("u1"), _INT32: np.dtype(">i4")}
_NAME = re.compile(
    r"(?P<part>.*?)[-_.]?(?P<role>images|labels)[-_.]idx[123][-_.](?:ubyte|int)(?:\.gz)?",
    re.IGNORECASE,
)
_FETCH_AGAIN = "Download or copy it again."
_MAPPING = re.compile(r"(.*?)[-_.]?mapping\.txt", re.IGNORECASE)


@dataclass(frozen=True)
class _Pair:
    part: str  # what the two names share, such as `t10k`
    files: list[Entry]
    images: NDArray[Any]
    labels: NDArray[Any]


def read_idx_pairs(
    beside: list[Entry],
    wanted: list[Entry],
    chosen: Classes | None,
    alphabet: str | None,
    transposed: bool | None,
    encoding: str | None,
) -> Source:
    """Read the pair that each of `wanted` belongs to. Partners and mappings lie in `beside`."""
    files = index_files(beside)
    parts = sorted({part for part, _ in index_files(wanted)})
    mappings = {_mapping_for(part, beside) for part in parts}
    if len(mappings) > 1:
        raise GlyphlineError(
            f"{wanted[0].parent} holds several data sets, such as {parts[0]} and {parts[-1]}. "
            "Choose one with convert.labels, as in 'emnist-balanced-*'."
        )
    mapping = mappings.pop()
    pairs = [_read_pair(part, files) for part in parts]
    highest = max(int(pair.labels.max(initial=0)) for pair in pairs)
    classes = chosen or (
        read_classes(mapping, encoding) if mapping else _default_classes(highest, alphabet)
    )
    classes.warn_if_unnamed([str(highest)])

    if transposed is None:
        transposed = any(re.search(r"(?<![a-z])emnist", part) for part in parts)

    def samples() -> Iterator[Sample]:
        for pair in pairs:
            images = pair.images.transpose(0, 2, 1) if transposed else pair.images
            split = split_of_file(pair.part)
            for index, (image, label) in enumerate(zip(images, pair.labels.tolist(), strict=True)):
                key = f"{pair.part or 'idx'}/{index:08}"
                yield classes.label(Sample(key, str(label), image, split))

    description = "IDX files" + (", with each image transposed" if transposed else "")
    read = [file for pair in pairs for file in pair.files]
    if mapping and not chosen:
        return Source(f"{description}, and classes from {mapping.name}", samples, [*read, mapping])
    return Source(description, samples, read)


def is_idx_name(path: str) -> bool:
    return _NAME.fullmatch(path.rpartition("/")[2]) is not None


def index_files(paths: Iterable[Entry]) -> dict[tuple[str, str], Entry]:
    """The IDX files among `paths` by part and role, such as `("t10k", "labels")`."""
    found: dict[tuple[str, str], Entry] = {}
    for path in sorted(paths, key=str):  # an unpacked file sorts before its .gz twin, and wins
        if name := _NAME.fullmatch(path.name):
            twin = found.setdefault((name["part"].lower(), name["role"].lower()), path)
            # Unpacking on Windows leaves each file in a folder of its own name.
            if (
                path.parent not in (twin.parent, twin.parent.parent)
                and twin.parent != path.parent.parent
            ):
                raise GlyphlineError(f"Both {twin} and {path} fit. Name the folder of one of them.")
    return found


def read_idx(path: Entry, rank: int) -> NDArray[Any]:
    """The values of one file, which is gzipped or not whatever its name says.

    Labels (`rank` 1) may also be QMNIST's table of int32, whose first column is the class.
    """
    unpacked: Any = gzip.open if path.start(2) == b"\x1f\x8b" else nullcontext
    try:
        with path.open() as file, unpacked(file) as stream:
            kind, shape = _read_header(stream, path, rank)
            size = math.prod(shape) * kind.itemsize
            values, surplus = stream.read(size), stream.read(1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise GlyphlineError(
            f"{path} is a damaged or truncated gzip file. {_FETCH_AGAIN}"
        ) from error
    if len(values) < size:
        raise GlyphlineError(
            f"{path} is truncated: it holds {len(values):,} of the {size:,} bytes that its "
            f"header promises. {_FETCH_AGAIN}"
        )
    if surplus:
        raise GlyphlineError(f"{path} holds more values than its header promises. {_FETCH_AGAIN}")
    array = np.frombuffer(values, kind).reshape(shape)
    return array if array.ndim == rank else array[:, :1].ravel()


def encode_idx(values: NDArray[np.uint8]) -> bytes:
    header = struct.pack(f">2xBB{values.ndim}I", _UNSIGNED_BYTE, values.ndim, *values.shape)
    return header + values.tobytes()


def _read_pair(part: str, files: dict[tuple[str, str], Entry]) -> _Pair:
    for present, absent in ("images", "labels"), ("labels", "images"):
        if (part, absent) not in files:
            raise GlyphlineError(
                f"{files[part, present]} has no {absent} file beside it. Add the one that came "
                "with it."
            )
    images_file, labels_file = files[part, "images"], files[part, "labels"]
    images, labels = read_idx(images_file, rank=3), read_idx(labels_file, rank=1)
    if len(images) != len(labels):
        raise GlyphlineError(
            f"{images_file} holds {len(images):,} images, but {labels_file} holds "
            f"{len(labels):,} labels. Use the two files of one data set."
        )
    return _Pair(part, [images_file, labels_file], images, labels)


def _read_header(
    stream: IO[bytes], path: Entry, rank: int
) -> tuple[np.dtype[Any], tuple[int, ...]]:
    header = stream.read(4)
    kind = _UNSIGNED_BYTE
    if rank == 1 and header[:3] == bytes([0, 0, _INT32]) and header[3:] in (b"\1", b"\2"):
        kind, rank = _INT32, header[3]
    header += stream.read(4 * rank)
    if header.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        raise GlyphlineError(f"{path} is a web page (HTML), not IDX data. {_FETCH_AGAIN}")
    magic, expected = int.from_bytes(header[:4]), kind << 8 | rank
    if len(header) >= 4 and magic != expected:
        raise GlyphlineError(
            f"{path} is not an IDX {'images' if rank == 3 else 'labels'} file: its magic number "
            f"is {magic}, not {expected}. Check that it is the right file, or download it again."
        )
    if len(header) < 4 + 4 * rank:
        raise GlyphlineError(f"{path} is truncated: its header is incomplete. {_FETCH_AGAIN}")
    shape = struct.unpack(f">{rank}I", header[4:])
    if math.prod(max(1, side) for side in shape) * _TYPES[kind].itemsize > _MAX_BYTES:
        raise GlyphlineError(
            f"{path} claims {' x '.join(map(str, shape))} values, past the limit of 2 GiB. "
            "If that is true, split it; if not, download it again."
        )
    return _TYPES[kind], shape


def _mapping_for(part: str, files: list[Entry]) -> Entry | None:
    """`emnist-letters-mapping.txt` goes with `emnist-letters-train`."""
    named = ((_MAPPING.fullmatch(posixpath.basename(file.path)), file) for file in files)
    fitting = [file for match, file in named if match and part.startswith(match[1].lower())]
    return max(fitting, key=lambda file: len(file.name), default=None)


def _default_classes(highest: int, alphabet: str | None) -> Classes:
    # For digits, an alphabet of digits picks and orders the symbols; it does not rename them.
    digits = highest <= 9 and any(symbol.isdecimal() for symbol in alphabet or "")
    return classes_of(None if digits else alphabet)
