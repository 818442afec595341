"""A copy of a network that computes in 8 bits, which `Reader` runs in place of the float one."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from glyphline.images.decoding import Pixels
from glyphline.model.recogniser import simplified
from glyphline.reading.onnx_model import INPUT, NOVELTY

_POOLED_FIRST = ["MaxPool", "Mul", "Add", "Relu"]


class _Images(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Sequence[Pixels]) -> None:
        self._inputs = ({INPUT: pixels[None]} for pixels in images)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._inputs, None)


def quantised(model: onnx.ModelProto, images: Sequence[Pixels]) -> bytes:
    """`images` show the range of each layer's outputs. Its novelty becomes its second output."""
    (copy := onnx.ModelProto()).CopyFrom(model)
    del copy.metadata_props[:]
    copy.graph.output.append(
        onnx.helper.make_tensor_value_info(NOVELTY, onnx.TensorProto.FLOAT, [None])
    )
    _pool_last(copy.graph)
    copy = simplified(copy)
    nodes = [node for node in copy.graph.node if node.op_type in ("Conv", "Relu", "MaxPool", "Add")]
    _, second, *_, last = (at for at, node in enumerate(nodes) if node.op_type == "Conv")
    with tempfile.TemporaryDirectory() as folder, _without_advice():
        quantization.quantize_static(
            copy,
            path := Path(folder, "int8.onnx"),
            _Images(images),
            per_channel=True,
            reduce_range=True,  # without VNNI, the sum of two full products would overflow
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=[node.name for node in nodes[second:last]],
        )
        return path.read_bytes()


def _pool_last(graph: onnx.GraphProto) -> None:
    """Batch norm and ReLU then join their convolution, whose 8 bits cover only what they keep.

    The result is the same, if batch norm's scales are positive.
    """
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    chains = (graph.node[at : at + len(_POOLED_FIRST)] for at in range(len(graph.node)))
    pooled = [chain for chain in chains if [node.op_type for node in chain] == _POOLED_FIRST]
    for pool, scale, _, relu in pooled[1:]:  # the first convolution stays in float32
        if numpy_helper.to_array(tensors[scale.input[1]]).min() > 0:
            scale.input[0], pool.input[0] = pool.input[0], pool.output[0]
            pool.output[0], relu.output[0] = relu.output[0], pool.output[0]
    del graph.value_info[:]


@contextmanager
def _without_advice() -> Iterator[None]:
    """The quantiser writes it to the root logger, and would give that a handler of its own."""
    root, silent = logging.getLogger(), logging.NullHandler()
    root.addHandler(silent)
    try:
        yield
    finally:
        root.removeHandler(silent)
