"""Telling images of another kind from those of the training, in the reader's own graph.

An image is described by the mean of each feature in some inner layers. Its novelty is the
Mahalanobis distance of that from the training images', in units of the most that they reach.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from glyphline.core.progress import tracked
from glyphline.core.threads import on_all_cores
from glyphline.images.samples import Record
from glyphline.reading.onnx_model import INPUT, NOVELTY, session_of

_Values = NDArray[np.float64]

MIN_IMAGES, MAX_IMAGES = 20, 1000

_DEPTHS = 0.1, 0.3, 0.5, 0.7  # of the layers, as shares of the convolutions
_COMPONENTS, _SHRINKAGE = 48, 0.2  # of the covariance, which has more features than images
_WIDTH_POWER = 0.7  # a mean over more columns varies less
_FOLDS, _QUANTILE, _MARGIN = 10, 0.95, 1.4  # the limit is this much above that share of images


class _Gaussian(NamedTuple):
    mean: _Values
    scale: _Values
    axes: _Values  # [features, components], along which the images vary, so distance counts less

    @classmethod
    def of(cls, features: _Values) -> "_Gaussian":
        mean, spread = features.mean(0), features.std(0)
        scale = 1 / (spread + 0.1 * spread.mean() + 1e-6)
        standard = (features - mean) * scale
        _, sizes, axes = np.linalg.svd(standard, full_matrices=False)
        variances = (1 - _SHRINKAGE) * sizes[:_COMPONENTS] ** 2 / len(features)
        floor = _SHRINKAGE * standard.var(0).mean() + 1e-6
        return cls(mean, scale, axes[:_COMPONENTS].T * np.sqrt(variances / (variances + floor)))

    def distances(self, features: _Values) -> _Values:
        standard = (features - self.mean) * self.scale
        return np.asarray(np.square(standard).sum(1) - np.square(standard @ self.axes).sum(1))


def add_novelty(model: onnx.ModelProto, images: Sequence[Record]) -> None:
    """Adds the nodes that compute `NOVELTY`, which is left out of the graph's outputs."""
    graph = model.graph

    def node(kind: str, *inputs: str, name: str = "", **attributes: object) -> str:
        name = name or f"novelty/{len(graph.node)}"
        graph.node.append(helper.make_node(kind, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def constant(value: ArrayLike, dtype: type = np.float32) -> str:
        name = f"novelty/constant_{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def squared_length(rows: str) -> str:
        return node("ReduceSumSquare", rows, axes=[1], keepdims=0)

    # A convolution's input has its channels first, whatever the rest of the graph does.
    layers = [each.input[0] for each in graph.node if each.op_type == "Conv"]
    tapped = dict.fromkeys(layers[int(depth * len(layers))] for depth in _DEPTHS)
    means = (node("Flatten", node("GlobalAveragePool", layer)) for layer in tapped)
    features = node("Concat", *(node("LpNormalization", mean, axis=1) for mean in means), axis=1)

    graph.output.append(onnx.ValueInfoProto(name=features))
    session = session_of(model.SerializeToString())
    graph.output.pop()
    each = on_all_cores(lambda r: session.run([features], {INPUT: r.pixels[None]})[0][0], images)
    known = np.array(list(tracked(each, "describing", len(images))), np.float64)
    widths = np.array([record.pixels.shape[1] for record in images]) ** _WIDTH_POWER
    # By text, as a copy of an image would make it seem more usual than new ones are.
    _, groups = np.unique([record.text for record in images], return_inverse=True)
    groups = groups if groups.max() >= _FOLDS else np.arange(len(images))
    folds = (groups % _FOLDS == at for at in range(_FOLDS))
    held_out = [_Gaussian.of(known[~f]).distances(known[f]) * widths[f] for f in folds]
    limit = _MARGIN * np.quantile(np.concatenate(held_out), _QUANTILE) + 1e-6

    mean, scale, axes = map(constant, _Gaussian.of(known))
    standard = node("Mul", node("Sub", features, mean), scale)
    distance = node("Sub", squared_length(standard), squared_length(node("MatMul", standard, axes)))
    width = node("Gather", node("Shape", INPUT), constant(2, np.int64))
    weight = node("Pow", node("Cast", width, to=onnx.TensorProto.FLOAT), constant(_WIDTH_POWER))
    node("Mul", distance, node("Div", weight, constant(limit)), name=NOVELTY)
