"""A folder of images named by their text."""

import hashlib
import logging
import os
import re
from collections import Counter
from pathlib import Path

from glyphline.data.sample import Sample, Split
from glyphline.errors import GlyphlineError
from glyphline.image_files import has_image_suffix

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
    examples = ", ".join(f"{sample.key} reads {sample.text!r}" for sample in samples[:3])
    log.info("Labels come from file names: %s.", examples)
    if doubt := _doubt(texts):
        log.warning("%s. If that is not the images' text, set convert.name_pattern.", doubt)
    return samples


def _matched_texts(images: list[Path], pattern: str) -> list[str]:
    matches = [re.search(pattern, _stem(path)) for path in images]
    if not any(matches):
        raise GlyphlineError(
            f"convert.name_pattern fits no name. It is searched in names without their "
            f"extension, such as {_stem(images[0])!r}."
        )
    return [(match and match[1]) or "" for match in matches]


def _guessed_texts(images: list[Path]) -> list[str]:
    stems = [_COPY_MARK.sub("", _stem(path)) for path in images]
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


def _stem(path: Path) -> str:
    # `ab12.png.png` comes of typing an extension that the file manager was hiding.
    inner = Path(path.stem)
    return inner.stem if has_image_suffix(inner) else path.stem


def _doubt(texts: list[str]) -> str | None:
    """Why these labels look like mere file names, if they do."""
    counts = Counter(texts)
    commonest, count = counts.most_common(1)[0]
    if len(texts) >= 10 and count > len(texts) * 0.6:
        return f"{count:,} of {len(texts):,} images are labelled {commonest!r}"
    if len(counts) > 10 and all(text.isdecimal() for text in counts):
        numbers = set(map(int, counts))
        if min(numbers) <= 1 and len(numbers) > max(numbers) * 0.9:
            return f"The labels count from {min(numbers)} to {max(numbers)}, as serial numbers do"
    return None


def _split_of(relative: Path) -> Split | None:
    words = (re.split(r"[-_ ]", name.lower())[0] for name in relative.parts[:-1])
    return next((_SPLIT_FOLDERS[word] for word in words if word in _SPLIT_FOLDERS), None)


def _key(relative: Path) -> str:
    return os.fsencode(relative.as_posix()).decode(errors="backslashreplace")
