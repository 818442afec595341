"""What the public CTC operations ask of their arguments."""

from collections.abc import Sequence
from numbers import Integral

from glyphline.core.errors import GlyphlineError

Shape = Sequence[int | None]  # None for a size that is not known until a graph runs


class CtcError(GlyphlineError, ValueError):
    """An argument of the wrong rank, size or range."""


def check_logits(shape: Shape) -> None:
    if len(shape) != 3:
        raise CtcError(f"logits must have rank 3, [time, batch, classes], not {list(shape)}.")
    if shape[2] is None or shape[2] < 2:
        raise CtcError(f"logits need 2 or more classes, counting the blank, not {shape[2]}.")


def check_per_sample(name: str, shape: Shape, rank: int, logits: Shape) -> None:
    if len(shape) != rank:
        raise CtcError(f"{name} must have rank {rank}, with the batch first, not {len(shape)}.")
    if None not in (shape[0], logits[1]) and shape[0] != logits[1]:
        raise CtcError(
            f"{name} has a batch of {shape[0]}, and logits one of {logits[1]}. "
            "logits must be [time, batch, classes]."
        )


def blank_class(blank_index: int, class_count: int) -> int:
    if not isinstance(blank_index, Integral) or not -class_count <= int(blank_index) < class_count:
        raise CtcError(f"blank_index={blank_index!r} is not one of the {class_count} classes.")
    return int(blank_index) % class_count


def check_count(name: str, value: int, maximum: int) -> None:
    if not isinstance(value, Integral) or not 1 <= int(value) <= maximum:
        raise CtcError(f"{name} must be a whole number from 1 to {maximum:,}, not {value!r}.")
