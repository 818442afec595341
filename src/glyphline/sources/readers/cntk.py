"""CNTK's map files: `[key,] path, class`, or `[key,] class, base64 image`, with tabs between."""

import base64
import re
from collections.abc import Iterator
from itertools import islice

from glyphline.files.image_files import has_image_suffix
from glyphline.images.samples import SkipReason, Split
from glyphline.sources.classes import Classes, class_number
from glyphline.sources.delimited import CUTTERS, is_total
from glyphline.sources.image_paths import PathResolver
from glyphline.sources.source import Line, Sample
from glyphline.sources.table import ROWS_PROBED, Row

_BASE64 = re.compile(r"[A-Za-z0-9+/=]{40,}")
_MAP_NAME = re.compile(r"(^|[\W_])map([\W_]|$)", re.IGNORECASE)


def is_map(name: str, lines: list[str]) -> bool:
    """`a.png<tab>7` is also a TSV row whose text is 7, so a map must show itself further."""
    syntax = _syntax(lines)
    head = _head(syntax, lines)
    if sum(map(_is_inline, head)) > len(head) / 2:
        return True
    listed = list(filter(_is_listed, head))
    if len(listed) < max(1, sum(map(_names_an_image, head)) / 2):
        return False
    if _MAP_NAME.search(name):
        return True
    keyed = all(len(cells) == 3 for cells in listed) and _is_listed(head[0])
    marked = any(cells[-2].startswith("...") or "@/" in cells[-2] for cells in listed)
    # Nobody writes a class as 007: that is text.
    plain = all(cells[-1] == str(class_number(cells[-1])) for cells in listed)
    return syntax == "tab-separated" and plain and (keyed or marked)


def map_samples(
    lines: list[str], name: str, resolver: PathResolver, classes: Classes, split: Split | None
) -> Iterator[Sample]:
    rows = list(_rows(_syntax(lines), lines))
    inline = sum(_is_inline(row.cells) for row in rows) > len(rows) / 2
    fits = _is_inline if inline else _is_listed
    widths = [len(row.cells) for row in rows if fits(row.cells)]
    width = 3 if widths.count(3) > len(widths) / 2 else 2
    first = next((at for at, row in enumerate(rows) if _names_an_image(row.cells)), 0)
    for number, cells, *_ in rows[first:]:  # CNTK has no header, but a spreadsheet's is harmless
        assert number is not None
        line, key = Line(name, number), str(number - 1)
        if is_total(cells):
            continue
        if len(cells) != width:
            cause, detail = "the line has the wrong number of columns", f"{len(cells)}, not {width}"
            yield Sample(key, "", SkipReason(cause, detail), split, line)
            continue
        *named, left, right = cells
        text = left if inline else right
        image = _decoded(right) if inline else resolver.find(left, far_first=True)
        yield classes.label(Sample(named[0] if named else key, text, image, split, line))


def _syntax(lines: list[str]) -> str:
    """Tabs, unless a spreadsheet or an editor has put something else in their place."""

    def fitting_rows(syntax: str) -> int:
        return sum(_is_listed(cells) or _is_inline(cells) for cells in _head(syntax, lines))

    return max(CUTTERS, key=fitting_rows)


def _head(syntax: str, lines: list[str]) -> list[list[str]]:
    return [row.cells for row in islice(_rows(syntax, lines), ROWS_PROBED)]


def _rows(syntax: str, lines: list[str]) -> Iterator[Row]:
    for row in CUTTERS[syntax](lines):
        cells = row.cells
        while not cells[-1]:
            cells = cells[:-1]
        yield row._replace(cells=cells)


def _is_inline(cells: list[str]) -> bool:
    fits = len(cells) in (2, 3) and _BASE64.fullmatch(cells[-1]) is not None
    return fits and class_number(cells[-2]) is not None


def _is_listed(cells: list[str]) -> bool:
    fits = len(cells) in (2, 3) and has_image_suffix(cells[-2])
    return fits and class_number(cells[-1]) is not None


def _names_an_image(cells: list[str]) -> bool:
    return any(has_image_suffix(cell) or _BASE64.match(cell) for cell in cells)


def _decoded(cell: str) -> bytes | SkipReason:
    try:
        return base64.b64decode(cell.rstrip("=") + "==")
    except ValueError:
        return SkipReason("the image is not valid base64")
