"""The network's sizes and frames, which can be known without importing TensorFlow."""

from typing import Any, Literal, NamedTuple

Size = Literal["small", "medium", "large"]
FRAME_WIDTHS = (8, 4, 2, 1)  # pixels
BASE_HEIGHT, BASE_FRAME_WIDTH = 32, 4  # at which the built-in base was trained
BASE_POOLS = (2, 2), (2, 2), None, (2, 1), None  # after each of its first convolutions
RECOGNISER_FRAME_WIDTH = 8  # of PP-OCR


class Shape(NamedTuple):
    stages: tuple[tuple[int, ...], ...]  # each one's filters; its last convolution is pooled
    frame_features: int


SHAPES: dict[Size, Shape] = {
    "small": Shape(((16,), (32,), (64,)), 96),
    "medium": Shape(((16,), (32,), (64, 96)), 128),
    "large": Shape(((32,), (48, 64), (96, 128)), 192),
}


def frame_count(width: Any, frame_width: int) -> Any:
    """For a number, an array or a tensor of widths."""
    return (width + frame_width - 1) // frame_width
