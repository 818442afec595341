"""How many CTC frames an image gives."""

from typing import Any


def frame_count(width: Any, frame_width: int) -> Any:
    """For a number, an array or a tensor of widths."""
    return (width + frame_width - 1) // frame_width
