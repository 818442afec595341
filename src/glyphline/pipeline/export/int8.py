"""Storing a model's weights in 8 bits.

Only the weights: ONNX Runtime widens them as it loads, and 8-bit sums were no faster on a CPU, and
less accurate. Each weight's rounding error is passed on to those not yet rounded, as far as their
inputs go together (GPTQ, by Frantar and others, 2022).
"""

from collections.abc import Sequence

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from glyphline.core.progress import tracked
from glyphline.images.decoding import Pixels
from glyphline.reading.onnx_model import INPUT, session_of

_Matrix = NDArray[np.float64]

_MIN_WEIGHTS = 8000  # a smaller kernel saves little, and the first and last are the most delicate
_DAMPING = 0.01


def with_int8_weights(model: onnx.ModelProto, images: Sequence[Pixels]) -> onnx.ModelProto:
    """`images` show how each layer's inputs go together."""
    (result := onnx.ModelProto()).CopyFrom(model)
    graph = result.graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    layers = {
        node.input[1]: node.input[0]
        for node in graph.node
        if node.op_type == "Conv" and node.input[1] in tensors
        if np.prod(tensors[node.input[1]].dims) >= _MIN_WEIGHTS
        if all(each.i == 1 for each in node.attribute if each.name == "group")
    }
    kernels = {name: numpy_helper.to_array(tensors[name]) for name in layers}
    products = _input_products(model, layers, kernels, images)
    for name, kernel in kernels.items():  # [outputs, inputs, rows, columns]
        scales = np.abs(kernel).max((1, 2, 3), keepdims=True).clip(min=1e-12) / np.float32(127)
        steps = _rounded((kernel / scales).reshape(len(kernel), -1), products[name])
        tensors[name].CopyFrom(numpy_helper.from_array(steps.reshape(kernel.shape), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}/scales"))
        # ONNX Runtime folds these into constants, but would run a DequantizeLinear for each image.
        widened = helper.make_node(
            "Cast", [f"{name}/int8"], [f"{name}/steps"], to=onnx.TensorProto.FLOAT
        )
        graph.node.insert(0, helper.make_node("Mul", [f"{name}/steps", f"{name}/scales"], [name]))
        graph.node.insert(0, widened)
    return result


def _input_products(
    model: onnx.ModelProto,
    layers: dict[str, str],
    kernels: dict[str, NDArray[np.float32]],
    images: Sequence[Pixels],
) -> dict[str, _Matrix]:
    """For each kernel, [weights, weights]: the sums of products of what they multiply."""
    (tapped := onnx.ModelProto()).CopyFrom(model)
    wanted = sorted(set(layers.values()))
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    session = session_of(tapped.SerializeToString())
    products = {name: np.zeros((kernel[0].size,) * 2) for name, kernel in kernels.items()}
    for pixels in tracked(images, "quantising", len(images)):
        inputs = dict(zip(wanted, session.run(wanted, {INPUT: pixels[None]}), strict=True))
        for name, kernel in kernels.items():
            rows, columns = kernel.shape[2:]
            x = np.pad(inputs[layers[name]][0], [(0, 0), (rows // 2,) * 2, (columns // 2,) * 2])
            patches = sliding_window_view(x, kernel.shape[1:]).reshape(-1, kernel[0].size)
            products[name] += patches.T @ patches
    return products


def _rounded(weights: NDArray[np.float32], products: _Matrix) -> NDArray[np.int8]:
    """[outputs, weights], in steps."""
    damped = products + (_DAMPING * products.diagonal().mean() + 1e-12) * np.eye(len(products))
    shares = np.linalg.cholesky(np.linalg.inv(damped)).T
    left = np.array(weights.T, np.float64, order="C")
    errors, steps = np.zeros_like(left), np.zeros(left.shape, np.int8)
    for at, column in enumerate(left):
        wanted = column - shares[:at, at] @ errors[:at]
        steps[at] = wanted.round().clip(-127, 127)
        errors[at] = (wanted - steps[at]) / shares[at, at]
    return steps.T
