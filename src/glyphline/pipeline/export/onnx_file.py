"""Writing the ONNX file with its description and checksum, and knowing it again."""

import hashlib
from contextlib import suppress
from pathlib import Path

import onnx

from glyphline.core.errors import GlyphlineError
from glyphline.reading import checksum
from glyphline.reading.onnx_model import METADATA_KEY, ExportedInfo, OnnxModel


def save(model: onnx.ModelProto, info: ExportedInfo, path: Path) -> None:
    onnx.helper.set_model_props(model, {METADATA_KEY: info.model_dump_json()})
    sha256 = hashlib.sha256(model.SerializeToString()).hexdigest()
    model.metadata_props.add(key=checksum.KEY, value=sha256)
    onnx.save(model, path)


def is_exported(path: Path) -> bool:
    """Not a model that someone made from ours, which keeps our metadata."""
    with suppress(GlyphlineError):
        OnnxModel(path)
        if checksum.is_intact(path.read_bytes()):
            return True
        model = onnx.load(path, load_external_data=False)
        keys = (prop.key for prop in model.metadata_props)
        return (model.producer_name, model.doc_string, *keys) == ("tf2onnx", "", METADATA_KEY)
    return False
