"""A log of what the labelling page has saved in a file, to notice if another program undoes it."""

import logging
import os
import shlex
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import NO_TEXT
from glyphline.files.spreadsheets import number_behind

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1


class Label(NamedTuple):
    """A sample's rows, less the cell that names it."""

    text: str = ""
    source: str = ""
    split: str = ""
    old_text: str = ""
    box: str = ""  # the x and y of its four corners, between spaces
    others: tuple[tuple[str, str], ...] = ()  # a photograph's further texts, each with its box

    @property
    def beyond_text(self) -> tuple[object, ...]:
        return self.box, self.others, self.source == NO_TEXT


class _Line(BaseModel):
    format_version: int = _FORMAT_VERSION
    time: str = ""
    column: str = ""  # `image` in a label file, and `key` in corrections
    key: str = ""
    saved: dict[str, Any] | None = None  # None once the row is another program's
    was: dict[str, Any] | None = None  # None if there was no row


class LabelHistory:
    """JSON Lines, to which lines are only ever added."""

    def __init__(self, file: Path) -> None:
        self.path = file.resolve().with_name(f".{file.resolve().name}.history")
        self.column = ""
        self.saved: dict[str, Label] = {}  # the newest of each key
        self._earlier: dict[str, set[Label]] = {}
        for text in self.path.read_bytes().splitlines() if self.path.is_file() else ():
            try:
                line = _Line.model_validate_json(text)
            except ValidationError:  # a full disk has cut it short
                continue
            if line.format_version > _FORMAT_VERSION:
                raise GlyphlineError(
                    f"{self.path} was written by a later release. Upgrade glyphline."
                )
            self._note(line)

    def add(self, column: str, changes: Mapping[str, tuple[Label | None, Label | None]]) -> None:
        """By key, the row as it was, and as it was saved; or None, to stop watching that row."""
        time = datetime.now(UTC).isoformat(timespec="seconds")
        lines = [
            _Line(time=time, column=column, key=key, was=_fields(was), saved=_fields(saved))
            for key, (was, saved) in changes.items()
        ]
        with self.path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(start + b"".join(line.model_dump_json().encode() + b"\n" for line in lines))
            file.flush()
            os.fsync(file.fileno())
        for line in lines:
            self._note(line)

    def is_undone(self, key: str, row: Label | None) -> bool:
        """Whether the row has vanished or gone back. A text that is new, or emptied, has not."""
        saved, earlier = self.saved[key], self._earlier[key]
        if row is None or row.text == saved.text:
            return row is None
        if not row.text:  # emptying it leaves the `label_source` that was saved with it
            return any(row[:2] == each[:2] for each in earlier)
        texts = {saved.text, *(each.text for each in earlier)}
        return row.text in texts or number_behind(row.text, *texts) is not None

    def has_lost_boxes(self, key: str, row: Label) -> bool:
        """Whether the text stands, but what was saved with it has gone back."""
        saved, earlier = self.saved[key], (each.beyond_text for each in self._earlier[key])
        changed = row.text == saved.text and row.beyond_text != saved.beyond_text
        return changed and row.beyond_text in earlier

    def _note(self, line: _Line) -> None:
        self.column = line.column
        if line.saved is None:
            self.saved.pop(line.key, None)
            self._earlier.pop(line.key, None)
            return
        before = self.saved.get(line.key), _label(line.was) if line.was else None
        self._earlier.setdefault(line.key, set()).update(filter(None, before))
        self.saved[line.key] = _label(line.saved)


def warn_of_undone(
    file: Path, history: LabelHistory, rows: Mapping[str, Label], name_of: Callable[[str], str]
) -> None:
    """`name_of` goes from a key of the history to one of `rows`, or to "" if its sample is gone."""
    names = {key: name for key in history.saved if (name := name_of(key))}
    if undone := [key for key in names if history.is_undone(key, rows.get(names[key]))]:
        log.warning(
            "Another program has undone %s label(s) that were saved in %s, such as %r for %s. To "
            "bring them back, run `%s`. The labelling page can also accept the file as it is.",
            *(f"{len(undone):,}", file, history.saved[undone[0]].text, undone[0]),
            shlex.join(["glyphline", "label", str(file), "--restore"]),
        )


def _fields(label: Label | None) -> dict[str, Any] | None:
    return label and {k: v for k, v in label._asdict().items() if v or k not in ("box", "others")}


def _label(fields: Mapping[str, Any]) -> Label:
    others = tuple((text, box) for text, box in fields.get("others", ()))
    return Label._make([*(fields.get(name, "") for name in Label._fields[:-1]), others])
