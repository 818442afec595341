"""One label file, in any syntax, as samples."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from glyphline.core.image_files import has_image_suffix
from glyphline.core.samples import SkipReason, Split
from glyphline.sources.classes import Classes, class_number, classes_of
from glyphline.sources.cntk import is_map, map_samples
from glyphline.sources.columns import Columns, column_name, find_columns
from glyphline.sources.delimited import parse_delimited
from glyphline.sources.entry import Entry
from glyphline.sources.image_index import ImageIndex
from glyphline.sources.json_tables import looks_like_json, parse_json
from glyphline.sources.path_resolver import PathResolver
from glyphline.sources.source import Line, Sample, key_of, shuffled_place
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


@dataclass(frozen=True)
class LabelFileReader:
    index: ImageIndex
    is_cntk: bool | None  # None: each file shows it
    image_column: str | None
    text_column: str | None
    group_column: str | None  # or a regex, which is none of this reader's business
    encoding: str | None
    classes: Classes | None
    alphabet: str | None

    def read(self, file: Entry, name: str) -> LabelFile | None:
        """None if `file` does not list images with their labels."""
        text, split = file.text(self.encoding), split_of_file(name)
        resolver, lines = PathResolver(file, self.index, split), text.split("\n")
        named = [column for column in (self.image_column, self.text_column) if column]
        if self.is_cntk or (self.is_cntk is None and not named and is_map(file.name, lines)):
            classes = self.classes or classes_of(self.alphabet)
            samples = list(map_samples(lines, name, resolver, classes, split))
            classes.warn_if_unnamed(sample.text for sample in samples)
            return LabelFile(file, name, "a CNTK map", samples, numbered=True)

        @cache
        def is_found(cell: str) -> bool:
            return 0 < len(cell) < _MAX_PATH and isinstance(resolver.find(cell), Entry)

        def parse(is_image: IsImage) -> Table | None:
            if looks_like_json(text) or (file.suffix in (".json", ".jsonl") and text.strip()):
                return parse_json(text, file, is_image)
            return parse_delimited(lines, is_image, named)

        # An extension is a sure sign, and a cheap one. Failing that, a cell may be an image's stem.
        for is_image in has_image_suffix, is_found:
            if not (table := parse(is_image)):
                continue
            columns = find_columns(
                table, file, self.image_column, self.text_column, self.group_column, is_image
            )
            if columns and any(is_image(row.cell(columns.image)) for row in table.rows):
                samples = list(_samples(table, columns, name, resolver, split))
                if numbered := self.classes or _implied_classes(samples, self.alphabet):
                    samples = list(map(numbered.label, samples))
                samples.sort(key=lambda sample: shuffled_place(sample.key))
                description = (
                    f"{table.syntax}, with images in column {column_name(table, columns.image)} "
                    f"and text in column {column_name(table, columns.text)}"
                )
                return LabelFile(file, name, description, samples)
        return None


def _samples(
    table: Table, columns: Columns, name: str, resolver: PathResolver, file_split: Split | None
) -> Iterator[Sample]:
    for number, row in enumerate(table.rows, start=1):
        listed = row.cell(columns.image)[:_MAX_PATH]
        image = resolver.find(listed) if listed else SkipReason("the row names no image")
        key = resolver.key(image, listed) or f"{key_of(name)}, row {number}"
        word = "" if columns.split is None else row.cell(columns.split)
        if word and not split_of_word(word):
            image = SkipReason("the split is not train, val or test", repr(word[:40]))
        split = split_of_word(word) or file_split or split_of_folder(posixpath.dirname(key))
        group = "" if columns.group is None else row.cell(columns.group)
        text, line = row.cell(columns.text), Line(name, row.line)
        yield Sample(key, text, row.reason or image, split, line, bool(word), group)


def _implied_classes(samples: list[Sample], alphabet: str | None) -> Classes | None:
    """Numbers can only be classes when the alphabet has no digits to write them with."""
    if not alphabet or any(symbol.isdecimal() for symbol in alphabet):
        return None
    numbers = sum(class_number(sample.text) is not None for sample in samples)
    return classes_of(alphabet) if numbers > len(samples) / 2 else None
