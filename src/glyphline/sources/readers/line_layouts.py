"""Other tools' label files with one image on each line. To add one, add to `_LAYOUTS`."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from glyphline.images.samples import SkipReason
from glyphline.sources.source import ILLEGIBLE
from glyphline.sources.table import ROWS_PROBED, Row, Table

_IAM_ID = r"[a-z]\d\d-\d{3}[a-z]?-\d\d"
_ILLEGIBLE_TEXTS = ("*", "\u5f85\u8bc6\u522b", "TEMPORARY")  # the last two: PPOCRLabel's new box


class _LineLayout(NamedTuple):
    name: str
    line: str  # a regex that most lines fit
    rows: Callable[[re.Match[str]], list[Row]]  # each with an image and its text
    sign: str = ""  # a regex that some line starts with, if `line` is not telling enough


def parse_line_layout(lines: list[str]) -> Table | None:
    head = [line for _, line in islice(_filled(lines), ROWS_PROBED)]
    for layout in _LAYOUTS:
        fitting = sum(re.fullmatch(layout.line, line) is not None for line in head)
        if fitting > 0.8 * len(head) and any(re.match(layout.sign, line) for line in lines):
            return Table.of_pairs(layout.name, _rows(layout, lines))
    return None


def _filled(lines: list[str]) -> Iterator[tuple[int, str]]:
    numbered = ((number, line.strip()) for number, line in enumerate(lines, 1))
    return ((number, line) for number, line in numbered if line and not re.match(r"#(\W|$)", line))


def _rows(layout: _LineLayout, lines: list[str]) -> Iterator[Row]:
    pattern = re.compile(layout.line)
    odd = [Row(None, [], SkipReason(f"the line is not in the form of {layout.name}"))]
    for number, line in _filled(lines):
        try:
            rows = layout.rows(match) if (match := pattern.fullmatch(line)) else odd
        except (ValueError, LookupError, TypeError, RecursionError):  # of the JSON in it
            rows = odd
        yield from (row._replace(line=number) for row in rows)


def _pair(image: str, text: str, illegible: bool = False) -> Row:
    return Row(None, [image, text], SkipReason(ILLEGIBLE) if illegible else None)


def _icdar(line: re.Match[str]) -> list[Row]:
    if re.fullmatch(r'(?:[^"\\]|"")*', text := line[2]):  # which is also CSV
        return [_pair(line[1], text.replace('""', '"'))]
    return [_pair(line[1], re.sub(r'\\(["\\])', r"\1", text))]


def _paddle_images(line: re.Match[str]) -> list[Row]:
    images = json.loads(line[1]) if line[1].startswith('["') else [line[1]]
    return [_pair(str(image), line[2]) for image in images]


def _paddle_boxes(line: re.Match[str]) -> list[Row]:
    rows = []
    for found in json.loads(line[2], parse_int=str, parse_float=str):
        text = str(found["transcription"])
        row = _pair(line[1], text, found.get("difficult") or text in _ILLEGIBLE_TEXTS)
        rows.append(row.boxed(found["points"]))
    return rows


_LAYOUTS = (
    # The number is a line of lexicon.txt, which has lost the letters' case.
    _LineLayout(
        "MJSynth", r"((?:\S*/)?\d+_([^/]+)_(\d+)\.\w+) \3", lambda line: [_pair(line[1], line[2])]
    ),
    # Its header lists a count of components that its rows lack. `err` is a word that is badly cut.
    _LineLayout(
        "IAM's words",
        rf"({_IAM_ID}-\d\d) (ok|err?)(?: -?\d+){{5,6}} \S+ (.+)",
        lambda line: [_pair(line[1], line[3], line[2] != "ok")],
    ),
    _LineLayout(
        "IAM's lines",
        rf"({_IAM_ID}) (?:ok|err?)(?: -?\d+){{6}} (.+)",
        lambda line: [_pair(line[1], line[2].replace("|", " "))],
    ),
    _LineLayout("ICDAR", r'([^",]+\.\w+), ?"(.*)"', _icdar, sign=r'[^"]*".*\\["\\]'),
    _LineLayout(
        "PaddleOCR's boxes", r"([^\t]+)\t(\[(?:\s*\{.*)?\])", _paddle_boxes, sign=".*points"
    ),
    _LineLayout("PaddleOCR", r"([^\t]+)\t(.*)", _paddle_images, sign=r'\[".*"\]\t'),
)
