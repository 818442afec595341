"""A format prior from the shapes of the labels, which a network cannot learn from a few images."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from glyphline.core.labels import are_numbers
from glyphline.core.starts import FEW_IMAGES
from glyphline.model_info import ModelInfo
from glyphline.reading.onnx_model import UsualFormat

_ALPHANUMERIC, _OTHER_SCRIPT = "[0-9A-Za-z]", r"[^\x00-\x7f]"
_MAX_NEW_SHAPE_CHANCE = 0.25
_MAX_PATTERN_SYMBOLS = 1000


def gains_from_usual_format(info: ModelInfo, pretrained: bool, training_images: int) -> bool:
    """A network that began from scratch, or has seen many labels, has learnt the format itself."""
    return pretrained and training_images < FEW_IMAGES and not info.preprocessing.right_to_left


def usual_format(labels: Iterable[str], earlier: Iterable[str] = ()) -> UsualFormat | None:
    """None if there are too many shapes. A shape is a length, and where the punctuation is.

    `earlier` are labels that the model's start was trained on.
    """
    labels = [*(labels := list(labels)), *sorted(set(earlier) - set(labels))]
    shapes = Counter(tuple(map(_kind, label)) for label in labels)
    # Good and Turing: a new shape is about as likely as those that came once.
    unusual = (sum(count == 1 for count in shapes.values()) + 1) / (shapes.total() + 2)
    if unusual > _MAX_NEW_SHAPE_CHANCE or sum(map(len, shapes)) > _MAX_PATTERN_SYMBOLS:
        return None
    # A counter without leading zeros gains a digit when it rolls over from 9.
    if (numbers := are_numbers(labels)) and not any(re.match("0[0-9]", label) for label in labels):
        shapes.update(("1", *map(_kind, label)) for label in labels if label[0] == "9")
    branches = (
        "".join(f"{kind}{{{len(list(run))}}}" for kind, run in groupby(shape))
        for shape in sorted(shapes)
    )
    pattern = f"-?({'|'.join(branches)})" if numbers else "|".join(branches)
    return UsualFormat(pattern=pattern, odds=round((1 - unusual) / unusual, 1))


def _kind(symbol: str) -> str:
    if not symbol.isascii():
        return _OTHER_SCRIPT
    return _ALPHANUMERIC if symbol.isalnum() else re.escape(symbol)
