"""A sketch shows whether two sets of records share samples, whatever their names or height."""

import heapq
import zlib
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from PIL import Image

from glyphline.images.decoding import to_image
from glyphline.images.samples import Record

_SKETCH_SAMPLES = 64
_HASH_GRID = (16, 4)  # 64 bits
_MAX_DIFFERENT_BITS = 8
_MIN_SHARED_FRACTION = 0.25


def sketch(records: Iterable[Record]) -> str:
    """Hashes of the label and the image, for a few records. A short label can be guessed back."""
    picked = heapq.nsmallest(
        _SKETCH_SAMPLES, records, key=lambda record: zlib.crc32(record.key.encode())
    )
    return " ".join(f"{_label_hash(record):x}-{_image_hash(record):x}" for record in picked)


def shares_samples(sketched: str, records: Iterable[Record]) -> bool:
    unfound: defaultdict[int, list[int]] = defaultdict(list)
    for sample in (samples := sketched.split()):
        label_hash, image_hash = (int(part, 16) for part in sample.split("-"))
        unfound[label_hash].append(image_hash)
    for record in records if samples else ():
        if hashes := unfound.get(_label_hash(record)):
            own = _image_hash(record)
            hashes[:] = [bits for bits in hashes if (bits ^ own).bit_count() > _MAX_DIFFERENT_BITS]
    return bool(samples) and sum(map(len, unfound.values())) <= (1 - _MIN_SHARED_FRACTION) * len(
        samples
    )


def _label_hash(record: Record) -> int:
    return zlib.crc32(record.text.lower().replace(" ", "").encode())  # `convert` may fold either


def _image_hash(record: Record) -> int:
    cells = np.asarray(
        to_image(record.pixels).convert("L").resize(_HASH_GRID, Image.Resampling.BOX)
    )
    return int.from_bytes(np.packbits(cells > cells.mean()).tobytes())
