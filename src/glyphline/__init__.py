"""Read short text from images.

>>> import glyphline
>>> glyphline.Reader("model.onnx").read("meter.png").text

The names in `__all__` are the public Python API. They load on first use, so that importing any
one part of the package does not import the others.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glyphline.ctc.decoders import ctc_beam_search, ctc_greedy_decode
    from glyphline.ctc.loss import ctc_loss
    from glyphline.data.api import convert
    from glyphline.data.crops import ten_crops
    from glyphline.data.dataset import Batch, Dataset
    from glyphline.data.sample import Record
    from glyphline.errors import GlyphlineError
    from glyphline.reading.reader import Reader, Reading

__all__ = [
    "Batch",
    "Dataset",
    "GlyphlineError",
    "Reader",
    "Reading",
    "Record",
    "convert",
    "ctc_beam_search",
    "ctc_greedy_decode",
    "ctc_loss",
    "ten_crops",
]

_HOMES = {
    "Batch": "glyphline.data.dataset",
    "Dataset": "glyphline.data.dataset",
    "GlyphlineError": "glyphline.errors",
    "Reader": "glyphline.reading.reader",
    "Reading": "glyphline.reading.reader",
    "Record": "glyphline.data.sample",
    "convert": "glyphline.data.api",
    "ctc_beam_search": "glyphline.ctc.decoders",
    "ctc_greedy_decode": "glyphline.ctc.decoders",
    "ctc_loss": "glyphline.ctc.loss",
    "ten_crops": "glyphline.data.crops",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'glyphline' has no attribute {name!r}")
    try:
        return getattr(import_module(_HOMES[name]), name)
    except ModuleNotFoundError as error:
        error.add_note(f"glyphline.{name} needs the train extra: install glyphline[train].")
        raise
