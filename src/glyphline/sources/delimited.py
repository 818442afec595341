"""CSV, TSV and `path label` lists: finding the separator, the header and the data."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice

from glyphline.core.image_files import has_image_suffix
from glyphline.core.samples import SkipReason
from glyphline.sources.columns import header_score, rest_of_line
from glyphline.sources.cutting import CUTTERS, LIST, SEPARATORS
from glyphline.sources.table import ROWS_PROBED, IsImage, Row, Table

_SURPLUS = SkipReason("the row has more cells than the others, so put its label in quotes")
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
        return len(fitting), max(headers, default=0) if syntax != LIST else 0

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
        width = max(len(header), width if syntax == LIST else 0, 2)
        while rows[first - 1].cells != header and not _is_heading(rows[first - 1].cells, wanted):
            first -= 1  # data that names no image
    elif len(header) != width:
        header = []
    data = [row for row in rows[first:] if row.cells != header]
    if data and is_total(data[-1].cells):
        data.pop()
    width = max(width, 2)
    if syntax in CUTTERS:  # and not a workbook, whose cells cannot have been cut
        data = [row._replace(reason=_SURPLUS) if any(row.cells[width:]) else row for row in data]
    return Table(syntax, header + [""] * (width - len(header)), data)


def is_total(cells: list[str]) -> bool:
    return _TOTAL.fullmatch(cells[0]) is not None and not any(map(has_image_suffix, cells))


def _is_heading(cells: list[str], wanted: list[str]) -> bool:
    """A second header, a rule, or a row of units."""
    return bool(header_score(cells, wanted)) or all(map(_DECORATION.fullmatch, cells))


def _is_like(row: Row, data: Row, wanted: list[str]) -> bool:
    """Whether `row` is data as well: filled alike, with an identifier of the same form."""
    if header_score(row.cells, wanted) or list(map(bool, row.cells)) != list(map(bool, data.cells)):
        return False
    forms = ([re.sub(r"\d+", "0", cell) for cell in line.cells] for line in (row, data))
    return any("0" in ours and ours == theirs for ours, theirs in zip(*forms, strict=True))
