"""CNTK's map files: `[key,] path, class`, or `[key,] class, base64 image`, with tabs between."""

import base64
import re
from collections.abc import Iterator

from glyphline.data.sample import Flaw, Line, Sample, Split
from glyphline.image_files import has_image_suffix
from glyphline.sources.classes import Classes, is_class
from glyphline.sources.finder import Finder
from glyphline.sources.table import ROWS_PROBED, Row

_BASE64 = re.compile(r"[A-Za-z0-9+/=]{40,}")
_MAP_NAME = re.compile(r"(^|[\W_])map([\W_]|$)", re.IGNORECASE)


def map_rows(text: str) -> list[Row]:
    lines = enumerate(text.split("\n"), start=1)
    return [Row(at, cells) for at, line in lines if (cells := _cells(line))]


def is_map(name: str, text: str) -> bool:
    """`a.png<tab>7` is also a TSV row whose text is 7, so a map must show itself further."""
    head = [row.cells for row in map_rows("\n".join(text.split("\n", ROWS_PROBED)[:-1]) or text)]
    inline = [cells for cells in head if _is_inline(cells)]
    listed = [cells for cells in head if _is_listed(cells)]
    if len(inline) > len(head) / 2:
        return True
    if len(listed) < max(1, len(head) / 2):
        return False
    keyed = all(len(cells) == 3 for cells in listed) and _is_listed(head[0])
    marked = any(cells[-2].startswith("...") or "@/" in cells[-2] for cells in listed)
    return keyed or marked or _MAP_NAME.search(name) is not None


def map_samples(
    text: str, name: str, finder: Finder, classes: Classes, split: Split | None
) -> Iterator[Sample]:
    rows = map_rows(text)
    inline = sum(_is_inline(row.cells) for row in rows) > len(rows) / 2
    fits = _is_inline if inline else _is_listed
    widths = [len(row.cells) for row in rows if fits(row.cells)]
    width = 3 if widths.count(3) > len(widths) / 2 else 2
    first = next((at for at, row in enumerate(rows) if _names_an_image(row.cells)), 0)
    for row in rows[first:]:  # CNTK has no header, but a spreadsheet's is harmless
        assert row.line is not None
        line, key = Line(name, row.line), str(row.line - 1)
        if len(row.cells) != width:
            detail = f"it has {len(row.cells)}, not {width}"
            yield Sample(
                key, "", Flaw("the line has the wrong number of columns", detail), split, line
            )
            continue
        *named, left, right = row.cells
        number, image = (left, _decoded(right)) if inline else (right, finder.find(left))
        yield classes.label(Sample(named[0] if named else key, number, image, split, line))


def _cells(line: str) -> list[str]:
    cells = [cell.strip().strip('"') for cell in line.rstrip().split("\t")]
    if len(cells) == 1 and _is_listed(spaced := cells[0].rsplit(maxsplit=1)):
        return spaced  # an editor has turned the tab into spaces
    return cells if any(cells) and not line.startswith("# ") else []


def _is_inline(cells: list[str]) -> bool:
    return len(cells) in (2, 3) and is_class(cells[-2]) and bool(_BASE64.fullmatch(cells[-1]))


def _is_listed(cells: list[str]) -> bool:
    return len(cells) in (2, 3) and has_image_suffix(cells[-2]) and is_class(cells[-1])


def _names_an_image(cells: list[str]) -> bool:
    return any(has_image_suffix(cell) or len(cell) > 80 for cell in cells) or _is_inline(cells)


def _decoded(cell: str) -> bytes | Flaw:
    try:
        return base64.b64decode(cell.rstrip("=") + "==")
    except ValueError:
        return Flaw("the image is not valid base64")
