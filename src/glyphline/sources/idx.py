"""Pairs of IDX files: MNIST, and its relatives EMNIST and QMNIST."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from glyphline.core.errors import GlyphlineError
from glyphline.sources.classes import Classes, classes_of, read_classes
from glyphline.sources.entry import Entry
from glyphline.sources.idx_file import index_files, read_idx
from glyphline.sources.source import Sample, Source
from glyphline.sources.split_names import split_of_file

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
    classes = chosen or (read_classes(mapping, encoding) if mapping else _named(highest, alphabet))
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


def _mapping_for(part: str, files: list[Entry]) -> Entry | None:
    """`emnist-letters-mapping.txt` goes with `emnist-letters-train`."""
    named = ((_MAPPING.fullmatch(posixpath.basename(file.path)), file) for file in files)
    fitting = [file for match, file in named if match and part.startswith(match[1].lower())]
    return max(fitting, key=lambda file: len(file.name), default=None)


def _named(highest: int, alphabet: str | None) -> Classes:
    # For digits, an alphabet of digits picks and orders the symbols; it does not rename them.
    digits = highest <= 9 and any(symbol.isdecimal() for symbol in alphabet or "")
    return classes_of(None if digits else alphabet)
