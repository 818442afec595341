"""Cutting the lines of a CSV, TSV or `path label` file into cells."""

import csv
import re
from collections.abc import Callable, Iterator
from functools import partial

from glyphline.core.image_files import IMAGE_SUFFIXES, has_image_suffix
from glyphline.core.spreadsheets import unescape
from glyphline.sources.columns import header_score
from glyphline.sources.table import Row

SEPARATORS = {
    **{"tab-separated": "\t", "comma-separated": ",", "semicolon-separated": ";"},
    **{"bar-separated": "|", "wide comma-separated": "\uff0c"},
}
LIST = "space-separated"

_MAX_LINES_IN_A_ROW, _QUOTES_PROBED = 500, 2000
_SUFFIX = "(?:" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + ")"
# Paths and labels may both hold spaces, so the extension marks the cut where there is one.
_PATH_FIRST = re.compile(
    rf"(.+?{_SUFFIX}\"?)(?:\s*[:=]\s+|\s+(?:-|->|=>)\s+|\s+|[:=])(.*)", re.IGNORECASE
)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def quotes_are_text(separator: str, lines: list[str]) -> bool:
    """Whether a script wrote the file, and not a CSV writer.

    That one quotes either every text or only those that need it, and doubles a quote within.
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
        if line.count('"') % 2 == 1 and (open_before or _opens(separator, line)):
            needed += open_before  # only a CSV writer closes a cell on a later line
            open_before = not open_before
        if wrapped + bare > _QUOTES_PROBED:
            break
    if wrapped >= max(0.9 * seen, 1) or (wrapped and wrapped >= seen - 1):  # less the header
        return False
    if separator in ",;":
        return bool(bare and wrapped and not needed)
    return wrapped > needed or bool(bare and wrapped)


def _opens(separator: str, line: str) -> bool:
    return any(c[:1] == '"' and not _QUOTED.fullmatch(c) for c in _raw_cells(separator, line))


def _raw_cells(separator: str, line: str) -> list[str]:
    if separator == " ":
        return _list_cells(line.strip())
    mark = re.escape(separator)
    cells = re.findall(rf"(?:^|{mark}) *({_QUOTED.pattern}(?= *(?:{mark}|$))|[^{mark}]*)", line)
    return [cell.strip() for cell in cells]


def _cut_at(separator: str, lines: list[str]) -> Iterator[Row]:
    at, literal = 0, quotes_are_text(separator, lines)
    while at < len(lines):
        cells, used = lines[at].split(separator), 1
        if '"' in lines[at] and literal:
            cells = list(map(_path_unquoted, cells))
        elif '"' in lines[at]:
            cells, used = _quoted_row(separator, lines, at)
        cells = [unescape(cell.strip()) for cell in cells]
        if any(cells) and not is_comment(cells):
            yield Row(at + 1, cells)
        at += used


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


def _cut_at_spaces(lines: list[str]) -> Iterator[Row]:
    unquoted = _path_unquoted if quotes_are_text(" ", lines) else _unquoted
    for number, padded in enumerate(lines, start=1):
        if line := padded.strip():
            cells = _list_cells(line)
            if not is_comment(cells if _PATH_FIRST.fullmatch(line) else [line]):
                yield Row(number, list(map(unquoted, cells)))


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


def is_comment(cells: list[str]) -> bool:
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
    LIST: _cut_at_spaces,
}
