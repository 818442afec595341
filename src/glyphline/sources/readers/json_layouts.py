"""Other tools' JSON documents: MMOCR, COCO and Label Studio. To add one, add to `_LAYOUTS`."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from glyphline.core.errors import GlyphlineError
from glyphline.images.samples import SkipReason
from glyphline.sources.readers import label_studio
from glyphline.sources.source import ILLEGIBLE
from glyphline.sources.table import Row, Table, corners

_COCO_TEXTS = "text", "utf8_string", "transcription", "value", "label", "caption"


class _JsonLayout(NamedTuple):
    name: str
    keys: tuple[str, ...]  # that its text holds
    table: Callable[[Any], Table | None]  # None if the document is of another kind after all


def parse_json_layout(text: str, name: object) -> Table | None:
    for layout in _LAYOUTS:
        if not all(f'"{key}"' in text for key in layout.keys):
            continue
        try:
            document = json.loads(text, parse_int=str, parse_float=str)  # 1.50 stays as typed
        except (ValueError, RecursionError):
            return None
        try:
            table = layout.table(document)
            if table and not all(isinstance(c, str) for row in table.rows for c in row.cells):
                raise TypeError
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            lack = f": an entry lacks {error}" if isinstance(error, KeyError) else ""
            raise GlyphlineError(
                f"{name} looks like {layout.name}'s JSON, but does not have its structure{lack}. "
                "Export it again."
            ) from error
        if table:
            return table
    return None


def _mmocr(document: Any) -> Table | None:
    def rows() -> Iterator[Row]:
        for image in document["data_list"]:
            for found in image["instances"]:
                reason = SkipReason(ILLEGIBLE) if found.get("ignore") else None
                row = Row(None, [image["img_path"], found.get("text") or ""], reason)
                yield row.boxed(box) if (box := found.get("polygon") or found.get("bbox")) else row

    return Table.of_pairs("MMOCR", rows()) if "data_list" in document else None


def _coco(document: Any) -> Table | None:
    """COCO-Text and TextOCR keep the same parts by their ids, as `imgs` and `anns`."""

    def part(*names: str) -> list[Any]:
        found: Any = next((document[name] for name in names if name in document), [])
        return list(found.values() if isinstance(found, dict) else found)

    if not (images := part("images", "imgs")):
        return None
    by_id, found = {image["id"]: image for image in images}, part("annotations", "anns")
    fields = [(each.get("attributes") or {}) | each for each in found]  # CVAT uses the first
    attributes = {name: None for each in found for name in each.get("attributes") or {}}
    usual = [name for name in _COCO_TEXTS if any(name in each for each in fields)]
    names = usual[:1] or [n for n in attributes if any(isinstance(f.get(n), str) for f in fields)]

    def row_of(own: Any) -> Row:
        image = by_id.get(own["image_id"], {})
        reason = SkipReason(ILLEGIBLE) if own.get("legibility") == "illegible" else None
        row = Row(None, [image.get("file_name", ""), *(own.get(n) or "" for n in names)], reason)
        outlines = own.get("segmentation")  # or a mask, which is an object
        outline = outlines[0] if isinstance(outlines, list) and len(outlines) == 1 else None
        if not (outline := outline or own.get("points")) and not own.get("bbox"):
            return row
        numbers = list(map(float, outline)) if outline else corners(*map(float, own["bbox"]))
        size = [float(image.get(side) or 0) for side in ("width", "height")]
        if not all(size):
            return row.boxed(numbers)
        # As shares, which still hold if the files have been resized since.
        return row.boxed([value / size[at % 2] for at, value in enumerate(numbers)], relative=True)

    return Table("COCO", ["image", *(["text"] if usual else names)], list(map(row_of, fields)))


_LAYOUTS = (
    _JsonLayout("MMOCR", ("data_list", "img_path", "instances"), _mmocr),
    _JsonLayout("COCO", ("image_id", "file_name"), _coco),
    _JsonLayout("Label Studio", ("result", "from_name", "data"), label_studio.of_tasks),
    _JsonLayout("Label Studio", ("annotation_id", "original_width"), label_studio.of_flat_tasks),
)
