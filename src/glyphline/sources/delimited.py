"""CSV, TSV and `path label` lists: finding the separator, the header and the data.

Label files, CNTK maps, corrections and the labelling page all split their lines with `CUTTERS`.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from glyphline.files.image_files import IMAGE_SUFFIXES, has_image_suffix
from glyphline.files.spreadsheets import unescape
from glyphline.images.samples import SkipReason
from glyphline.sources.columns import header_score, rest_of_line
from glyphline.sources.table import ROWS_PROBED, IsImage, Row, Table

SEPARATORS = {
    **{"tab-separated": "\t", "comma-separated": ",", "semicolon-separated": ";"},
    **{"bar-separated": "|", "wide comma-separated": "\uff0c"},
}

_SPACE_SEPARATED = "space-separated"
_MAX_LINES_IN_A_ROW, _QUOTES_PROBED = 500, 2000
_SUFFIX = "(?:" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + ")"
# Paths and labels may both hold spaces, so the extension marks the cut where there is one.
_PATH_FIRST = re.compile(
    rf"(.+?{_SUFFIX}\"?)(?:\s*[:=]\s+|\s+(?:-|->|=>)\s+|\s+|[:=])(.*)", re.IGNORECASE
)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_TOO_MANY_CELLS = SkipReason("the row has more cells than the others, so put its label in quotes")
_DECORATION = re.compile(r"[-=:_ ]*|\(.*\)|\[.*\]")
_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


def parse_delimited(
    lines: list[str], is_image: IsImage, wanted: list[str], text_column: str | None
) -> Table | None:
    """None if no column names images. `wanted` are header names that the user has given."""

    def fitting_rows(syntax: str) -> tuple[int, int]:
        head = list(islice(CUTTERS[syntax](lines), ROWS_PROBED))
        fitting = [row for row in head if len(row.cells) > 1 and any(map(is_image, row.cells))]
        # Where `a.png,b;c.png` cuts either way, the header tells.
        headers = (header_score(row.cells, wanted) for row in head[:5] if len(row.cells) > 1)
        return len(fitting), max(headers, default=0) if syntax != _SPACE_SEPARATED else 0

    scores = {syntax: fitting_rows(syntax) for syntax in CUTTERS}
    syntax = max(scores, key=lambda syntax: scores[syntax])
    # A few rows with stray separators must not turn a CSV file into a list.
    runner_up = max(list(scores)[:-1], key=lambda syntax: scores[syntax])
    if scores[runner_up][1] and scores[runner_up][0] > scores[syntax][0] / 2:
        syntax = runner_up
    if not scores[syntax][0]:
        return None
    table = with_header(syntax, list(CUTTERS[syntax](lines)), is_image, wanted)
    if syntax in SEPARATORS:
        last = rest_of_line(text_column)
        if last is None:
            last = _unquoted_column(table, is_image)
        if last is not None:
            return _with_last_column(table, last, lines)
    return table


def with_header(syntax: str, rows: list[Row], is_image: IsImage, wanted: list[str]) -> Table:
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
        width = max(len(header), width if syntax == _SPACE_SEPARATED else 0, 2)
        while rows[first - 1].cells != header and not _is_heading(rows[first - 1].cells, wanted):
            first -= 1  # data that names no image
    elif len(header) != width:
        header = []
    data = [row for row in rows[first:] if row.cells != header]
    if data and is_total(data[-1].cells):
        data.pop()
    width = max(width, 2)
    if syntax in CUTTERS:  # and not a workbook, whose cells cannot have been cut
        data = [
            row._replace(reason=_TOO_MANY_CELLS) if any(row.cells[width:]) else row for row in data
        ]
    return Table(syntax, header + [""] * (width - len(header)), data)


def is_total(cells: list[str]) -> bool:
    return _TOTAL.fullmatch(cells[0]) is not None and not any(map(has_image_suffix, cells))


def _unquoted_column(table: Table, is_image: IsImage) -> int | None:
    """The one from which the rest of a line is one text, as in EasyOCR's and ICDAR's files."""
    separator, rows, width = SEPARATORS[table.syntax], table.rows, len(table.names)
    if not rows or separator == "\t" or not is_image(rows[0].cells[0]):
        return None
    # A file that has quoted such a text knows how to, and its longer rows are mistakes.
    if any(separator in cell or "\n" in cell for row in rows for cell in row.cells):
        return None
    if any(table.names):
        return 1 if width == 2 else None
    return 1 if sum(len(row.cells) == 2 for row in rows) > len(rows) / 10 else width - 1


def _with_last_column(table: Table, last: int, lines: list[str]) -> Table:
    separator = SEPARATORS[table.syntax]

    def rejoined(row: Row) -> Row:
        if not any(row.cells[last + 1 :]) or not row.line:
            return row
        rest = lines[row.line - 1].split(separator, last)[-1].strip()
        return Row(row.line, [*row.cells[:last], rest])

    return replace(table, names=table.names[: last + 1], rows=list(map(rejoined, table.rows)))


def _is_heading(cells: list[str], wanted: list[str]) -> bool:
    """A second header, a rule, or a row of units."""
    return bool(header_score(cells, wanted)) or all(map(_DECORATION.fullmatch, cells))


def _is_like(row: Row, data: Row, wanted: list[str]) -> bool:
    """Whether `row` is data as well: filled alike, with an identifier of the same form."""
    if header_score(row.cells, wanted) or list(map(bool, row.cells)) != list(map(bool, data.cells)):
        return False
    forms = ([re.sub(r"\d+", "0", cell) for cell in line.cells] for line in (row, data))
    return any("0" in ours and ours == theirs for ours, theirs in zip(*forms, strict=True))


def _cut_at(separator: str, lines: list[str]) -> Iterator[Row]:
    at, literal = 0, _quotes_are_text(separator, lines)
    while at < len(lines):
        cells, used = lines[at].split(separator), 1
        if '"' in lines[at] and literal:
            cells = list(map(_path_unquoted, cells))
        elif '"' in lines[at]:
            cells, used = _quoted_row(separator, lines, at)
        cells = [unescape(cell.strip()) for cell in cells]
        if any(cells) and not _is_comment(cells):
            yield Row(at + 1, cells)
        at += used


def _cut_at_spaces(lines: list[str]) -> Iterator[Row]:
    unquoted = _path_unquoted if _quotes_are_text(" ", lines) else _unquoted
    for number, padded in enumerate(lines, start=1):
        if line := padded.strip():
            cells = _list_cells(line)
            if not _is_comment(cells if _PATH_FIRST.fullmatch(line) else [line]):
                yield Row(number, list(map(unquoted, cells)))


def _quotes_are_text(separator: str, lines: list[str]) -> bool:
    """Whether a script wrote the file, and not a CSV writer.

    A CSV writer quotes either every text or only those that need it, and doubles a quote within.
    """
    seen = wrapped = needed = bare = 0
    open_before = False  # whether the line is within a cell of several
    for line in lines:
        seen += bool(line)
        if '"' not in line:
            continue
        cells = [cell for cell in _raw_cells(separator, line) if not has_image_suffix(cell[:-1])]
        quoted = [cell[1:-1] for cell in cells if _QUOTED.fullmatch(cell)]
        wrapped += bool(quoted)
        needed += any(c != c.strip() or set(c) & {separator, '"', ","} for c in quoted)
        bare += any('"' in c and c[0] != '"' and c[0] != "=" for c in cells if not open_before)
        if line.count('"') % 2 == 1 and (open_before or _opens_a_quote(separator, line)):
            needed += open_before  # only a CSV writer closes a cell on a later line
            open_before = not open_before
        if wrapped + bare > _QUOTES_PROBED:
            break
    if wrapped >= max(0.9 * seen, 1) or (wrapped and wrapped >= seen - 1):  # less the header
        return False
    if separator in ",;":
        return bool(bare and wrapped and not needed)
    return wrapped > needed or bool(bare and wrapped)


def _opens_a_quote(separator: str, line: str) -> bool:
    return any(c[:1] == '"' and not _QUOTED.fullmatch(c) for c in _raw_cells(separator, line))


def _raw_cells(separator: str, line: str) -> list[str]:
    if separator == " ":
        return _list_cells(line.strip())
    mark = re.escape(separator)
    cells = re.findall(rf"(?:^|{mark}) *({_QUOTED.pattern}(?= *(?:{mark}|$))|[^{mark}]*)", line)
    return [cell.strip() for cell in cells]


def _quoted_row(separator: str, lines: list[str], at: int) -> tuple[list[str], int]:
    """The row that starts at a line, and the number of lines that it takes."""
    places = range(at, min(at + _MAX_LINES_IN_A_ROW, len(lines)))
    whole = (f"{lines[place].rstrip(' ')}\n" for place in places)
    reader = csv.reader(whole, delimiter=separator, skipinitialspace=True, strict=True)
    own = [_unquoted(cell.strip()) for cell in lines[at].split(separator)]
    try:
        cells = next(reader)
    except csv.Error:
        return own, 1
    # If a script wrote its labels without quoting, this quote must not swallow the next rows.
    paths = [column for column, cell in enumerate(own) if has_image_suffix(cell)]
    for line in lines[at + 1 : at + reader.line_num]:
        theirs = line.split(separator)
        if len(theirs) == len(own) and any(has_image_suffix(theirs[c].strip()) for c in paths):
            return own, 1
    return cells, reader.line_num


def _list_cells(line: str) -> list[str]:
    if match := _PATH_FIRST.fullmatch(line):
        return [match[1], match[2]]
    # The label first, or a path alone.
    return line.rsplit(maxsplit=1) if has_image_suffix(line) else line.split(maxsplit=1)


def _unquoted(cell: str) -> str:
    wrapped = len(cell) > 2 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"') if wrapped else cell


def _path_unquoted(cell: str) -> str:
    return path if has_image_suffix(path := _unquoted(cell.strip())) else cell


def _is_comment(cells: list[str]) -> bool:
    """`# note`, but not the file `#12.png`, the label `# 12`, or the header `# image,text`."""
    if not cells[0].startswith(("#", "//", "```")):
        return False
    if not any(map(has_image_suffix, cells)):
        return len(cells) < 2 or header_score(cells, []) < 2
    label_first = len(cells) == 2 and has_image_suffix(cells[1]) and not has_image_suffix(cells[0])
    return cells[0].lstrip("#/")[:1].isspace() and not label_first


# From a file's lines to its rows, less empty ones and comments. The first wins a tie.
CUTTERS: dict[str, Callable[[list[str]], Iterator[Row]]] = {
    **{syntax: partial(_cut_at, mark) for syntax, mark in SEPARATORS.items()},
    _SPACE_SEPARATED: _cut_at_spaces,
}
