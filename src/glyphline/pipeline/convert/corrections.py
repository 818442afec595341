"""A corrections file: labels that take the place of the source's own, which is never changed."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from glyphline.core.errors import GlyphlineError
from glyphline.core.samples import SkipReason, glyphs_of
from glyphline.core.spreadsheets import is_rewritten, unescape_number
from glyphline.records.summary import WITHDRAWN
from glyphline.sources.cutting import CUTTERS
from glyphline.sources.entry import Entry
from glyphline.sources.source import Line, Sample, Source

log = logging.getLogger(__name__)

_KEY, _TEXT, _READING = "key", "text", "reading"
_HEADER_WITHIN = 20  # lines
_REPORT_FILES = ("evaluation.json", "report.html")


class _Row(NamedTuple):
    line: int | None
    text: str
    reading: str
    marked: bool  # as text, by a leading `'`


class Corrections:
    def __init__(
        self, path: Path, encoding: str | None, clean: Callable[[str], str], composing: bool
    ) -> None:
        self._path, self._clean = path, clean
        self._rows: defaultdict[str, list[_Row]] = defaultdict(list)
        for key, row in _rows(Entry.of(path), encoding):
            for own_key, own_row in _by_glyph(key, row) if composing else [(key, row)]:
                self._rows[_plain(own_key)].append(own_row)
        self._changes: dict[str, _Row] = {}

    def match(self, source: Source) -> None:
        """Find the rows that differ from the source. Most of a copy of `suspects.csv` will not."""
        absent, changes, example = set(self._rows), [], ""
        for sample in source.samples() if self._rows else ():
            example = example or sample.key
            if (key := _plain(sample.key)) in self._rows and key not in absent:
                raise GlyphlineError(
                    f"In {self._path}, the key {key!r} could mean two samples, whose names differ "
                    "only in spaces or accents' encoding. Rename one, or delete their rows."
                )
            absent.discard(key)
            if row := self._change(sample):
                self._changes[sample.key] = row
                changes.append(f"{sample.key} from {sample.text!r} to {row.text!r}")
        if absent and len(absent) == len(self._rows):
            raise GlyphlineError(
                f"No key of {self._path} is in the source. It has keys like {min(absent)!r}, and "
                f"the source like {example!r}."
            )
        if absent:
            keys = f"{len(absent):,} key(s) of {self._path}"
            log.warning("Ignoring %s that are not in the source, such as %r.", keys, min(absent))
        if changes:
            log.info("Correcting %s label(s), such as %s.", f"{len(changes):,}", changes[0])
        else:
            log.warning("%s changes no label. Edit its `text` column.", self._path)

    def applied_to(self, sample: Sample) -> Sample:
        if not (row := self._changes.get(sample.key)):
            return sample
        sample = sample._replace(line=Line(self._path.name, row.line))  # a fault is now that row's
        return sample._replace(text=row.text) if row.text else sample.skipped(WITHDRAWN)

    def _change(self, sample: Sample) -> _Row | None:
        if isinstance(sample.image, SkipReason) or not (rows := self._rows.get(_plain(sample.key))):
            return None
        old = self._clean(sample.text)
        new = {self._clean(row.text): row for row in rows}
        new.pop(old, None)
        if len(new) > 1:
            first, second, *_ = new.values()
            raise GlyphlineError(
                f"{self._path} gives {sample.key} two new labels: {first.text!r} on line "
                f"{first.line}, and {second.text!r} on line {second.line}. Keep one."
            )
        for text, row in new.items():
            if not row.marked and (lost := _number_behind(text, old, row.reading)):
                raise GlyphlineError(
                    f"{self._path}, line {row.line}: {text} looks like a spreadsheet's version of "
                    f"{lost}. Write the label that you mean with ' before it, as in '{lost}."
                )
        return next((row._replace(text=text) for text, row in new.items()), None)


def _plain(key: str) -> str:
    return unicodedata.normalize("NFC", key).strip()  # macOS splits accents off


def check_place(path: Path, source: Path | None) -> None:
    if not path.is_file():
        raise GlyphlineError(f"convert.corrections={path} is not a file.")
    check_outside(path, source, "Move it elsewhere, and name it there in convert.corrections.")


def check_outside(path: Path, source: Path | None, advice: str) -> None:
    if all(path.with_name(name).is_file() for name in _REPORT_FILES):
        raise GlyphlineError(f"{path} lies in a report folder, which `evaluate` replaces. {advice}")
    if source and source.is_dir() and path.resolve().is_relative_to(source.resolve()):
        raise GlyphlineError(
            f"{path} lies in the source, where it can be taken for a label file. {advice}"
        )


def _rows(file: Entry, encoding: str | None) -> Iterator[tuple[str, _Row]]:
    if file.start(2) == b"PK":
        raise GlyphlineError(f"{file} is a workbook. Save it as CSV, and name that.")
    lines = file.text(encoding).split("\n")
    for cut in CUTTERS.values():
        for header in cut(lines[:_HEADER_WITHIN]):
            names = [cell.lstrip("#").strip().lower() for cell in header.cells]
            if _KEY in names and _TEXT in names:
                rows = (row for row in cut(lines) if (row.line or 0) > (header.line or 0))
                key, text = names.index(_KEY), names.index(_TEXT)
                for row in (row for row in rows if row.cell(key) and row.cells != header.cells):
                    if any(row.cells[len(names) :]) or len(row.cells) <= text:
                        raise GlyphlineError(
                            f"{file}, line {row.line}: the row does not have the header's cells. "
                            "Put a label that holds the separator in double quotes."
                        )
                    reading = row.cell(names.index(_READING)) if _READING in names else ""
                    typed = unescape_number(cell := row.cell(text))
                    found = _Row(row.line, typed, unescape_number(reading), marked=typed != cell)
                    yield unescape_number(row.cell(key)), found
                return
    raise GlyphlineError(f"{file} has no header with `key` and `text`. Copy suspects.csv.")


def check_composed(key: str, text: str, subject: str) -> list[str]:
    """The keys of a composed captcha's glyphs, if `text` can correct them. Other keys have none."""
    if not (glyphs := glyphs_of(key)):
        return []
    if not text:
        raise GlyphlineError(
            f"{subject} leaves out {key}, which is composed. Leave out a glyph of it instead, with "
            f"a key such as {glyphs[0]}."
        )
    if len(glyphs) != len(text):
        raise GlyphlineError(
            f"{subject} must have one character for each of the {len(glyphs)} glyphs of {key}. In "
            "a spreadsheet, write it with ' before it, to keep leading zeros."
        )
    return glyphs


def _by_glyph(key: str, row: _Row) -> list[tuple[str, _Row]]:
    """A composed captcha is not in the source, so its label corrects its glyphs."""
    if not (glyphs := check_composed(key, row.text, f"Line {row.line} of the corrections file")):
        return [(key, row)]
    rows = (row._replace(text=symbol, reading="", marked=True) for symbol in row.text)
    return list(zip(glyphs, rows, strict=True))


def _number_behind(text: str, *candidates: str) -> str | None:
    """The one of `candidates` that a spreadsheet would have turned into `text`: 007 for 7."""
    for candidate in filter(is_rewritten, candidates):
        try:
            ours, theirs = (float(number.replace(",", ".")) for number in (text, candidate))
        except ValueError:
            continue
        rounded = "E+" in text and abs(ours - theirs) <= 0.01 * abs(theirs)
        if candidate != text and (ours == theirs or rounded):
            return candidate
    return None
