"""A network as an ONNX graph, from memory or from a trained folder."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import compose

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.ctc.alphabet import Alphabet
from glyphline.images.decoding import Pixels
from glyphline.model.recogniser import OPSET, Recogniser
from glyphline.model.recogniser_files import RecogniserFiles
from glyphline.model.trained import TrainedModel
from glyphline.reading import locator
from glyphline.reading.onnx_model import INPUT, OUTPUT, runner_of

_HEAD_INPUT = "head_input"
_READER_AXES = {0: "batch", 2: "width"}, {0: "batch", 1: "frames"}


class Stored(NamedTuple):
    graph: onnx.ModelProto
    # [frames, classes] of one image, if the graph was converted from Keras.
    keras_log_probs: Callable[[Pixels], NDArray[np.float32]] | None = None


def stored_as_onnx(trained: TrainedModel, folder: Path) -> Stored:
    file, info = trained.checked_network(folder), trained.info
    if trained.is_recogniser:
        recogniser = Recogniser(RecogniserFiles("", file, []))
        return Stored(recogniser.masked(Alphabet(info.alphabet), info.channels, info.frame_width))
    frozen = trained.checked_frozen(folder)
    function = _log_probs(keras.saving.load_model(file), _HEAD_INPUT if frozen else INPUT)
    graph, features = _converted(function), None
    if frozen:
        layers, features = onnx.load(frozen), runner_of(frozen.read_bytes())
        graph.ir_version = layers.ir_version
        graph = compose.merge_models(layers, graph, [(layers.graph.output[0].name, _HEAD_INPUT)])

    def in_keras(pixels: Pixels) -> NDArray[np.float32]:
        # Twice over, because oneDNN's convolutions are far slower on a batch of one.
        pair = np.stack([features(pixels) if features else pixels] * 2)
        return np.asarray(function(pair)[OUTPUT][0])

    return Stored(_with_axes(graph, *_READER_AXES), in_keras)


def reader_as_onnx(network: keras.Model) -> onnx.ModelProto:
    return _with_axes(_converted(_log_probs(network, INPUT)), *_READER_AXES)


def locator_as_onnx(network: keras.Model) -> onnx.ModelProto:
    function = tf.function(
        lambda image: {locator.OUTPUT: network(image, training=False)},
        input_signature=[tf.TensorSpec(network.input.shape, network.input.dtype, INPUT)],
        autograph=False,
    )
    return _with_axes(
        _converted(function),
        {0: "batch", 1: "height", 2: "width"},
        {0: "batch", 1: "rows", 2: "columns"},
    )


def _log_probs(network: keras.Model, input_name: str) -> Any:
    return tf.function(
        lambda image: {OUTPUT: tf.nn.log_softmax(network(image, training=False))},
        input_signature=[tf.TensorSpec(network.input.shape, network.input.dtype, input_name)],
        autograph=False,
    )


def _converted(function: Any) -> onnx.ModelProto:
    import tf2onnx  # it imports TensorFlow, which must have been quietened first

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    model: onnx.ModelProto
    with tf.device("/CPU:0"):
        model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=OPSET)
    return model


def _with_axes(model: onnx.ModelProto, *names: dict[int, str]) -> onnx.ModelProto:
    """Of its input, and of its output."""
    for value, axes in zip((*model.graph.input, *model.graph.output), names, strict=True):
        for axis, name in axes.items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    return model
