"""Tidying labels, and setting aside the samples whose labels cannot be learnt."""

import dataclasses
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from glyphline.data.sample import Sample
from glyphline.data.settings import ConvertSettings
from glyphline.data.skipped import Skipped

_FOLDS: dict[str, Callable[[str], str]] = {"keep": str, "lower": str.lower, "upper": str.upper}


def with_clean_labels(
    samples: Iterable[Sample], settings: ConvertSettings, skipped: Skipped
) -> Iterator[Sample]:
    fold = _FOLDS[settings.label_case]
    for sample in samples:
        text = unicodedata.normalize("NFC", fold(sample.text))  # macOS splits accents off in names
        if fault := _fault(text, settings.alphabet):
            skipped.add(sample.key, fault)
        else:
            yield sample if text == sample.text else dataclasses.replace(sample, text=text)


def _fault(text: str, alphabet: str | None) -> str | None:
    if not text:
        return "no label was found in the name"
    for symbol in text:
        if unicodedata.category(symbol) in ("Cc", "Cs"):
            return "the label holds a control character, or bytes that are not UTF-8"
        if alphabet and symbol not in alphabet:
            return f"the label holds {symbol!r}, which is not in convert.alphabet"
    return None
