"""Boxes in the columns of a label file."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal
from unicodedata import normalize

import numpy as np

from glyphline.sources.table import ROWS_PROBED, Row, Table, corners

log = logging.getLogger(__name__)

BoxForm = Literal["auto", "corners", "sizes", "centres", "ignore"]

BOX_NAME = re.compile(r"(?:bounding.?|b)?box|points|polygon|quad|coord(?:inate)?s", re.IGNORECASE)

_NAMED: dict[str, BoxForm] = {
    "x1 y1 x2 y2 x3 y3 x4 y4": "corners",
    "x0 y0 x1 y1 x2 y2 x3 y3": "corners",
    "xmin ymin xmax ymax": "corners",
    "x0 y0 x1 y1": "corners",
    "x1 y1 x2 y2": "corners",
    "left top right bottom": "corners",
    "xtl ytl xbr ybr": "corners",
    "startx starty endx endy": "corners",
    "xcenter ycenter width height": "centres",
    "xcenter ycenter w h": "centres",
    "centerx centery width height": "centres",
    "cx cy w h": "centres",
    "x y w h": "sizes",
    "x y width height": "sizes",
    "left top width height": "sizes",
}
_NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")
_IMAGES_PROBED = 6
_SLACK = 0.05  # of an image's size


def without_box_columns(
    table: Table, size_of: Callable[[Row], tuple[int, int] | None], form: BoxForm, file: object
) -> Table:
    """With those columns emptied, and each row's box taken from them if the boxes fit the images.

    Beside crops, such columns often say where each once came from.
    """
    for columns, named_form in _candidates(table, form):
        numbers = [_numbers(row, columns) for row in table.rows]
        relative = all(number <= 1 + _SLACK for found in numbers for number in found)
        probed = _probed(table, numbers, size_of) if form != "ignore" else []
        forms = [form] if form != "auto" else [named_form] if named_form else ["corners", "sizes"]
        fitting = [each for each in forms if _fit(probed, each, relative)]
        if form not in ("auto", "ignore"):
            fitting = [form]
        elif not fitting and not any(table.names) and len(table.names) != len(columns) + 1:
            continue
        if probed and not fitting and any(table.names) and not _describe_crops(probed):
            log.warning(
                "The boxes in %s do not fit its images, and are ignored. To use them, say what "
                "their numbers mean with convert.boxes.",
                file,
            )
        if len(fitting) > 1 and len(probed[0][0]) == 4:
            log.warning(
                "The boxes in %s are read as left, top, right and bottom. If they end in width "
                "and height, set convert.boxes=sizes or centres.",
                file,
            )
        rows = []
        for row, found in zip(table.rows, numbers, strict=True):
            filled = any(map(row.cell, columns))
            row = row._replace(cells=["" if at in columns else c for at, c in enumerate(row.cells)])
            rows.append(
                row.boxed(_ordered(_as_corners(fitting[0], found)), relative)
                if fitting and filled
                else row
            )
        names = ["" if at in columns else name for at, name in enumerate(table.names)]
        return replace(table, names=names, rows=rows)
    return table


def corner_columns(names: list[str], rows: list[Row]) -> list[int] | None:
    """Those that give a box by its corners or edges in pixels. None if boxes have another form."""
    for columns, form in _candidates(Table("", names, rows), "auto"):
        numbers = [number for row in rows for number in _numbers(row, columns)]
        return columns if form == "corners" and max(numbers, default=2) > 1 + _SLACK else None
    return []


def corners_in(row: Row, columns: list[int]) -> list[float]:
    """The eight numbers of the box in `corner_columns`, or none."""
    box = row.boxed(_ordered(_numbers(row, columns))).box if any(map(row.cell, columns)) else None
    return np.ravel(box.points).tolist() if box and len(box.points) == 4 else []


def _candidates(table: Table, chosen: BoxForm) -> Iterator[tuple[list[int], BoxForm | None]]:
    """Columns, with their form if their names tell it."""
    plain = [re.sub(r"^b?box|[\W_]", "", name.lower().rpartition(".")[2]) for name in table.names]
    for names, form in _NAMED.items():
        if set(names.split()) <= set(plain):
            yield list(map(plain.index, names.split())), form
    head = table.rows[:ROWS_PROBED]
    for at, name in enumerate(table.names):
        if BOX_NAME.fullmatch(name) and any(len(_numbers(row, [at])) >= 4 for row in head):
            yield [at], None
    if head and (not any(table.names) or chosen not in ("auto", "ignore")):
        columns = range(len(table.names))
        numeric = {at for at in columns if all(_NUMBER.fullmatch(row.cell(at)) for row in head)}
        for count in 8, 4:
            runs = (list(range(start, start + count)) for start in columns)
            yield from ((run, None) for run in runs if numeric.issuperset(run))


def _numbers(row: Row, columns: list[int]) -> list[float]:
    cells = (row.cell(at).replace(",", ".") if len(columns) > 1 else row.cell(at) for at in columns)
    return [float(number) for cell in cells for number in _NUMBER.findall(normalize("NFKC", cell))]


def _as_corners(form: str, numbers: list[float]) -> list[float]:
    if form == "corners" or len(numbers) != 4:
        return numbers
    x, y, width, height = numbers
    shift = 0.5 * (form == "centres")
    return corners(x - shift * width, y - shift * height, width, height)


def _ordered(numbers: list[float]) -> list[float]:
    """For a rectangle that was dragged from another corner."""
    if len(numbers) != 4:
        return numbers
    (left, right), (top, bottom) = sorted(numbers[::2]), sorted(numbers[1::2])
    return [left, top, right, bottom]


def _describe_crops(probed: list[tuple[list[float], tuple[int, int]]]) -> bool:
    """Whether the images are already crops, with the shape of their boxes."""

    def has_shape(numbers: list[float], aspect: float) -> bool:
        boxes = (
            Row(None, []).boxed(_as_corners(form, numbers)).box for form in ("corners", "sizes")
        )
        sides = (np.ptp(box.points, axis=0) for box in boxes if box)
        return any(0.8 * aspect * high < wide < 1.25 * aspect * high for wide, high in sides)

    return 2 * sum(has_shape(numbers, w / h) for numbers, (w, h) in probed) > len(probed)


def _probed(
    table: Table, numbers: list[list[float]], size_of: Callable[[Row], tuple[int, int] | None]
) -> list[tuple[list[float], tuple[int, int]]]:
    filled = [pair for pair in zip(table.rows, numbers, strict=True) if pair[1]]
    some = filled[:: max(1, len(filled) // _IMAGES_PROBED)]
    return [(found, size) for row, found in some if (size := size_of(row))]


def _fit(probed: list[tuple[list[float], tuple[int, int]]], form: str, relative: bool) -> bool:
    inside = whole = 0
    for numbers, size in probed:
        if box := Row(None, []).boxed(_as_corners(form, numbers)).box:
            points = np.array(box.points) / (1 if relative else size)
            inside += points.min() >= -_SLACK and points.max() <= 1 + _SLACK
            whole += (np.abs(np.ptp(points, axis=0) - 1) <= _SLACK).all()
    return inside > 0.6 * len(probed) and whole < len(probed)
