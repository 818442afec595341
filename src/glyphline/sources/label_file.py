"""One label file, in any syntax, as samples."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from glyphline.data.sample import Flaw, Line, Sample, Split
from glyphline.data.settings import ConvertSettings
from glyphline.image_files import has_image_suffix
from glyphline.sources.classes import Classes, chosen_classes, class_number, classes_of
from glyphline.sources.cntk import is_map, map_samples
from glyphline.sources.columns import Columns, column_name, find_columns
from glyphline.sources.delimited import parse_delimited
from glyphline.sources.entry import Entry
from glyphline.sources.finder import Finder
from glyphline.sources.json_tables import looks_like_json, parse_json
from glyphline.sources.library import Library
from glyphline.sources.source import key_of, shuffled_place
from glyphline.sources.split_names import split_of_file, split_of_folder, split_of_word
from glyphline.sources.table import IsImage, Table

_MAX_PATH = 1024


@dataclass(frozen=True)
class LabelFile:
    file: Entry
    name: str  # within the source
    description: str
    samples: list[Sample]
    numbered: bool = False  # its keys may be line numbers, which other files use too


def read_label_file(
    file: Entry, name: str, library: Library, settings: ConvertSettings
) -> LabelFile | None:
    """None if `file` does not list images with their labels."""
    text, split = file.text(settings.encoding), split_of_file(name)
    finder, classes = Finder(file, library, split), chosen_classes(settings)
    lines = text.split("\n")
    mapped = settings.columns.image or settings.columns.text
    if settings.format == "cntk" or (
        settings.format == "auto" and not mapped and is_map(file.name, lines)
    ):
        classes = classes or classes_of(settings.alphabet)
        samples = list(map_samples(lines, name, finder, classes, split))
        classes.warn_if_unnamed(sample.text for sample in samples)
        return LabelFile(file, name, "a CNTK map", samples, numbered=True)

    @cache
    def is_found(cell: str) -> bool:
        return 0 < len(cell) < _MAX_PATH and isinstance(finder.find(cell), Entry)

    # An extension is a sure sign, and a cheap one. Failing that, a cell may be an image's stem.
    for is_image in has_image_suffix, is_found:
        table = _parse(text, file, is_image, settings)
        if table and (columns := find_columns(table, file, settings.columns, is_image)):
            if not any(is_image(row.cell(columns.image)) for row in table.rows):
                continue
            samples = list(_samples(table, columns, name, finder, split))
            if classes := classes or _implied_classes(samples, settings.alphabet):
                samples = list(map(classes.label, samples))
            samples.sort(key=lambda sample: shuffled_place(sample.key))
            description = (
                f"{table.syntax}, with images in column "
                f"{column_name(table, columns.image)} and text in column "
                f"{column_name(table, columns.text)}"
            )
            return LabelFile(file, name, description, samples)
    return None


def _parse(text: str, file: Entry, is_image: IsImage, settings: ConvertSettings) -> Table | None:
    if looks_like_json(text) or (file.suffix in (".json", ".jsonl") and text.strip()):
        return parse_json(text, file, is_image)
    wanted = [name for name in (settings.columns.image, settings.columns.text) if name]
    return parse_delimited(text.split("\n"), is_image, wanted)


def _samples(
    table: Table, columns: Columns, name: str, finder: Finder, file_split: Split | None
) -> Iterator[Sample]:
    for number, row in enumerate(table.rows, start=1):
        listed = row.cell(columns.image)[:_MAX_PATH]
        image = finder.find(listed) if listed else Flaw("the row names no image")
        key = finder.key(image, listed) or f"{key_of(name)}, row {number}"
        word = "" if columns.split is None else row.cell(columns.split)
        if word and not split_of_word(word):
            image = Flaw("the split is not train, val or test", repr(word[:40]))
        split = split_of_word(word) or file_split or split_of_folder(posixpath.dirname(key))
        yield Sample(key, row.cell(columns.text), row.flaw or image, split, Line(name, row.line))


def _implied_classes(samples: list[Sample], alphabet: str | None) -> Classes | None:
    """Numbers can only be classes when the alphabet has no digits to write them with."""
    if not alphabet or any(symbol.isdecimal() for symbol in alphabet):
        return None
    numbers = sum(class_number(sample.text) is not None for sample in samples)
    return classes_of(alphabet) if numbers > len(samples) / 2 else None
