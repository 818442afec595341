"""Parquet files, as Hugging Face's data sets come: with the images inside, or with their paths."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from glyphline.core.errors import GlyphlineError
from glyphline.images.samples import SkipReason
from glyphline.sources.archive import UnreadableFileError
from glyphline.sources.columns import Columns, find_columns, other_columns
from glyphline.sources.entry import Entry, OpenFiles
from glyphline.sources.settings import SourceSettings
from glyphline.sources.source import MISSING, Sample, Source, key_of, split_of_file, split_of_word
from glyphline.sources.table import ROWS_PROBED, Row, Table

_BATCH = 64
_INSIDE = "<image>"  # stands in a table for an image's bytes


def holds_images(file: Entry, opened: OpenFiles) -> bool:
    with _opened(opened.on_disk(file), file) as parquet:
        rows = islice(_rows(parquet), ROWS_PROBED)
        return any(_image(value) for row in rows for value in row)


def parquet_table(file: Entry, max_rows: int | None = None) -> Table:
    with _opened(file, file) as parquet:
        return _table(parquet, max_rows)


def read_parquet(
    root: Entry, names: list[str], settings: SourceSettings, opened: OpenFiles
) -> Source:
    files = {name: opened.on_disk(root / name) for name in names}
    plans = {name: _plan(file, root / name, settings) for name, file in files.items()}

    def samples() -> Iterator[Sample]:
        for name, file in files.items():
            columns, others = plans[name]
            with _opened(file, root / name) as parquet:
                classes = _class_names(parquet)
                for index, values in enumerate(_rows(parquet)):
                    cells = _cells(values, classes)
                    word = "" if columns.split is None else cells[columns.split]
                    yield Sample(
                        f"{key_of(name)}/{index:08}",
                        cells[columns.text],
                        _image(values[columns.image]) or SkipReason(MISSING),
                        split_of_word(word) or split_of_file(name),
                        marked=bool(split_of_word(word)),
                        group="" if columns.group is None else cells[columns.group],
                        alternatives=tuple((setting, cells[at]) for at, setting in others.items()),
                    )

    return Source("images and text in Parquet", samples, [root / n for n in names], ("columns",))


def _plan(file: Entry, name: object, settings: SourceSettings) -> tuple[Columns, dict[int, str]]:
    with _opened(file, name) as parquet:
        head = _table(parquet, ROWS_PROBED)
    wanted = settings.columns.image, settings.columns.text, settings.group
    if not (columns := find_columns(head, name, *wanted, _INSIDE.__eq__)):
        raise GlyphlineError(
            f"{name} has no images with their text. Its columns are {', '.join(head.names)}: "
            "choose with convert.columns.image and convert.columns.text."
        )
    return columns, other_columns(head, columns)


@contextmanager
def _opened(file: Entry, name: object) -> Iterator[Any]:
    import pyarrow.parquet

    with file.open() as stream:
        try:
            # Without a buffer, a whole row group's images would be read at once.
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise UnreadableFileError(name, "it is not a Parquet file, or is cut short") from error


def _rows(parquet: Any) -> Iterator[tuple[Any, ...]]:
    for batch in parquet.iter_batches(_BATCH, use_threads=False):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _table(parquet: Any, max_rows: int | None) -> Table:
    classes = _class_names(parquet)
    rows = [Row(None, _cells(values, classes)) for values in islice(_rows(parquet), max_rows)]
    return Table("Parquet", parquet.schema_arrow.names, rows)


def _image(value: Any) -> bytes | None:
    found = value.get("bytes") if isinstance(value, dict) else value
    return found if isinstance(found, bytes) else None


def _cells(values: tuple[Any, ...], classes: dict[int, list[str]]) -> list[str]:
    def cell(at: int, value: Any) -> str:
        if _image(value):
            return _INSIDE
        if at in classes:  # -1 is no label
            return str(classes[at][value]) if value in range(len(classes[at])) else ""
        if isinstance(value, dict):
            return str(value.get("path") or "")
        if isinstance(value, list):
            return ("" if all(isinstance(v, str) for v in value) else " ").join(map(str, value))
        return "" if value is None else str(value)

    return [cell(at, value) for at, value in enumerate(values)]


def _class_names(parquet: Any) -> dict[int, list[str]]:
    """By column. A `ClassLabel` is stored as a number, and its names in the file's metadata."""
    schema = parquet.schema_arrow
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            schema.names.index(name): list(feature["names"])
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}
