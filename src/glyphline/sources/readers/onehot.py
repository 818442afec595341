"""The TFRecords of captcha_recognize and its forks: int16 grey pixels, and one-hot labels."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.images.decoding import Pixels
from glyphline.images.samples import SkipReason
from glyphline.records.tfrecord import Features, read_examples
from glyphline.sources.entry import Entry
from glyphline.sources.source import Sample, Source, key_of, split_of_file

_DEFAULT_ALPHABET = "abcdefghijklmnpqrstuvwxyz123456789ABCDEFGHIJKLMNPQRSTUVWXYZ"
_FEATURES = {"height": int, "width": int, "image_raw": bytes, "label_raw": bytes}
_RECORDS_PROBED = 20


def read_onehot(root: Entry, names: list[str], alphabet: str | None) -> Source:
    symbols = alphabet or _DEFAULT_ALPHABET
    for name in names:
        _check_start(root / name, symbols, given=alphabet is not None)

    def samples() -> Iterator[Sample]:
        for name in names:
            split = split_of_file(name)
            for index, features in enumerate(_examples(root / name)):
                image, text = _decoded(features, symbols)
                yield Sample(f"{key_of(name)}/{index:08}", text, image, split)

    description = "one-hot captcha records" + ("" if alphabet else ", in their default alphabet")
    return Source(description, samples, [root / name for name in names])


def _examples(file: Entry) -> Iterator[Features | None]:
    with file.open() as stream:
        yield from read_examples(stream, file)


def _check_start(file: Entry, symbols: str, given: bool) -> None:
    start = [features for features in islice(_examples(file), _RECORDS_PROBED) if features]
    labels = [bytes(features["label_raw"]) for features in start if _is_onehot(features)]
    if start and not labels:
        raise GlyphlineError(
            f"{file} does not hold one-hot captchas: its features are "
            f"{', '.join(sorted(start[0]))}, not {', '.join(_FEATURES)}."
        )
    # Each character has exactly one 1, which gives away the number of classes.
    counts = {len(label) // max(1, label.count(1)) for label in labels}
    if counts and len(symbols) not in counts:
        whose = "convert.alphabet" if given else "the default alphabet"
        raise GlyphlineError(
            f"The labels in {file} have {min(counts)} classes, and {whose} has {len(symbols)}. "
            "Give their symbols in class order in convert.alphabet."
        )


def _is_onehot(features: Features) -> bool:
    return all(isinstance(features.get(name), kind) for name, kind in _FEATURES.items())


def _decoded(features: Features | None, symbols: str) -> tuple[Pixels | SkipReason, str]:
    if not features or not _is_onehot(features):
        return SkipReason("the record is damaged"), ""
    label = np.frombuffer(bytes(features["label_raw"]), np.uint8)
    rows = label[: label.size - label.size % len(symbols)].reshape(-1, len(symbols))
    if rows.size != label.size or (rows.sum(axis=1) != 1).any():
        return SkipReason("the label is not one-hot"), ""
    height, width = int(features["height"]), int(features["width"])
    raw = bytes(features["image_raw"])
    if min(height, width) < 1 or len(raw) not in (height * width, 2 * height * width):
        return SkipReason("the pixels do not fit the height and width"), ""
    values = np.frombuffer(raw, "<i2" if len(raw) > height * width else "u1")  # forks use bytes
    if values.min() < 0 or values.max() > 255:
        return SkipReason("the pixels are not between 0 and 255"), ""
    text = "".join(symbols[index] for index in rows.argmax(axis=1))
    return values.astype(np.uint8).reshape(height, width), text
