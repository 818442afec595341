"""The text that a class number stands for."""

import logging
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from glyphline.core.errors import GlyphlineError
from glyphline.core.samples import SkipReason
from glyphline.sources.entry import Entry
from glyphline.sources.source import Sample

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"\d{1,15}([.,]\d+)?([eE]\+?\d{1,2})?")
_ROW = re.compile(r"\[?[0-9]{1,9}(?:(?:, ?| +)[0-9]{1,9})*\]?")
BLANK_NAME = "blank"  # CTC's, which pads a row
_CODE_POINTS = re.compile(r"([0-9]{1,9})\s+([0-9]{2,7})(\s+[0-9]+)*")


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
        return sample._replace(text="".join(n for n in names if len(names) == 1 or n != BLANK_NAME))

    def warn_if_unnamed(self, labels: Iterable[str]) -> None:
        if self.names is None and any((class_number(label) or 0) > 9 for label in labels):
            log.warning(
                "Classes above 9 are read as numbers. If they stand for characters, give those "
                "in class order in convert.alphabet."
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
