"""Labels that are rows of line numbers in a character file."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from glyphline.core.errors import GlyphlineError
from glyphline.sources.classes import BLANK_NAME, Classes, class_numbers, read_classes
from glyphline.sources.entry import Entry
from glyphline.sources.source import Source

_MOST_BYTES = 2**20


def spelt_out(source: Source, beside: Iterable[Entry], encoding: str | None) -> Source:
    """By the one character file that lies `beside` the labels. Other sources stay as they are."""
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
            f"The labels seem to be line numbers in {file}, but from 0 or from 1? Name it in "
            "convert.classes, and if they count from 1, give it a first line `blank`."
        )
    classes = Classes({0: BLANK_NAME} | dict(enumerate(names, first)))
    return replace(
        source,
        description=f"{source.description}, as line numbers in {file.name}",
        samples=lambda: map(classes.label, source.samples()),
        files=[*source.files, file],
    )


def _characters(file: Entry, encoding: str | None) -> list[str]:
    with suppress(GlyphlineError):
        if file.suffix == ".txt" and file.size < _MOST_BYTES:
            names = list((read_classes(file, encoding).names or {}).values())
            return names if sum(len(name) == 1 for name in names) > 0.8 * len(names) else []
    return []
