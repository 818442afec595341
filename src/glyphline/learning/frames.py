"""How many frames an image gives, and whether its label fits into them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from glyphline.alphabet import frames_needed
from glyphline.data.records import read_records
from glyphline.errors import GlyphlineError


def frame_count(width: Any, frame_width: int) -> Any:
    """For a number, an array or a tensor of widths."""
    return (width + frame_width - 1) // frame_width


def check_labels_fit(shards: Sequence[Path], frame_width: int) -> None:
    """A label with too few frames has an infinite loss, so it is refused before training."""
    misfits = [
        (record.key, frames_needed(record.text), record.pixels.shape[1])
        for record in read_records(shards)
        if frames_needed(record.text) > frame_count(record.pixels.shape[1], frame_width)
    ]
    if not misfits:
        return
    cure = "convert with a larger convert.height"
    for narrower in (4, 2, 1):
        if all(needed <= frame_count(width, narrower) for _, needed, width in misfits):
            cure = f"set train.frame_width={narrower}, or {cure}"
            break
    key, needed, width = misfits[0]
    others = f" ({len(misfits) - 1:,} more like it)" if len(misfits) > 1 else ""
    raise GlyphlineError(
        f"The label of {key} is too long for its image{others}: it needs {needed} frames, and "
        f"{width} pixels give {frame_count(width, frame_width)}. If the label is right, {cure}."
    )
