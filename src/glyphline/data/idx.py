"""MNIST's IDX files: two zero bytes, a type, a rank, big-endian int32 dimensions, the values."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from glyphline.data.sample import Sample, Split
from glyphline.errors import GlyphlineError

MAX_BYTES = 2**31

_UNSIGNED_BYTE = 0x08
_NAME = re.compile(
    r"(?P<part>.*?)[-_.]?(?P<role>images|labels)[-_.]idx[13][-_.]ubyte(?:\.gz)?", re.IGNORECASE
)
_SPLIT_WORDS: dict[str, Split] = {"train": "train", "val": "val", "t10k": "test", "test": "test"}
_FETCH_AGAIN = "Download or copy it again."


def is_idx_name(path: Path) -> bool:
    return _NAME.fullmatch(path.name) is not None


def index_files(paths: Iterable[Path]) -> dict[tuple[str, str], Path]:
    """The IDX files among `paths` by part and role, such as `("t10k", "labels")`."""
    found: dict[tuple[str, str], Path] = {}
    for path in sorted(paths):  # an unpacked file sorts before its .gz twin, and wins
        if name := _NAME.fullmatch(path.name):
            twin = found.setdefault((name["part"].lower(), name["role"].lower()), path)
            if twin.parent != path.parent:
                raise GlyphlineError(f"Both {twin} and {path} fit. Name the folder of one of them.")
    return found


def read_idx_samples(paths: Iterable[Path], only: Path | None = None) -> list[Sample]:
    """Read each pair of images and labels among `paths`, or just the pair that holds `only`."""
    files = index_files(paths)
    parts = {part for part, _ in (index_files([only]) if only else files)}
    samples = []
    for part in sorted(parts):
        for present, absent in ("images", "labels"), ("labels", "images"):
            if (part, absent) not in files:
                raise GlyphlineError(
                    f"{files[part, present]} has no {absent} file beside it. Add the one that "
                    "came with it."
                )
        images_path, labels_path = files[part, "images"], files[part, "labels"]
        images, labels = read_idx(images_path, rank=3), read_idx(labels_path, rank=1)
        if len(images) != len(labels):
            raise GlyphlineError(
                f"{images_path} holds {len(images):,} images, but {labels_path} holds "
                f"{len(labels):,} labels. Use the two files of one data set."
            )
        words = re.split(r"[-_.]", part)
        # A part on its own has nothing to be set apart from, so it is split like any other data.
        split = _SPLIT_WORDS.get(words[-1]) if len(parts) > 1 else None
        samples += [
            Sample(f"{part or 'idx'}/{index:08}", str(label), image, split)
            for index, (image, label) in enumerate(zip(images, labels, strict=True))
        ]
    return samples


def read_idx(path: Path, rank: int) -> NDArray[np.uint8]:
    """The values of one file, which is gzipped or not whatever its name says."""
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    try:
        opener: Any = gzip.open if packed else open
        with opener(path, "rb") as stream:
            shape = _read_header(stream, path, rank)
            size = math.prod(shape)
            values, surplus = stream.read(size), stream.read(1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise GlyphlineError(
            f"{path} is a damaged or truncated gzip file. {_FETCH_AGAIN}"
        ) from error
    if len(values) < size:
        raise GlyphlineError(
            f"{path} is truncated: it holds {len(values):,} of the {size:,} values that its "
            f"header promises. {_FETCH_AGAIN}"
        )
    if surplus:
        raise GlyphlineError(f"{path} holds more values than its header promises. {_FETCH_AGAIN}")
    return np.frombuffer(values, np.uint8).reshape(shape)


def encode_idx(values: NDArray[np.uint8]) -> bytes:
    header = struct.pack(f">2xBB{values.ndim}I", _UNSIGNED_BYTE, values.ndim, *values.shape)
    return header + values.tobytes()


def _read_header(stream: IO[bytes], path: Path, rank: int) -> tuple[int, ...]:
    header = stream.read(4 + 4 * rank)
    if header.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        raise GlyphlineError(f"{path} is a web page (HTML), not IDX data. {_FETCH_AGAIN}")
    magic, expected = int.from_bytes(header[:4]), _UNSIGNED_BYTE << 8 | rank
    if len(header) >= 4 and magic != expected:
        raise GlyphlineError(
            f"{path} is not an IDX {'images' if rank == 3 else 'labels'} file: its magic number "
            f"is {magic}, not {expected}. Check that it is the right file, or download it again."
        )
    if len(header) < 4 + 4 * rank:
        raise GlyphlineError(f"{path} is truncated: it has no whole header. {_FETCH_AGAIN}")
    shape = struct.unpack(f">{rank}I", header[4:])
    if math.prod(max(1, side) for side in shape) > MAX_BYTES:
        raise GlyphlineError(
            f"{path} claims {' x '.join(map(str, shape))} values, past the limit of 2 GiB. "
            "If that is true, split it; if not, download it again."
        )
    return shape
