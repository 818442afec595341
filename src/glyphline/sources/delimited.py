"""CSV, TSV and `path label` lists: finding the separator and the header, and cutting the cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from glyphline.core.image_files import IMAGE_SUFFIXES, has_image_suffix
from glyphline.core.samples import SkipReason
from glyphline.core.spreadsheets import unescape
from glyphline.sources.columns import header_score
from glyphline.sources.table import ROWS_PROBED, IsImage, Row, Table

_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", "\uff0c": "wide comma"}
_MAX_LINES_IN_A_ROW = 50
_SUFFIX = "(?:" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + ")"
_NAMES_AN_IMAGE = re.compile(rf"{_SUFFIX}\b", re.IGNORECASE)
# Paths and labels may both hold spaces, so the extension marks the cut where there is one.
_PATH_FIRST = re.compile(
    rf"(.+?{_SUFFIX}\"?)(?:\s*[:=]\s+|\s+(?:-|->|=>)\s+|\s+|[:=])(.*)", re.IGNORECASE
)
_DECORATION = re.compile(r"[-=:_ ]*|\(.*\)|\[.*\]")
_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


def parse_delimited(lines: list[str], is_image: IsImage, wanted: list[str]) -> Table | None:
    """None if no column names images. `wanted` are header names that the user has given."""

    def fitting_rows(syntax: str) -> tuple[int, int]:
        head = list(islice(CUTTERS[syntax](lines), ROWS_PROBED))
        fitting = [row for row in head if len(row.cells) > 1 and any(map(is_image, row.cells))]
        # Where `a.png,b;c.png` cuts either way, the header tells.
        headers = (header_score(row.cells, wanted) for row in head[:5] if len(row.cells) > 1)
        return len(fitting), max(headers, default=0) if syntax != "space-separated" else 0

    scores = {syntax: fitting_rows(syntax) for syntax in CUTTERS}
    syntax = max(scores, key=lambda syntax: scores[syntax])
    # A few rows with stray separators must not turn a CSV file into a list.
    runner_up = max(list(scores)[:-1], key=lambda syntax: scores[syntax])
    if scores[runner_up][1] and scores[runner_up][0] > scores[syntax][0] / 2:
        syntax = runner_up
    if not scores[syntax][0]:
        return None
    return _with_header(syntax, list(CUTTERS[syntax](lines)), is_image, wanted)


def _cut_at(separator: str, lines: list[str]) -> Iterator[Row]:
    at = 0
    while at < len(lines):
        cells, used = lines[at].split(separator), 1
        if '"' in lines[at]:
            cells, used = _quoted_row(separator, lines[at : at + _MAX_LINES_IN_A_ROW])
        cells = [unescape(cell.strip()) for cell in cells]
        if any(cells) and not _is_comment(cells):
            yield Row(at + 1, cells)
        at += used


def _quoted_row(separator: str, lines: list[str]) -> tuple[list[str], int]:
    """The first row of `lines`, and the number of lines that it takes."""
    whole = (f"{line.rstrip(' ')}\n" for line in lines)
    reader = csv.reader(whole, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
        if not any(map(_NAMES_AN_IMAGE.search, lines[1 : reader.line_num])):
            return cells, reader.line_num
        if not _NAMES_AN_IMAGE.search(lines[0]):  # the cell with the breaks comes before the path
            return cells, reader.line_num
    except csv.Error:
        pass
    # A script wrote its labels without quoting, and this quote must not swallow the next rows.
    return [_unquoted(cell.strip()) for cell in lines[0].split(separator)], 1


def _cut_at_spaces(lines: list[str]) -> Iterator[Row]:
    for number, padded in enumerate(lines, start=1):
        if not (line := padded.strip()):
            continue
        if match := _PATH_FIRST.fullmatch(line):
            cells = [match[1], match[2]]
        elif not has_image_suffix(line):
            cells = line.split(maxsplit=1)
        else:
            cells = line.rsplit(maxsplit=1)  # the label first, or a path alone
        if not _is_comment(cells if match else [line]):
            yield Row(number, [_unquoted(cell) for cell in cells])


def _unquoted(cell: str) -> str:
    wrapped = len(cell) > 2 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"') if wrapped else cell


def _with_header(syntax: str, rows: list[Row], is_image: IsImage, wanted: list[str]) -> Table:
    first = next((index for index, row in enumerate(rows) if any(map(is_image, row.cells))), 0)
    width = Counter(len(row.cells) for row in rows[first:][:ROWS_PROBED]).most_common(1)[0][0]
    # Above the data may lie titles, the header, a row of units, and rows whose images are gone.
    while first and _is_like(rows[first - 1], rows[first], wanted):
        first -= 1
    header = max(
        (row.cells for row in reversed(rows[:first]) if sum(map(bool, row.cells)) > 1),
        key=lambda cells: (header_score(cells, wanted), len(cells) == width),
        default=[],
    )
    if header_score(header, wanted):
        width = max(len(header), width if syntax == "space-separated" else 0, 2)
        while rows[first - 1].cells != header and not _is_heading(rows[first - 1].cells, wanted):
            first -= 1  # data that names no image
    elif len(header) != width:
        header = []
    data = [row for row in rows[first:] if row.cells != header]
    if data and is_total(data[-1].cells):
        data.pop()
    width = max(width, 2)
    surplus = SkipReason("the row has more cells than the others, so put its label in quotes")
    data = [row._replace(reason=surplus) if any(row.cells[width:]) else row for row in data]
    return Table(syntax, header + [""] * (width - len(header)), data)


def is_total(cells: list[str]) -> bool:
    return _TOTAL.fullmatch(cells[0]) is not None and not any(map(has_image_suffix, cells))


def _is_comment(cells: list[str]) -> bool:
    """`# note`, but not the file `#12.png`, the label `# 12`, or the header `# image,text`."""
    if not cells[0].startswith(("#", "//", "```")):
        return False
    if not any(map(has_image_suffix, cells)):
        return len(cells) < 2 or header_score(cells, []) < 2
    label_first = len(cells) == 2 and has_image_suffix(cells[1]) and not has_image_suffix(cells[0])
    return cells[0].lstrip("#/")[:1].isspace() and not label_first


def _is_heading(cells: list[str], wanted: list[str]) -> bool:
    """A second header, a rule, or a row of units."""
    return bool(header_score(cells, wanted)) or all(map(_DECORATION.fullmatch, cells))


def _is_like(row: Row, data: Row, wanted: list[str]) -> bool:
    """Whether `row` is data as well: filled alike, with an identifier of the same form."""
    if header_score(row.cells, wanted) or list(map(bool, row.cells)) != list(map(bool, data.cells)):
        return False
    forms = ([re.sub(r"\d+", "0", cell) for cell in line.cells] for line in (row, data))
    return any("0" in ours and ours == theirs for ours, theirs in zip(*forms, strict=True))


# From a file's lines to its rows, less empty ones and comments. The first wins a tie.
CUTTERS: dict[str, Callable[[list[str]], Iterator[Row]]] = {
    **{f"{name}-separated": partial(_cut_at, mark) for mark, name in _SEPARATORS.items()},
    "space-separated": _cut_at_spaces,
}
