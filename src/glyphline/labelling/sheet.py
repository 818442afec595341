"""A CSV file in which single rows change, while every other line stays as its owner left it."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import LABEL_SOURCE, OLD_TEXT, plain_name
from glyphline.files.image_files import has_image_suffix
from glyphline.files.outputs import scratch_beside
from glyphline.files.spreadsheets import escape, unescape_number
from glyphline.files.text import decode_text
from glyphline.images.boxes import CORNER_COLUMNS, rectangle
from glyphline.labelling.shared_file import SharedFile
from glyphline.sources.box_columns import corner_columns, corners_in
from glyphline.sources.columns import by_usual_names, find_columns
from glyphline.sources.delimited import CUTTERS, SEPARATORS, parse_delimited
from glyphline.sources.label_history import Label, LabelHistory
from glyphline.sources.table import Row

TEXT, SPLIT = "text", "split"

MAX_HEADER_ROW = 20  # a spreadsheet may have titles and notes above its header


class Form(NamedTuple):
    """What tells a label file from a corrections file."""

    key: str  # the column that names a sample
    name_of: Callable[[str], str | None]  # from its cell to the sample's name
    cell_of: Callable[[str], str]
    numbers: bool = False  # whether they are marked as text


CORRECTIONS = Form("key", str, str, numbers=True)


@contextmanager
def open_sheet(path: Path, form: Form) -> Iterator["Sheet"]:
    """No other command may write it meanwhile."""
    if path.is_dir() or path.resolve().suffix.lower() not in (".csv", ".tsv"):
        raise GlyphlineError(f"Cannot write {path}. Give --out a file name that ends in .csv.")
    with scratch_beside(path.resolve(), "Use its page or stop it") as scratch:
        yield Sheet(path, form, scratch)


class Sheet:
    _box_columns: list[int] | None  # as `corner_columns` gives them

    def __init__(self, path: Path, form: Form, scratch: Path) -> None:
        self.path, self._form = path, form
        self._file, self._history = SharedFile(path, scratch), LabelHistory(path)
        self.undone: dict[str, Label] = {}  # what was saved, and another program has taken back
        self.refresh()

    def refresh(self) -> None:
        """Read the file again if someone else has changed it."""
        if not self._file.has_changed():
            return
        try:
            self._read(self._file.read())
            self._compare_with_history()
        except BaseException:
            self._file.forget()
            raise

    def put(self, labels: Mapping[str, Label]) -> None:
        """They are on disk when it returns. `refresh` comes first."""
        if self.path.exists() and not os.access(self.path, os.W_OK):
            raise GlyphlineError(f"{self.path} is read-only, so nothing was saved.")
        boxes = [box for label in labels.values() for _, box in _texts_of(label) if box]
        if self._box_columns is None and boxes:
            raise GlyphlineError(
                f"{self.path} has boxes in a form that this page cannot write. Remove the box "
                "here, and give it there."
            )
        if self._box_columns and len(self._box_columns) == 4 and not all(map(_is_upright, boxes)):
            raise GlyphlineError(
                f"{self.path} gives a box by its four edges, so it cannot hold a tilted or turned "
                "one. Draw an upright box in the unturned photograph."
            )
        self._file.forget()  # so that a failure leaves nothing in memory that is not on disk
        for name, label in labels.items():
            self._put_rows(name, label)
        text = "".join(f"{line}\n" for line in self._lines if line is not None)
        # Without a byte order mark, Excel garbles everything but ASCII.
        encoding = "utf-8" if text.isascii() else "utf-8-sig"
        self._file.write(text.replace("\n", self._line_end).encode(encoding))
        changes = {name: (self.labels.get(name), label) for name, label in labels.items()}
        self.labels |= labels
        self._record(changes)

    def accept(self) -> None:
        """Lets the rows that were undone stand as they are."""
        self._record({name: (self.labels.get(name), None) for name in self.undone})

    def cell_of(self, name: str) -> str:
        return self._form.cell_of(name)

    def _put_rows(self, name: str, label: Label) -> None:
        """One for each text. Rows that repeated a lone text go on doing so."""
        places, before = self._places.setdefault(name, []), self.labels.get(name, Label())
        texts, old = _texts_of(label), _texts_of(before)
        if not (label.others or before.others):
            texts, old = texts * max(1, len(places)), old * len(places)
        while len(places) > len(texts):
            self._edit(place := places.pop(), {})
            self._lines[place] = None
        for at, (text, box) in enumerate(texts):
            cells = {TEXT: escape(text, self._form.numbers), LABEL_SOURCE: label.source}
            cells |= {SPLIT: label.split} if label.split else {}
            cells |= {OLD_TEXT: escape(label.old_text, True)} if label.old_text else {}
            if is_new := at == len(places):  # like the first, so that it shares its group
                self._lines.append(self._lines[places[0]] if places else "")
                places.append(len(self._lines) - 1)
                cells[self._form.key] = escape(self._form.cell_of(name), self._form.numbers)
            changes = {self._column(column): cell for column, cell in cells.items()}
            if is_new or at >= len(old) or box != old[at][1]:
                changes |= self._box_cells(box)
            self._edit(places[at], changes)

    def _box_cells(self, box: str) -> dict[int, str]:
        if box and not self._box_columns:
            self._box_columns = list(map(self._column, CORNER_COLUMNS))
        columns, cells = self._box_columns or [], box.split()
        if box and len(columns) == 4:  # left, top, right and bottom
            cells = cells[:2] + cells[4:6]
        return dict(zip(columns, cells or [""] * len(columns), strict=True))

    def _record(self, changes: Mapping[str, tuple[Label | None, Label | None]]) -> None:
        if changes:
            by_key = {self._form.cell_of(name): change for name, change in changes.items()}
            self._history.add(self._form.key, by_key)
            self.undone = {name: self.undone[name] for name in self.undone if name not in changes}

    def _compare_with_history(self) -> None:
        self.undone, overruled = {}, {}
        for key, saved in self._history.saved.items():
            if not (name := self._form.name_of(key)):
                continue
            if (
                (row := self.labels.get(name))
                and row.others
                and not saved.others
                and row.text != saved.text
            ):
                continue  # another program has given it several rows
            if self._history.is_undone(key, row) or (
                row and self._history.has_lost_boxes(key, row)
            ):
                self.undone[name] = saved
            elif row and row.text != saved.text:
                overruled[name] = row, None
        self._record(overruled)

    def _read(self, content: bytes) -> None:
        text = decode_text(content, self.path).rstrip("\n\x1a")
        if not text.strip():
            text = ("\t" if self.path.suffix.lower() == ".tsv" else ",").join(
                [self._form.key, TEXT]
            )
        lines = text.split("\n")
        syntax, header, self._columns = self._layout(lines)
        self._lines: list[str | None] = list(lines)  # None was part of a row that is now one item
        self._separator, self._line_end = SEPARATORS[syntax], "\r\n" if b"\r" in content else "\n"
        self._header, self._width = (header.line or 1) - 1, len(header.cells)
        self.labels: dict[str, Label] = {}
        rows = [row for row in CUTTERS[syntax](lines) if (row.line or 1) - 1 > self._header]
        self._box_columns = [] if self._form.numbers else corner_columns(header.cells, rows)
        places, texts = defaultdict(list), defaultdict(list)
        for row in rows:
            if any(row.cells[self._width :]):  # a new column would take them for its own
                raise GlyphlineError(
                    f"{self.path}, line {row.line}: the row has more cells than the header. Put "
                    "a label that holds the separator in double quotes."
                )
            key, *cells = (
                row.cell(self._columns[column]) if column in self._columns else ""
                for column in (self._form.key, TEXT, LABEL_SOURCE, SPLIT, OLD_TEXT)
            )
            if self._form.numbers:
                key, *cells = map(unescape_number, (key, *cells))
            if key and (name := self._form.name_of(key)):
                box = box_text(corners_in(row, self._box_columns or []))
                places[name].append((row.line or 1) - 1)
                texts[name].append((cells[0], box))
                self.labels.setdefault(name, Label._make([*cells, box, ()]))
        for name in (name for name in texts if len(set(texts[name])) > 1):
            self.labels[name] = self.labels[name]._replace(others=tuple(texts[name][1:]))
        self._places = dict(places)

    def _layout(self, lines: list[str]) -> tuple[str, Row, dict[str, int]]:
        """The syntax, the header, and our columns: by name, or as `convert` finds them."""
        found, wanted, key = {}, None, self._form.key
        is_label_file = not self._form.numbers
        for is_image in (has_image_suffix, self._is_named) if is_label_file else ():
            table = parse_delimited(lines, is_image, [], None)
            columns = table and find_columns(table, self.path, None, None, None, is_image)
            if table and columns and any(table.names):
                ours = {key: columns.image, TEXT: columns.text, SPLIT: columns.split}
                found, wanted = (
                    {name: at for name, at in ours.items() if at is not None},
                    table.names,
                )
                break
        for syntax in SEPARATORS:
            for row in islice(CUTTERS[syntax](lines), MAX_HEADER_ROW):
                named = {plain_name(cell): at for at, cell in enumerate(row.cells)}
                if is_label_file and not found and (usual := by_usual_names(row.cells)):
                    named = dict(zip((key, TEXT), usual, strict=True)) | named
                if row.cells == wanted or {key, TEXT} <= named.keys():
                    return syntax, row, named | found
        raise GlyphlineError(
            f"{self.path} is not a CSV file with a header such as `{self._form.key},{TEXT}`. Add "
            "one, or choose another --out."
        )

    def _is_named(self, cell: str) -> bool:
        return bool(cell and self._form.name_of(cell[:1024]))

    def _column(self, name: str) -> int:
        if name not in self._columns:
            self._columns[name], self._width = self._width, self._width + 1
            self._edit(self._header, {self._columns[name]: name})
        return self._columns[name]

    def _edit(self, place: int, changes: Mapping[int, str]) -> None:
        onward = (f"{self._lines[at]}\n" for at in range(place, len(self._lines)))
        reader = csv.reader(onward, delimiter=self._separator, skipinitialspace=True, strict=True)
        try:
            cells, used = next(reader), reader.line_num
        except csv.Error:  # a stray quote, which `convert` takes for text too
            cells, used = str(self._lines[place]).split(self._separator), 1
        cells += [""] * (self._width - len(cells))
        for at, cell in changes.items():
            cells[at] = cell
        csv.writer(row := io.StringIO(), delimiter=self._separator).writerow(cells)
        self._lines[place : place + used] = [row.getvalue()[:-2], *[None] * (used - 1)]


def box_text(numbers: Iterable[float]) -> str:
    """As a `Label` holds a box."""
    return " ".join(f"{number:.10g}" for number in numbers)


def _is_upright(box: str) -> bool:
    left, top, _, _, right, bottom, _, _ = numbers = list(map(float, box.split()))
    return left < right and numbers == rectangle(left, top, right, bottom).ravel().tolist()


def _texts_of(label: Label) -> list[tuple[str, str]]:
    return [(label.text, label.box), *label.others]
