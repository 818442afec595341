"""An ONNX graph as a Keras layer, so that TensorFlow can train its weights.

It has the operations that PP-OCR's recognisers use, as opset 17 defines them. ONNX puts channels
first and TensorFlow's CPU kernels want them last, so a tensor keeps that layout from one
convolution to the next.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.model.recogniser import Weights

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_GELU = "Div", "Erf", "Add", "Mul", "Mul"  # x * (erf(x / sqrt(2)) + 1) * 0.5, as Paddle writes it


class ImportedLayer(keras.layers.Layer):  # type: ignore[misc]
    """Only the initializers in `scales` train.

    Its one variable holds their changes, in units of those scales. So one learning rate suits
    weights of any size, and weight decay pulls towards the pretrained weights and not towards zero.
    """

    def __init__(self, graph: onnx.GraphProto, scales: Weights, **options: Any) -> None:
        super().__init__(**options)
        self._graph, self._scales = graph, tuple(scales.items())
        size = sum(math.prod(each.dims) for each in graph.initializer if each.name in scales)
        self.changes = self.add_weight((size,), "zeros", name="changes")

    def get_config(self) -> dict[str, Any]:
        """For cloning. It cannot be saved as a Keras file."""
        return {"graph": self._graph, "scales": dict(self._scales)}

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        return input_shape[0], None, self._graph.output[0].type.tensor_type.shape.dim[-1].dim_value

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        values = _initializers(self._graph) | self._changed(self.changes.value)
        values[self._graph.input[0].name] = inputs
        for node in _with_gelu(self._graph):
            options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            given = [values.get(name) for name in node.input]
            values[node.output[0]] = _OPERATIONS[node.op_type](*given, **options)
        return _first(values[self._graph.output[0].name])

    def trained(self) -> Weights:
        return {name: value.numpy() for name, value in self._changed(self.changes.value).items()}

    def _changed(self, changes: tf.Tensor) -> dict[str, tf.Tensor]:
        first = _initializers(self._graph)
        parts = tf.split(changes, [first[name].size for name, _ in self._scales])
        return {
            name: tf.reshape(part, first[name].shape) * scale + first[name]
            for (name, scale), part in zip(self._scales, parts, strict=True)
        }


def imported_network(model: onnx.ModelProto, scales: Weights) -> keras.Model:
    """Of a graph from uint8 images [batch, height, width, channels] to [batch, frames, classes]."""
    height, channels = image_shape(model)
    images = keras.Input((height, None, channels), dtype="uint8", name="image")
    return keras.Model(images, ImportedLayer(model.graph, scales)(images), name="recogniser")


def image_shape(model: onnx.ModelProto) -> tuple[int, int]:
    """The height and the channels that it takes."""
    _, height, _, channels = model.graph.input[0].type.tensor_type.shape.dim
    return height.dim_value, channels.dim_value


def unknown_operations(graph: onnx.GraphProto) -> list[str]:
    return sorted(
        {node.op_type for node in graph.node if node.domain or node.op_type not in _OPERATIONS}
    )


def _initializers(graph: onnx.GraphProto) -> dict[str, Any]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def _with_gelu(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """As five operations, GELU and its gradient would pass over the largest tensors many times."""
    makers, nodes = {node.output[0]: node for node in graph.node}, list(graph.node)
    numbers = {t.name: numpy_helper.to_array(t).item() for t in graph.initializer if not t.dims}
    for at, node in enumerate(nodes):
        chain = [node]
        for side in 0, -1, 0, 0:
            chain[:0] = [makers.get(name, node) for name in chain[0].input[side:][:1]]
        if tuple(each.op_type for each in chain) == _GELU:
            divide, _, add, product, halve = chain
            found = [numbers.get(each.input[1], 0) for each in (divide, add, halve)]
            if product.input[0] == divide.input[0] and np.allclose(found, [2**0.5, 1, 0.5]):
                nodes[at] = helper.make_node("Gelu", divide.input[:1], node.output)
    return nodes


class _Last(NamedTuple):
    """ONNX's [batch, channels, rows, columns], held as [batch, rows, columns, channels]."""

    tensor: tf.Tensor


def _first(value: Any) -> Any:
    return tf.transpose(value.tensor, _TO_FIRST) if isinstance(value, _Last) else value


def _last(value: Any) -> Any:
    if isinstance(value, _Last):
        return value.tensor
    if not (rank := len(value.shape)):
        return value
    if tuple(value.shape)[-2:] == (1, 1) and rank == 3:  # a number for each channel
        return tf.reshape(value, [-1])
    return tf.transpose(value[(None,) * (4 - rank)], _TO_LAST)


def _elementwise(operation: Callable[..., tf.Tensor]) -> Callable[..., Any]:
    def in_either_layout(*inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, _Last) for each in inputs):
            return _Last(operation(*map(_last, inputs), **options))
        return operation(*inputs, **options)

    return in_either_layout


def _channels_first(operation: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    return lambda *inputs, **options: operation(*map(_first, inputs), **options)


def _window(
    x: Any, strides: Sequence[int], pads: Sequence[int], auto_pad: bytes, beyond: float
) -> tuple[tf.Tensor, list[int], str]:
    """The input, strides and padding for a convolution or a pooling."""
    x, (top, left, bottom, right) = _last(x), pads
    if any(pads):  # here, as oneDNN aborts on a depthwise convolution that is told of padding
        x = tf.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=beyond)
    return x, [1, *strides, 1], "SAME" if auto_pad == b"SAME_UPPER" else "VALID"


def _conv(
    x: Any,
    kernel: Any,  # [outputs, inputs of a group, rows, columns]
    bias: Any = None,
    group: int = 1,
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    auto_pad: bytes = b"",
    **_: Any,
) -> _Last:
    outputs, inputs, rows, columns = kernel.shape
    centred = [rows // 2, columns // 2] * 2 == list(pads) and rows * columns % 2
    step = [1, 1]
    if group > 1 and strides[0] != strides[1]:  # which TensorFlow's depthwise kernels refuse
        step, strides = list(strides), (1, 1)
    if centred and max(strides) == 1:
        pads, auto_pad = (0, 0, 0, 0), b"SAME_UPPER"
    x, each, padding = _window(x, strides, pads, auto_pad, 0)
    if group > 1:
        y = tf.nn.depthwise_conv2d(x, tf.transpose(kernel, [2, 3, 0, 1]), each, padding)
        y = y[:, :: step[0], :: step[1]] if max(step) > 1 else y
    elif rows == columns == max(strides) == 1:
        y = tf.matmul(
            tf.reshape(x, [-1, inputs]), tf.reshape(kernel, [outputs, inputs]), transpose_b=True
        )
        y = tf.reshape(y, [*tf.unstack(tf.shape(x))[:3], outputs])
    else:
        y = tf.nn.conv2d(x, tf.transpose(kernel, [2, 3, 1, 0]), each, padding)
    return _Last(y if bias is None else tf.nn.bias_add(y, bias))


def _pool(
    pool: Callable[..., tf.Tensor],
    beyond: float,
    x: Any,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    auto_pad: bytes = b"",
    **_: Any,
) -> _Last:
    x, each, padding = _window(x, strides, pads, auto_pad, beyond)
    return _Last(pool(x, kernel_shape, each, padding))


def _batch_norm(
    x: Any, scale: Any, shift: Any, mean: Any, variance: Any, epsilon: float = 1e-5, **_: Any
) -> _Last:
    return _Last(tf.nn.batch_normalization(_last(x), mean, variance, shift, scale, epsilon))


def _layer_norm(x: Any, scale: Any, shift: Any, epsilon: float = 1e-5, **_: Any) -> tf.Tensor:
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + epsilon) * scale + shift


def _reduce(
    reduce: Callable[..., tf.Tensor], x: Any, axes: Sequence[int], keepdims: int = 1
) -> Any:
    if isinstance(x, _Last) and keepdims:
        return _Last(reduce(x.tensor, [_TO_FIRST[axis] for axis in axes], True))
    return reduce(_first(x), axes, bool(keepdims))


def _concat(*inputs: Any, axis: int) -> Any:
    if isinstance(inputs[0], _Last):
        return _Last(tf.concat(list(map(_last, inputs)), _TO_FIRST[axis]))
    return tf.concat(list(map(_first, inputs)), axis)


def _reshape(x: Any, shape: Any, **_: Any) -> tf.Tensor:
    """A size of 0 stands for the input's."""
    own, sizes = tf.unstack(tf.shape(x, tf.int64)), tf.unstack(shape)
    kept = [tf.where(size == 0, usual, size) for size, usual in zip(sizes, own, strict=False)]
    return tf.reshape(x, [*kept, *sizes[len(own) :]])


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> tf.Tensor:
    parts = [slice(None)] * len(x.shape)
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[at])
        parts[axis] = slice(int(starts[at]), min(int(ends[at]), 2**31 - 1), step)
    return x[tuple(parts)]


def _unsqueeze(x: Any, axes: Any) -> tf.Tensor:
    for axis in sorted(axes):
        x = tf.expand_dims(x, axis)
    return x


def _pad_right_edge(x: Any, pads: Any, **_: Any) -> _Last:
    width = tf.shape(x := _last(x), tf.int64)[2]
    return _Last(tf.gather(x, tf.minimum(tf.range(width + pads[-1]), width - 1), axis=2))


def _resize(x: Any, _region: None, _scales: None, sizes: Any, **_: Any) -> _Last:
    return _Last(tf.image.resize(_last(x), tf.cast(sizes[2:], tf.int32)))


@partial(tf.function, jit_compile=True, autograph=False)
def _gelu_and_slope(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """XLA computes both in one pass."""
    below = 0.5 * tf.math.erf(x * 0.5**0.5) + 0.5
    return x * below, below + x * tf.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _gelu(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    y, slope = _gelu_and_slope(tf.stop_gradient(x))
    return y, lambda upstream: upstream * slope


# A variant that these do not cover gives another output than ONNX Runtime's, and so is refused.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "AveragePool": partial(_pool, tf.nn.avg_pool2d, 0),
    "BatchNormalization": _batch_norm,
    "Concat": _concat,
    "Conv": _conv,
    "GlobalAveragePool": partial(_reduce, tf.reduce_mean, axes=[2, 3]),
    "MaxPool": partial(_pool, tf.nn.max_pool2d, -math.inf),
    "Pad": _pad_right_edge,
    "ReduceLogSumExp": partial(_reduce, tf.reduce_logsumexp),
    "ReduceMean": partial(_reduce, tf.reduce_mean),
    "Resize": _resize,
}
_ELEMENTWISE: dict[str, Callable[..., tf.Tensor]] = {
    "Add": tf.add,
    "Cast": lambda x, to: tf.cast(x, helper.tensor_dtype_to_np_dtype(to)),
    "Clip": tf.clip_by_value,
    "Div": lambda a, b: a // b if tf.as_dtype(a.dtype).is_integer else tf.divide(a, b),
    "Erf": tf.math.erf,
    "Gelu": _gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: tf.nn.relu6(x * (6 * alpha) + 6 * beta) / 6,
    "HardSwish": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "Identity": tf.identity,
    "Mod": tf.math.floormod,
    "Mul": tf.multiply,
    "Pow": tf.pow,
    "Relu": tf.nn.relu,
    "Sigmoid": tf.sigmoid,
    "Sqrt": tf.sqrt,
    "Sub": tf.subtract,
}
_OTHERS: dict[str, Callable[..., tf.Tensor]] = {
    "Flatten": lambda x, axis=1: tf.reshape(x, [-1, tf.reduce_prod(tf.shape(x)[axis:])]),
    "Gather": lambda x, places, axis=0: tf.gather(x, places, axis=axis),
    "LayerNormalization": _layer_norm,
    "LogSoftmax": lambda x, axis=-1: tf.nn.log_softmax(x, axis),
    "MatMul": tf.matmul,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: tf.shape(x, tf.int64)[start:end],
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: tf.nn.softmax(x, axis),
    "Squeeze": lambda x, axes: tf.squeeze(x, axes.tolist()),
    "Transpose": tf.transpose,
    "Unsqueeze": _unsqueeze,
}
_OPERATIONS |= {name: _elementwise(each) for name, each in _ELEMENTWISE.items()}
_OPERATIONS |= {name: _channels_first(each) for name, each in _OTHERS.items()}
