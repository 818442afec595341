"""A network as an ONNX graph, behind a recogniser's frozen layers if it is their head."""

import logging
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import compose

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.images.decoding import Pixels
from glyphline.model.recogniser import FEATURES, OPSET
from glyphline.reading import locator
from glyphline.reading.onnx_model import INPUT, OUTPUT, session_of

_HEAD_INPUT = "head_input"


class Frozen:
    """The layers that `Recogniser.frozen` gives. Threads may share them."""

    def __init__(self, graph: onnx.ModelProto) -> None:
        self.graph = graph
        self._session = session_of(graph.SerializeToString())
        self.depth: int = self._session.get_outputs()[0].shape[-1]

    def features(self, pixels: Pixels) -> NDArray[np.float32]:
        """[1, frames, depth]."""
        return np.asarray(self._session.run(None, {INPUT: pixels[None]})[0][0])


class Exportable:
    """It must be used on the CPU, as ONNX Runtime is: a GPU's reduced precision differs."""

    def __init__(self, network: keras.Model, frozen: Frozen | None = None) -> None:
        self._frozen, name = frozen, _HEAD_INPUT if frozen else INPUT
        self._log_probs = tf.function(
            lambda image: {OUTPUT: tf.nn.log_softmax(network(image, training=False))},
            input_signature=[tf.TensorSpec(network.input.shape, network.input.dtype, name)],
            autograph=False,
        )

    def log_probs(self, pixels: Pixels) -> NDArray[np.float32]:
        """[frames, classes], from Keras."""
        seen = self._frozen.features(pixels) if self._frozen else pixels
        # Twice over, because oneDNN's convolutions are far slower on a batch of one.
        return np.asarray(self._log_probs(np.stack([seen] * 2))[OUTPUT][0])

    def to_onnx(self) -> onnx.ModelProto:
        model = _converted(self._log_probs)
        if self._frozen:
            model.ir_version = self._frozen.graph.ir_version
            model = compose.merge_models(self._frozen.graph, model, [(FEATURES, _HEAD_INPUT)])
        return _with_axes(model, {0: "batch", 2: "width"}, {0: "batch", 1: "frames"})


def locator_as_onnx(network: keras.Model) -> onnx.ModelProto:
    function = tf.function(
        lambda image: {locator.OUTPUT: network(image, training=False)},
        input_signature=[tf.TensorSpec(network.input.shape, network.input.dtype, INPUT)],
        autograph=False,
    )
    with tf.device("/CPU:0"):
        model = _converted(function)
    return _with_axes(
        model, {0: "batch", 1: "height", 2: "width"}, {0: "batch", 1: "rows", 2: "columns"}
    )


def _converted(function: Any) -> onnx.ModelProto:
    import tf2onnx  # it imports TensorFlow, which must have been quietened first

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    model: onnx.ModelProto
    model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=OPSET)
    return model


def _with_axes(model: onnx.ModelProto, *names: dict[int, str]) -> onnx.ModelProto:
    """Of its input, and of its output."""
    for value, axes in zip((*model.graph.input, *model.graph.output), names, strict=True):
        for axis, name in axes.items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    return model
