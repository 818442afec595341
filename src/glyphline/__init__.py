"""Read short text from images.

>>> import glyphline
>>> glyphline.Reader("model.onnx").read("meter.png").text

The names in `__all__` are the public Python API. They load on first use, so that importing any
one part of the package does not import the others.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glyphline.errors import GlyphlineError
    from glyphline.reading.reader import Reader, Reading

__all__ = ["GlyphlineError", "Reader", "Reading"]

_HOMES = {
    "GlyphlineError": "glyphline.errors",
    "Reader": "glyphline.reading.reader",
    "Reading": "glyphline.reading.reader",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'glyphline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
