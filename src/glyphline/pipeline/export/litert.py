"""A network as a LiteRT file, which carries its description as a zip at its end."""

import contextlib
import hashlib
import io
import json
import warnings
import zipfile
from pathlib import Path

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.images.decoding import Pixels
from glyphline.reading.onnx_model import INPUT, OUTPUT, ExportedInfo, OnnxModel, Output

_DESCRIPTION = "glyphline.json"


def write_litert(network: keras.Model, info: ExportedInfo, path: Path) -> None:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    image = tf.TensorSpec([1, *network.input.shape[1:]], tf.uint8, INPUT)
    network = keras.models.clone_model(
        network, clone_function=lambda layer: layer, call_function=_with_known_channels
    )
    read = tf.function(lambda x: tf.nn.log_softmax(network(x, training=False)), autograph=False)
    # With constants for Keras's variables, and in a module, which gives the file a signature.
    frozen, module = (
        convert_variables_to_constants_v2(read.get_concrete_function(image)),
        tf.Module(),
    )
    module.read = tf.function(lambda image: {OUTPUT: frozen(image)[0]}, [image], autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [module.read.get_concrete_function()], module
    )
    with contextlib.redirect_stdout(io.StringIO()):
        path.write_bytes(content := converter.convert())
    facts = info.model_dump(mode="json", exclude={"profile", "compared"})
    facts |= {"network_bytes": len(content), "network_sha256": hashlib.sha256(content).hexdigest()}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), json.dumps(facts))


def _with_known_channels(layer: keras.Layer, *args: object, **kwargs: object) -> keras.KerasTensor:
    """Upsampling hides the channels from the converter, which then refuses the next convolution."""
    x = layer(*args, **kwargs)
    if isinstance(layer, keras.layers.UpSampling2D):
        return keras.ops.reshape(x, (1, x.shape[1], -1, x.shape[3]))
    return x


def is_exported_litert(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile, KeyError, ValueError, TypeError):
        with zipfile.ZipFile(path) as archive:
            facts, names = json.loads(archive.read(_DESCRIPTION)), archive.namelist()
        found = hashlib.sha256(path.read_bytes()[: facts["network_bytes"]]).hexdigest()
        return bool(found == facts["network_sha256"]) and names == [_DESCRIPTION]
    return False


class LiteRtModel(OnnxModel):
    """Reads as the ONNX file would, with the LiteRT file's network. For one thread."""

    def __init__(self, onnx_file: Path, litert_file: Path) -> None:
        super().__init__(onnx_file)
        with warnings.catch_warnings(action="ignore"):  # that it will move to a package of its own
            self._read = tf.lite.Interpreter(str(litert_file), num_threads=1).get_signature_runner()

    def run(self, pixels: Pixels) -> Output:
        return Output(self._read(**{INPUT: pixels[None]})[OUTPUT][0])
