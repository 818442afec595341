"""Writing the ONNX file with its description and checksum, and knowing it again."""

import hashlib
from contextlib import suppress
from pathlib import Path

import onnx

from glyphline.core.errors import GlyphlineError
from glyphline.reading import checksum
from glyphline.reading.onnx_model import METADATA_KEY, ExportedInfo, OnnxModel
from glyphline.tracking.download import is_registered


def save(model: onnx.ModelProto, info: ExportedInfo, path: Path) -> None:
    onnx.helper.set_model_props(model, {METADATA_KEY: info.model_dump_json()})
    sha256 = hashlib.sha256(model.SerializeToString()).hexdigest()
    model.metadata_props.add(key=checksum.KEY, value=sha256)
    onnx.save(model, path)


def is_exported(path: Path) -> bool:
    """Not a model that someone made from ours, which keeps our metadata."""
    with suppress(GlyphlineError):
        model = OnnxModel(path)
        if checksum.is_intact(model.content):
            return True
        # These formats had no checksum. If the registry has the same bytes, nothing is lost.
        return model.info.format_version < 3 and is_registered(path)
    return False
