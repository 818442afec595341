"""A photograph with boxes, and what was read in them, drawn on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from glyphline.core.labels import reordered
from glyphline.images.boxes import Corners, Points
from glyphline.images.pyramid import Pyramid

GREEN, RED, AMBER, BLUE = "#2ee66b", "#ff5a4d", "#ffc233", "#4db8ff"

_SIDE_WITH_INSET, _INSET = 480, (200, 100)


class Mark(NamedTuple):
    corners: Points | Corners | None  # without them, the caption goes in the top left
    colour: str
    caption: str = ""


def draw_boxes(photograph: Pyramid, marks: Sequence[Mark], side: int) -> Image.Image:
    """With that longer `side`, and without metadata. A dot marks each box's first corner."""
    scale = side / max(photograph.size)
    width, height = (max(1, round(each * scale)) for each in photograph.size)
    picture = photograph.resized((width, height)).convert("RGB")
    picture.info = {}
    pen, line = ImageDraw.Draw(picture), max(2, round(max(width, height) / 400))
    for corners, colour, caption in marks:
        left = top = bottom = 0.0
        if corners is not None:
            points = np.array(corners) * scale
            pen.line([*points.ravel(), *points[0]], "black", line + 2, "curve")  # on any ground
            pen.line([*points.ravel(), *points[0]], colour, line, "curve")
            pen.circle(points[0].tolist(), 1.5 * line, colour)
            (left, top), bottom = points.min(0) - (0, 2 * line), points[:, 1].max() + 2 * line
        if caption:
            label = _label(reordered(caption), colour, 7 * line)
            y = top - label.height if top >= label.height else min(bottom, height - label.height)
            picture.paste(label, (round(max(0, min(left, width - label.width))), round(max(0, y))))
    return picture


def draw_with_inset(photograph: Pyramid, marks: Sequence[Mark]) -> Image.Image:
    """A small text is also shown enlarged, in the corner that is furthest from it."""
    picture = draw_boxes(photograph, marks, _SIDE_WITH_INSET)
    boxed = [
        mark._replace(corners=np.array(mark.corners)) for mark in marks if mark.corners is not None
    ]
    if not boxed or min(picture.size) < 2 * _INSET[1]:
        return picture
    first = np.array(boxed[0].corners)
    step = 1.4 * (np.ptp(first, axis=0) / _INSET).max()  # from one pixel of the inset to the next
    if step * 1.5 > max(photograph.size) / _SIDE_WITH_INSET:
        return picture
    origin = first.mean(0) - np.multiply(_INSET, step / 2)
    inset = Pyramid(photograph.warped(np.column_stack([step * np.eye(2), origin]), _INSET))
    moved = [mark._replace(corners=(mark.corners - origin) / step) for mark in boxed]
    framed = ImageOps.expand(draw_boxes(inset, moved, _INSET[0]), 2, "white")
    far = first.mean(0) < np.divide(photograph.size, 2)
    picture.paste(framed, tuple((np.subtract(picture.size, framed.size) * far).tolist()))
    return picture


def _label(text: str, colour: str, size: int) -> Image.Image:
    runs = _font_runs(text, size)
    left, width = size / 4, sum(font.getlength(run) for run, font in runs)
    label = Image.new("RGB", (round(width + 2 * left), round(1.4 * size)), colour)
    for run, font in runs:
        ImageDraw.Draw(label).text((left, 1.05 * size), run, "black", font, "ls")
        left += font.getlength(run)
    return label


def _font_runs(
    text: str, size: int
) -> Sequence[tuple[str, ImageFont.FreeTypeFont | ImageFont.ImageFont]]:
    """Pillow's own font has only ASCII, and the base install cannot list the machine's."""
    if not text.isascii():
        try:
            from glyphline.images.fonts import drawable, font_runs
        except ModuleNotFoundError:
            text = text.encode("ascii", "backslashreplace").decode()
        else:
            return font_runs(drawable(text), size)
    return [(text, ImageFont.load_default(size))]
