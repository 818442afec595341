"""Label Studio's exports: whole tasks in JSON, and flat ones in JSON-MIN and CSV."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from glyphline.images.samples import SkipReason
from glyphline.sources.table import Row, Table

_NAME = "Label Studio"
_UNPAIRED = SkipReason("its boxes and texts do not pair up, so export it as JSON")


def of_tasks(tasks: Any) -> Table | None:
    """The newest annotation of each. Every field of data and every text area is a column."""
    if not isinstance(tasks, list):
        return None
    columns: dict[str, int] = {}
    rows = []
    for task in tasks:
        data = {f"data.{key}": cell for key, cell in task["data"].items() if isinstance(cell, str)}
        done = task.get("annotations") or task.get("completions") or []
        kept = [each for each in done if not each.get("was_cancelled")]
        newest: Any = max(reversed(kept), key=lambda each: each.get("updated_at") or "", default={})
        for texts, shape in _regions(newest.get("result", [])):
            cells = {columns.setdefault(k, len(columns)): v for k, v in (data | texts).items()}
            row = Row(None, [cells.get(at, "") for at in range(len(columns))])
            rows.append(_boxed(row, shape) if shape else row)
    # What the user typed is the text, whatever its name, and what they imported is not.
    names = [name.replace("data.", "source.", 1) for name in columns]
    return Table(_NAME, names, rows)


def of_flat_tasks(tasks: Any) -> Table | None:
    """With boxes, where a task has a list of shapes and, in the same order, one of texts."""
    if not isinstance(tasks, list):
        return None
    return Table.of_pairs(_NAME, (row for task in tasks for row in _flat_rows(task)))


def with_boxes(table: Table) -> Table:
    """A CSV export holds those lists as JSON. Any other table stays as it is."""
    cells = (cell for row in table.rows for cell in row.cells)
    if "annotation_id" not in table.names or not any('"original_width"' in cell for cell in cells):
        return table
    rows = (
        found._replace(line=row.line)
        for row in table.rows
        for found in _flat_rows(dict(zip(table.names, map(_value, row.cells), strict=False)))
    )
    return Table.of_pairs(_NAME, rows)


def _regions(results: list[Any]) -> list[tuple[dict[str, str], Any]]:
    """A shape and its text are separate results with one id."""
    shapes = {
        result.get("id"): result | result["value"]
        for result in results
        if {"x", "points"} & result.get("value", {}).keys()
    }
    texts: dict[str | None, dict[str, str]] = {}
    for result in results:
        if result.get("type") == "textarea":
            region = result.get("id") if result.get("id") in shapes else None
            texts.setdefault(region, {})[result["from_name"]] = "\n".join(result["value"]["text"])
    if list(texts) == [None] and len(shapes) == 1:  # one box, and a text for the whole image
        return [(texts[None], shape) for shape in shapes.values()]
    regions = [(texts.get(region, {}), shape) for region, shape in shapes.items()]
    return regions if texts.keys() & shapes.keys() else [(texts.get(None, {}), None)]


def _flat_rows(task: dict[str, Any]) -> Iterator[Row]:
    image = str(next((task[key] for key in ("ocr", "image", "img") if key in task), ""))
    texts = next((task[key] for key in ("transcription", "text") if key in task), "")
    texts = texts if isinstance(texts, list) else [texts]
    # Only the list of labels has every shape, if there are both rectangles and polygons.
    shapes: list[Any] = max(filter(_are_shapes, task.values()), key=len, default=[])
    if len(shapes) != len(texts) or not all(isinstance(text, str) for text in texts):
        yield Row(None, [image, ""], _UNPAIRED if any(texts) else None)
        return
    for shape, text in zip(shapes, texts, strict=True):
        yield _boxed(Row(None, [image, text]), shape)


def _are_shapes(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(shape, dict) and "original_width" in shape for shape in value
    )


def _value(cell: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_int=str, parse_float=str) if cell[:1] == "[" else cell
    return cell


def _boxed(row: Row, shape: dict[str, Any]) -> Row:
    """Sizes are percentages. A rectangle is turned clockwise, in pixels, about its top left."""
    try:
        if "points" in shape:
            return row.boxed([[float(x) / 100, float(y) / 100] for x, y in shape["points"]], True)
        x, y, width, height = (float(shape[key]) / 100 for key in ("x", "y", "width", "height"))
        angle = math.radians(float(shape.get("rotation") or 0))
        aspect = float(shape["original_width"]) / float(shape["original_height"]) if angle else 1
        cos, sin = math.cos(angle), math.sin(angle)
        points = [
            [x + along * cos - down * sin / aspect, y + along * sin * aspect + down * cos]
            for along, down in ((0, 0), (width, 0), (width, height), (0, height))
        ]
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return row.boxed(shape)  # which gives the reason
    return row.boxed(points, relative=True, ordered=True)
