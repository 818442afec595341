"""A corrections file: labels that take the place of the source's own, which is never changed."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import KEPT, LABEL_SOURCE, OLD_TEXT, plain_name
from glyphline.files.spreadsheets import number_behind, unescape_number
from glyphline.images.samples import SkipReason, glyphs_of
from glyphline.records.summary import WITHDRAWN
from glyphline.sources.delimited import CUTTERS
from glyphline.sources.entry import Entry
from glyphline.sources.label_history import Label, LabelHistory, warn_of_undone
from glyphline.sources.source import Line, Sample, Source
from glyphline.sources.table import Row

log = logging.getLogger(__name__)

_KEY, _TEXT, _READING = "key", "text", "reading"
_HEADER_WITHIN = 20  # lines
_REPORT_FILES = ("evaluation.json", "report.html")


class _Row(NamedTuple):
    line: int | None
    text: str
    reading: str
    marked: bool  # as text, by a leading `'`
    old_text: str  # the source's label when the row was written, if it says
    source: str = ""  # how `label` came by it


class Corrections:
    def __init__(
        self, path: Path, encoding: str | None, clean: Callable[[str], str], composing: bool
    ) -> None:
        self._path, self._clean = path, clean
        self._rows: defaultdict[str, list[_Row]] = defaultdict(list)
        rows = list(_rows(Entry.of(path), encoding))
        saved = {key: Label(row.text, row.source) for key, row in rows}
        warn_of_undone(path, LabelHistory(path.expanduser()), saved, str)
        for key, row in rows:
            if row.source == KEPT and not row.old_text:  # which label it kept is unknown
                continue
            for own_key, own_row in _by_glyph(key, row) if composing else [(key, row)]:
                self._rows[_plain(own_key)].append(own_row)
        self._changes: dict[str, _Row] = {}
        self._outdated: list[str] = []
        self.old_texts: dict[str, str] = {}  # of the samples that change

    def match(self, source: Source) -> None:
        """Find the rows that differ from the source. Most of a copy of `suspects.csv` will not."""
        absent, changes, example = set(self._rows), [], ""
        for sample in source.samples() if self._rows else ():
            example = example or sample.key
            if (key := _plain(sample.key)) in self._rows and key not in absent:
                raise GlyphlineError(
                    f"In {self._path}, the key {key!r} could mean two samples, whose names differ "
                    "only in spaces or in how accents are encoded. Rename one, or delete their "
                    "rows."
                )
            absent.discard(key)
            if row := self._change(sample):
                self._changes[sample.key] = row
                self.old_texts[sample.key] = self._clean(sample.text)
                changes.append(f"{sample.key} from {sample.text!r} to {row.text!r}")
        if absent and len(absent) == len(self._rows):
            raise GlyphlineError(
                f"No key of {self._path} is in the source. It has keys like {min(absent)!r}, and "
                f"the source has keys like {example!r}."
            )
        if absent:
            keys = f"{len(absent):,} key(s) of {self._path}"
            log.warning("Ignoring %s that are not in the source, such as %r.", keys, min(absent))
        if self._outdated:
            log.info(
                "%s correction(s) no longer apply, as the source has a new label, such as for %s.",
                *(f"{len(self._outdated):,}", self._outdated[0]),
            )
        if changes:
            log.info("Correcting %s label(s), such as %s.", f"{len(changes):,}", changes[0])
        else:
            log.info("%s changes no label. A correction goes in its `text` column.", self._path)

    def applied_to(self, sample: Sample) -> Sample:
        if not (row := self._changes.get(sample.key)):
            return sample
        sample = sample._replace(line=Line(self._path.name, row.line))  # a fault is now that row's
        return sample._replace(text=row.text) if row.text else sample.skipped(WITHDRAWN)

    def _change(self, sample: Sample) -> _Row | None:
        if isinstance(sample.image, SkipReason) or not (rows := self._rows.get(_plain(sample.key))):
            return None
        old = self._clean(sample.text)
        new = {}
        for row in rows:
            text, meant_for = self._clean(row.text), self._clean(row.old_text)
            if text == old or (text and text == meant_for):
                continue
            if meant_for in ("", old):
                new[text] = row
            elif number_behind(meant_for, old):
                raise GlyphlineError(
                    f"{self._path}, line {row.line}: its {OLD_TEXT} {meant_for} may be a "
                    f"spreadsheet's version of {old}. Write '{old} there, or delete the row."
                )
            else:
                self._outdated.append(sample.key)
        if len(new) > 1:
            first, second, *_ = new.values()
            raise GlyphlineError(
                f"{self._path} gives {sample.key} two new labels: {first.text!r} on line "
                f"{first.line}, and {second.text!r} on line {second.line}. Keep one."
            )
        for text, row in new.items():
            if not row.marked and (lost := number_behind(text, old, row.reading)):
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


def is_corrections_file(path: Path, encoding: str | None) -> bool:
    """Another file may happen to have the usual name."""
    return path.is_file() and _header(Entry.of(path).text(encoding).split("\n")) is not None


def _header(lines: list[str]) -> tuple[Callable[[list[str]], Iterable[Row]], Row] | None:
    """With what cuts the file's lines."""
    for cut in CUTTERS.values():
        for header in cut(lines[:_HEADER_WITHIN]):
            if {_KEY, _TEXT} <= set(_names(header)):
                return cut, header
    return None


def _names(header: Row) -> list[str]:
    return list(map(plain_name, header.cells))


def _rows(file: Entry, encoding: str | None) -> Iterator[tuple[str, _Row]]:
    if file.start(2) == b"PK":
        raise GlyphlineError(f"{file} is a workbook. Save it as CSV, and name that.")
    if not (found := _header(lines := file.text(encoding).split("\n"))):
        raise GlyphlineError(
            f"{file} has no header with `key` and `text`. Start from a copy of suspects.csv."
        )
    cut, header = found
    names = _names(header)
    for row in cut(lines):
        key, text, reading, old_text, source = (
            row.cell(names.index(name)) if name in names else ""
            for name in (_KEY, _TEXT, _READING, OLD_TEXT, LABEL_SOURCE)
        )
        if (row.line or 0) <= (header.line or 0) or not key or row.cells == header.cells:
            continue
        if any(row.cells[len(names) :]) or len(row.cells) <= names.index(_TEXT):
            raise GlyphlineError(
                f"{file}, line {row.line}: the row does not have as many cells as the header. Put "
                "a label that holds the separator in double quotes."
            )
        key, typed, reading, old_text = map(unescape_number, (key, text, reading, old_text))
        yield key, _Row(row.line, typed, reading, typed != text, old_text, source)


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
    olds = row.old_text if len(row.old_text) == len(glyphs) else [""] * len(glyphs)
    rows = (_Row(row.line, new, "", True, old) for new, old in zip(row.text, olds, strict=True))
    return list(zip(glyphs, rows, strict=True))
