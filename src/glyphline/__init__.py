"""OCR for short text.

>>> import glyphline
>>> glyphline.Reader("model.onnx").read("meter.png").text

The names in `__all__` are the public Python API. They load on first use, so that importing any
one part of the package does not import the others.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glyphline.core.errors import GlyphlineError as GlyphlineError
    from glyphline.ctc.decoders import ctc_beam_search as ctc_beam_search
    from glyphline.ctc.decoders import ctc_greedy_decode as ctc_greedy_decode
    from glyphline.ctc.loss import ctc_loss as ctc_loss
    from glyphline.images.samples import Record as Record
    from glyphline.pipeline.convert.api import convert as convert
    from glyphline.reading.reader import Reader as Reader
    from glyphline.reading.reader import Reading as Reading
    from glyphline.records.dataset import Batch as Batch
    from glyphline.records.dataset import Dataset as Dataset
    from glyphline.records.dataset import ten_crops as ten_crops

_EXPORTS = {
    "core.errors": ["GlyphlineError"],
    "ctc.decoders": ["ctc_beam_search", "ctc_greedy_decode"],
    "ctc.loss": ["ctc_loss"],
    "images.samples": ["Record"],
    "pipeline.convert.api": ["convert"],
    "reading.reader": ["Reader", "Reading"],
    "records.dataset": ["Batch", "Dataset", "ten_crops"],
}
_HOMES = {name: f"glyphline.{home}" for home, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'glyphline' has no attribute {name!r}")
    try:
        return getattr(import_module(_HOMES[name]), name)
    except ModuleNotFoundError as error:
        error.add_note(f"glyphline.{name} needs the train extra: install glyphline[train].")
        raise
