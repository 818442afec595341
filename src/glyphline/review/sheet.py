"""A picture of images with their readings."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from glyphline.data.sample import Record
from glyphline.fonts import USUAL_FAMILY, drawable, font_with
from glyphline.reading.reader import Reading

_RIGHT, _WRONG, _QUIET = "#15603a", "#b3261e", "#555555"
_PAGE_INCHES, _TITLE_INCHES, _CAPTION_INCHES = 10.0, 0.7, 0.5


def draw_sheet(path: Path, title: str, samples: Sequence[tuple[Record, Reading]]) -> None:
    aspect = max(record.pixels.shape[1] / record.pixels.shape[0] for record, _ in samples)
    columns = 6 if aspect < 2 else 4 if aspect < 6 else 2
    rows = math.ceil(len(samples) / columns)
    image_width = _PAGE_INCHES / columns - 0.3
    image_height = min(image_width / aspect, 0.9)
    page_height = _TITLE_INCHES + rows * (image_height + _CAPTION_INCHES)
    figure = Figure((_PAGE_INCHES, page_height), dpi=110)
    figure.text(0.015, 1 - 0.4 / page_height, title, fontsize=13, color=_QUIET, parse_math=False)

    for index, (record, reading) in enumerate(samples):
        row, column = divmod(index, columns)
        bottom = page_height - _TITLE_INCHES - row * (image_height + _CAPTION_INCHES) - image_height
        left, size = (
            0.015 + column / columns,
            (image_width / _PAGE_INCHES, image_height / page_height),
        )
        axes = figure.add_axes(
            (left, bottom / page_height, *size), anchor="W", xticks=[], yticks=[]
        )
        axes.imshow(record.pixels, cmap="gray", vmin=0, vmax=255)
        right = reading.text == record.text
        colour = _RIGHT if right else _WRONG
        for spine in axes.spines.values():
            spine.set(color="#cccccc" if right else colour, linewidth=1 if right else 2)
        caption = f"{'✓' if right else '✗'} {reading.text}  {reading.confidence:.0%}"
        if not right:
            caption += f"\n  {record.text}  label"
        caption = drawable(caption)
        others = {font.name for symbol in caption.replace("\n", "") if (font := font_with(symbol))}
        # A monospaced letter is 0.6 of its size wide, and an inch is 72 points.
        fitting_size = image_width * 72 / 0.6 / max(map(len, caption.splitlines()))
        axes.annotate(
            caption,
            (0, 0),
            xycoords="axes fraction",
            xytext=(0, -4),
            textcoords="offset points",
            va="top",
            color=colour,
            family=[USUAL_FAMILY, *sorted(others - {USUAL_FAMILY})],
            fontsize=min(11, fitting_size),
            parse_math=False,  # `$` in a label is a dollar sign
        )
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(path, metadata={"Software": None})
