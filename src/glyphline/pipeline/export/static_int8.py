"""A copy of a network that computes in 8 bits, which `Reader` runs in place of the float one."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.utils import Extractor
from onnxruntime import quantization

from glyphline.images.decoding import Pixels
from glyphline.model.network import HALF_RANGE, SKEW_OFFSET, VARIANCE_OFFSET, resized_by_cell
from glyphline.model.recogniser import parsed_graph, simplified
from glyphline.model.shapes import BASE_FRAME_WIDTH
from glyphline.reading.onnx_model import INPUT, NOVELTY

_POOLED_FIRST = ["MaxPool", "Mul", "Add", "Relu"]


class _Images(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Sequence[Pixels]) -> None:
        self._inputs = ({INPUT: pixels[None]} for pixels in images)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._inputs, None)


def quantised(model: onnx.ModelProto, images: Sequence[Pixels], cell: tuple[int, int]) -> bytes:
    """`images` show the range of each layer's outputs. Its novelty becomes its second output.

    `model` came from `build_base_network` with this `cell`.
    """
    (copy := onnx.ModelProto()).CopyFrom(model)
    del copy.metadata_props[:]
    copy.graph.output.append(
        onnx.helper.make_tensor_value_info(NOVELTY, onnx.TensorProto.FLOAT, [None])
    )
    _pool_last(copy.graph)
    copy = simplified(with_channels_first(copy, cell))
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


def with_channels_first(model: onnx.ModelProto, cell: tuple[int, int]) -> onnx.ModelProto:
    """With a faster form of the standardising and resizing before the first convolution.

    That saves a fifth of the time in int8. The float graph does without it, because
    it must round as Keras does.
    """
    height = model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    # Resizing is linear, so its result for the identity is its matrix.
    identity = np.eye(height, dtype=np.float32)[None, :, :, None]
    rows = np.asarray(resized_by_cell(identity, (cell[0], BASE_FRAME_WIDTH)))[0, :, :, 0]
    up, down = Fraction(BASE_FRAME_WIDTH, cell[1]).as_integer_ratio()
    widen = 'Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
    narrow = f"""AveragePool <kernel_shape = [1, {down}], strides = [1, {down}],
        pads = [0, 0, 0, {down - 1}], count_include_pad = 1>"""
    before = parsed_graph(
        f"""before ({INPUT}) => (resized) {{
            planes = Transpose <perm = [0, 3, 1, 2]> ({INPUT})
            values = Cast <to = {onnx.TensorProto.FLOAT}> (planes)
            means = GlobalAveragePool (values)
            centred = Sub (values, means)
            squares = Mul (centred, centred)
            cubes = Mul (squares, centred)
            second = ReduceMean <axes = [1, 2, 3]> (squares)
            third = ReduceMean <axes = [1, 2, 3]> (cubes)
            variance = Add (second, variance_offset)
            skew = Add (third, skew_offset)
            deviation = Sqrt (variance)
            sign = Sign (skew)
            scale = Div (sign, deviation)
            standard = Mul (centred, scale)
            lines = MatMul (rows, standard)
            wide = {f"{widen} (lines, , up)" if up > 1 else "Identity (lines)"}
            resized = {narrow if down > 1 else "Identity"} (wide)
        }}""",
        variance_offset=np.float32(VARIANCE_OFFSET * HALF_RANGE**2),
        skew_offset=np.float32(SKEW_OFFSET * HALF_RANGE**3),
        rows=rows,
        up=np.array([1, 1, 1, up], np.float32),
    )
    (joined := onnx.ModelProto()).CopyFrom(model)
    del joined.graph.node[:]
    joined.graph.node.extend([*before.graph.node, *model.graph.node])
    joined.graph.initializer.extend(before.graph.initializer)
    next(node for node in joined.graph.node if node.op_type == "Conv").input[0] = "resized"
    return Extractor(joined).extract_model([INPUT], [each.name for each in model.graph.output])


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
