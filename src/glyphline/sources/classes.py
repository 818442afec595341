"""The text that a class number stands for, or a row of indices into a character file."""

import logging
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from glyphline.core.errors import GlyphlineError
from glyphline.images.samples import SkipReason
from glyphline.sources.entry import Entry
from glyphline.sources.source import Sample, Source

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"\d{1,15}([.,]\d+)?([eE]\+?\d{1,2})?")
_ROW = re.compile(r"\[?[0-9]{1,9}(?:(?:, ?| +)[0-9]{1,9})*\]?")
_BLANK_NAME = "blank"  # CTC's, which pads a row
_CODE_POINTS = re.compile(r"([0-9]{1,9})\s+([0-9]{2,7})(\s+[0-9]+)*")
_MAX_CHARACTER_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Classes:
    """With no `names`, a class stands for its own number, which must be below any `count`."""

    names: Mapping[int, str] | None = None
    count: int | None = None

    def label(self, sample: Sample) -> Sample:
        """`sample`, whose text is a class number or a row of them, with their text."""
        if isinstance(sample.image, SkipReason):
            return sample
        if (numbers := class_numbers(sample.text)) is None:
            return sample.skipped("the class is not a number", repr(sample.text[:40]))
        known = self.names or range(self.count or 10**18)
        if (stray := next((number for number in numbers if number not in known), None)) is not None:
            span = (min(self.names), max(self.names)) if self.names else (0, len(known) - 1)
            detail = f"{stray}, where the classes are {span[0]} to {span[1]}"
            return sample.skipped("the class is out of range", detail)
        if not self.names:
            text = sample.text if sample.text.isdecimal() else "".join(map(str, numbers))
            return sample._replace(text=text)
        names = [self.names[number] for number in numbers]
        return sample._replace(
            text="".join(n for n in names if len(names) == 1 or n != _BLANK_NAME)
        )

    def warn_if_unnamed(self, labels: Iterable[str]) -> None:
        if self.names is None and any((class_number(label) or 0) > 9 for label in labels):
            log.warning(
                "Classes above 9 are read as numbers. If they stand for characters, give those "
                "in class order in convert.alphabet."
            )


def chosen_classes(
    given: int | tuple[str, ...] | Path | None, encoding: str | None
) -> Classes | None:
    """What convert.classes says, if it is set."""
    match given:
        case int(count):
            return Classes(count=count)
        case Path() as file:
            return read_classes(Entry.of(file), encoding)
        case tuple(names):
            return Classes(dict(enumerate(names)))
    return None


def classes_of(symbols: str | None) -> Classes:
    return Classes(dict(enumerate(symbols)) if symbols else None)


def read_classes(file: Entry, encoding: str | None) -> Classes:
    """One name on each line, or EMNIST's `class code-point [code-point]`."""
    typed = file.text(encoding).rstrip().split("\n")
    lines = [line.strip() for line in typed if line.strip()]
    if sum(line.isspace() for line in typed) == 1 and sum(map(len, lines)) < 2 * len(lines):
        lines = [line.strip() or " " for line in typed if line]  # among characters, the space
    if not lines:
        raise GlyphlineError(f"{file} names no classes. Put one name on each line.")
    mappings = [match for line in lines if (match := _CODE_POINTS.fullmatch(line))]
    if len(mappings) <= len(lines) / 2:
        return Classes(dict(enumerate(lines)))
    if any(int(match[2]) > sys.maxunicode for match in mappings):
        raise GlyphlineError(f"{file} holds a code point that is past the end of Unicode.")
    return Classes({int(match[1]): chr(int(match[2])) for match in mappings})


def decode_character_indices(
    source: Source, beside: Iterable[Entry], encoding: str | None
) -> Source:
    """Turn labels that are rows of line numbers into text, by the character file `beside` them.

    A source with other labels, or without exactly one such file, stays as it is.
    """
    used, rows, count, padding, zeros_only_trail = set[int](), 0, 0, 0, True
    for sample in source.samples():
        count += 1
        if " " in sample.text and (numbers := class_numbers(sample.text)):
            used.update(numbers)
            rows += 1
            zeros_only_trail &= not any(b and not a for a, b in pairwise(numbers))
            padding += numbers[-2:] == [0, 0]
    if rows <= count / 2 or max(used) < 10:  # digits with spaces between them are just digits
        return source
    files = {file: names for file in beside if (names := _characters(file, encoding))}
    if len(fitting := [file for file in files if max(used) <= len(files[file])]) != 1:
        return source
    (file,) = fitting
    names = files[file]
    padded = padding > rows / 10 and len(names[0]) == 1 and zeros_only_trail
    first = int(max(used) == len(names) or padded)
    if not (first or 0 in used or len(names[0]) > 1):
        raise GlyphlineError(
            f"The labels seem to be line numbers in {file}, but it is unclear whether they count "
            "from 0 or from 1. Name that file in convert.classes, and if they count from 1, give "
            "it a first line `blank`."
        )
    classes = Classes({0: _BLANK_NAME} | dict(enumerate(names, first)))
    return replace(
        source,
        description=f"{source.description}, as line numbers in {file.name}",
        samples=lambda: map(classes.label, source.samples()),
        files=[*source.files, file],
    )


def class_numbers(text: str) -> list[int] | None:
    if (number := class_number(text)) is not None:
        return [number]
    return list(map(int, re.findall("[0-9]+", text))) if _ROW.fullmatch(text) else None


def class_number(text: str) -> int | None:
    """Spreadsheets and NumPy write 7 as `7.0` and `7.0e+00` too."""
    if not _NUMBER.fullmatch(text) or not (number := float(text.replace(",", "."))).is_integer():
        return None
    return int(number)


def _characters(file: Entry, encoding: str | None) -> list[str]:
    with suppress(GlyphlineError):
        if file.suffix == ".txt" and file.size < _MAX_CHARACTER_FILE_BYTES:
            names = list((read_classes(file, encoding).names or {}).values())
            return names if sum(len(name) == 1 for name in names) > 0.8 * len(names) else []
    return []
