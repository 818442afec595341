"""Each measure in plain words, and the least difference in it that matters."""

from collections.abc import Callable
from typing import NamedTuple


class Measure(NamedTuple):
    title: str
    tolerance: float  # two images that differ by less are alike
    lower: str  # finishes "The images are ..."
    higher: str | None  # None if that is no harm
    shown: Callable[[float], str]
    plain: bool = True  # whether its figures mean something to a reader


def _edge(side: str) -> Measure:
    lower, higher = (
        f"emptier at the {side} edge, as if cropped differently",
        f"fuller at the {side} edge, as if cut off",
    )
    return Measure(
        f"Strokes at the {side} edge", 0.25, lower, higher, lambda v: f"{2**v:.0%}", False
    )


MEASURES = {
    "shape": Measure("Shape", 0.06, "narrower", "wider", lambda v: f"{2**v:.1f} to 1"),
    "brightness": Measure("Brightness", 8, "darker", "brighter", lambda v: f"{v / 255:.0%}"),
    "contrast": Measure("Contrast", 0.2, "fainter", "starker", lambda v: f"{2**v / 255:.0%}"),
    "polarity": Measure(
        "Polarity", 0.15, "more dark on light", "more light on dark", "{:+.1f}".format, False
    ),
    "colour": Measure("Colour", 5, "greyer", "more colourful", lambda v: f"{v / 255:.0%}"),
    "sharpness": Measure(
        "Sharpness", 0.06, "more blurred", "sharper or noisier", lambda v: f"{2**v:.2f}", False
    ),
    **{side: _edge(side) for side in ("left", "right", "top", "bottom")},
    "length": Measure(
        "Length of text", 0.5, "read as shorter texts", "read as longer texts", "{:.0f}".format
    ),
    "confidence": Measure("Confidence", 0.05, "read with less confidence", None, "{:.0%}".format),
}
