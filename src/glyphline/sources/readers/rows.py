"""Rows in memory, with a feeding map that says which column is which."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from glyphline.core.errors import GlyphlineError
from glyphline.images.decoding import BadImageError, Pixels, decode, is_array
from glyphline.images.samples import SkipReason
from glyphline.sources.source import (
    MISSING,
    Sample,
    Source,
    key_of,
    split_of_word,
    with_unique_keys,
)

Feeding: TypeAlias = list[str] | dict[str, int] | None

_NEEDED = ("image", "text")
_TYPES: dict[str, tuple[Any, str]] = {
    "image": (
        str | os.PathLike | bytes | Image.Image | np.ndarray,
        "a path, bytes, a PIL image or an array",
    ),
    "text": (str, "a string, which alone keeps a label like 007"),
    "key": (str, "a string"),
    "split": (str | None, "a string or None"),
    "group": (str | None, "a string or None"),
}


def read_rows(rows: Iterable[Sequence[Any]], feeding: Feeding) -> Source:
    positions = _positions(feeding)
    if hasattr(rows, "itertuples"):  # a DataFrame would give its columns' names
        rows = rows.itertuples(index=False)
    checked = (_sample(number, row, positions) for number, row in enumerate(rows))
    samples = list(with_unique_keys(checked))
    return Source("rows in memory", lambda: samples)


def _positions(feeding: object) -> dict[str, int]:
    names = list(_NEEDED) if feeding is None else feeding
    if not isinstance(names, list | dict) or not all(isinstance(name, str) for name in names):
        raise TypeError("feeding must be None, a list of names, or a dict from name to position")
    positions = names if isinstance(names, dict) else {name: at for at, name in enumerate(names)}
    if not all(type(position) is int and position >= 0 for position in positions.values()):
        raise TypeError("feeding must give each position as a whole number from 0")
    if lacking := [name for name in _NEEDED if name not in positions]:
        raise GlyphlineError(f"feeding must say which column is {lacking[0]!r}.")
    if isinstance(names, list) and any(names.count(name) > 1 for name in _TYPES):
        raise GlyphlineError("feeding gives one name to two columns.")
    return {name: position for name, position in positions.items() if name in _TYPES}


def _sample(number: int, row: object, positions: dict[str, int]) -> Sample:
    if not isinstance(row, list | tuple):
        raise TypeError(f"row {number} must be a list or tuple, not {type(row).__name__}")
    if len(row) <= max(positions.values()):
        raise GlyphlineError(
            f"Row {number} has {len(row)} column(s), and feeding needs "
            f"{max(positions.values()) + 1}."
        )
    cells = {name: row[position] for name, position in positions.items()}
    for name, cell in cells.items():
        kind, expected = _TYPES[name]
        if not isinstance(cell, kind):
            raise TypeError(f"row {number}: {name} must be {expected}, not {type(cell).__name__}")
    image, word = cells["image"], cells.get("split")
    if isinstance(image, np.ndarray):
        _check_array(number, image)
        image = image.copy()  # a generator may fill one array again and again
    elif isinstance(image, Image.Image):
        image = _pixels(image)  # or close the file before its turn comes
    elif not isinstance(image, bytes) and not Path(image).is_file():
        image = SkipReason(MISSING, os.fspath(image))
    if word and not split_of_word(word):
        raise GlyphlineError(f"Row {number}: the split must be train, val or test, not {word!r}.")
    key = key_of(cells.get("key", f"{number:08}"))
    split, group = split_of_word(word or ""), cells.get("group") or ""
    return Sample(key, cells["text"], image, split, marked=bool(word), group=group)


def _pixels(image: Image.Image) -> Pixels | SkipReason:
    try:
        return np.asarray(decode(image))
    except BadImageError as error:
        return SkipReason(error.reason)


def _check_array(number: int, array: Any) -> None:
    if array.dtype != np.uint8:
        raise TypeError(f"row {number}: an image array must be uint8, not {array.dtype}")
    if not is_array(array):
        raise GlyphlineError(
            f"Row {number}: an image's shape must be [height, width] or "
            f"[height, width, 1, 3 or 4], not {list(array.shape)}."
        )
