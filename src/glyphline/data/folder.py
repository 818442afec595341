"""A folder of images named by their text."""

import hashlib
import logging
import os
import re
from collections import Counter
from pathlib import Path

from glyphline.data.sample import Sample, Split
from glyphline.errors import GlyphlineError

log = logging.getLogger(__name__)

_SPLIT_FOLDERS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# What file managers add to the name of a second copy: `ab12 (1)`, `ab12 - Copy`, `ab12 copy 2`.
_COPY_MARK = re.compile(r"(?: ?\(\d+\)| - Copy| copy(?: \d+)?)+$")
_DASH_COUNTER = re.compile(r"(.+)-(\d+)")


def read_folder_samples(folder: Path, images: list[Path], pattern: str | None) -> list[Sample]:
    """Label `images` by their names, or by the first group of the regex `pattern` in them."""
    texts = _matched_texts(images, pattern) if pattern else _guessed_texts(images)
    relative = [path.relative_to(folder) for path in images]
    splits = [_split_of(path) for path in relative]
    if len(set(splits)) == 1:  # a lone `test` folder has nothing to be set apart from
        splits = [None] * len(splits)
    samples = [
        Sample(_key(name), text, path, split)
        for name, text, path, split in zip(relative, texts, images, splits, strict=True)
    ]
    # Name order is label order. A fixed shuffle makes every shard, and any limit, a fair sample.
    samples.sort(key=lambda sample: hashlib.sha256(sample.key.encode()).digest())
    log.info("Labels come from file names: %s reads %r.", samples[0].key, samples[0].text)
    return samples


def _matched_texts(images: list[Path], pattern: str) -> list[str]:
    matches = (re.search(pattern, path.stem) for path in images)
    return [(match and match[1]) or "" for match in matches]


def _guessed_texts(images: list[Path]) -> list[str]:
    stems = [_COPY_MARK.sub("", path.stem) for path in images]
    counted = [_DASH_COUNTER.fullmatch(stem) for stem in stems]
    counters = Counter(match[2] for match in counted if match)
    # `ab12-0` ends in a counter and the serial `AB-123` does not: counters are mostly the first.
    if counters["0"] + counters["1"] > len(stems) / 2:
        texts = [match[1] if match else stem for match, stem in zip(counted, stems, strict=True)]
    else:
        texts = [stem.rpartition("_")[0] or stem for stem in stems]
    if len(texts) > 1 and len(set(texts)) == 1:
        raise GlyphlineError(
            f"Every image would be labelled {texts[0]!r}, as {images[0]} is. Name each image by "
            "its text, or pick the text out with convert.name_pattern, such as '_(.+)'."
        )
    return texts


def _split_of(relative: Path) -> Split | None:
    names = (name.lower() for name in relative.parts[:-1])
    return next((_SPLIT_FOLDERS[name] for name in names if name in _SPLIT_FOLDERS), None)


def _key(relative: Path) -> str:
    return os.fsencode(relative.as_posix()).decode(errors="backslashreplace")
