"""Whether two sets of records share samples, whatever their names, height or colour."""

import heapq
import zlib
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from PIL import Image

from glyphline.core.images import to_image
from glyphline.core.samples import Record

_SAMPLES = 64
_GRID = (16, 4)  # 64 bits
_MOST_DIFFERENT_BITS = 8
_SHARED = 0.25


def sketch(records: Iterable[Record]) -> str:
    """The label's checksum and the rough look of a few. A short label can be guessed back."""
    picked = heapq.nsmallest(_SAMPLES, records, key=lambda record: zlib.crc32(record.key.encode()))
    return " ".join(f"{_checksum(record):x}-{_look(record):x}" for record in picked)


def shares_samples(sketched: str, records: Iterable[Record]) -> bool:
    unfound: defaultdict[int, list[int]] = defaultdict(list)
    for sample in (samples := sketched.split()):
        checksum, look = (int(part, 16) for part in sample.split("-"))
        unfound[checksum].append(look)
    for record in records if samples else ():
        if looks := unfound.get(_checksum(record)):
            own = _look(record)
            looks[:] = [bits for bits in looks if (bits ^ own).bit_count() > _MOST_DIFFERENT_BITS]
    return bool(samples) and sum(map(len, unfound.values())) <= (1 - _SHARED) * len(samples)


def _checksum(record: Record) -> int:
    return zlib.crc32(record.text.lower().replace(" ", "").encode())  # `convert` may fold either


def _look(record: Record) -> int:
    cells = np.asarray(to_image(record.pixels).convert("L").resize(_GRID, Image.Resampling.BOX))
    return int.from_bytes(np.packbits(cells > cells.mean()).tobytes())
