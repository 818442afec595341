"""A PP-OCR recogniser: checking its graph, masking it to an alphabet, and changing its weights.

Every generation ends alike. A neck mixes the backbone's features along the line, and one matrix
scores the dictionary. Only that shape is relied on: no name is.
"""

import copy
import math
import tempfile
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike, NDArray
from onnx import compose, numpy_helper, parser, version_converter

from glyphline.core.errors import GlyphlineError
from glyphline.core.starts import RECOGNISER_HEIGHT
from glyphline.ctc.alphabet import BLANK, Alphabet
from glyphline.images.decoding import Pixels
from glyphline.model.recogniser_files import RecogniserFiles, read_dictionary
from glyphline.model.shapes import RECOGNISER_FRAME_WIDTH
from glyphline.reading.onnx_model import INPUT, METADATA_KEY, OUTPUT, session_of

Weights = dict[str, NDArray[np.float32]]  # by the names of initializers

OPSET, IR_VERSION = 17, 8

_POOLING = "AveragePool", "MaxPool"
_WEIGHTED = "Conv", "MatMul", "Add", "Mul", "BatchNormalization", "LayerNormalization"
_PREFIX = "ppocr/"  # of its own names in a masked graph
_DICTIONARY_KEY = "character"
_PROBED_FRAMES = 5
_NEVER = -1e4  # a logit

# Pixels as the recogniser takes them: BGR from -1 to 1, with 8 columns for each frame. Each image
# is first brought to one brightness and contrast, which few labels could not teach it.
# Stored recognisers were tuned on this, so a change needs a new format version.
_BEFORE = """
before (uint8[batch, {height}, width, {channels}] {image}) => (float[batch, 3, {height}, wide] x) {{
    floats = Cast <to = 1> ({image})
    planes = Transpose <perm = [0, 3, 1, 2]> (floats)
    bgr = Gather <axis = 1> (planes, colours)
    mean = ReduceMean <axes = [2, 3]> (bgr)
    centred = Sub (bgr, mean)
    squares = Mul (centred, centred)
    variance = ReduceMean <axes = [1, 2, 3]> (squares)
    deviation = Sqrt (variance)
    spread = Add (deviation, faintest)
    factor = Div (gain, spread)
    scaled = Mul (centred, factor)
    clipped = Clip (scaled, black, white)
    columns = Shape <start = 3> (clipped)
    negated = Sub (zero, columns)
    lacking = Mod (negated, frame)
    pads = Concat <axis = 0> (unpadded, lacking)
    whole = Pad <mode = "edge"> (clipped, pads)
    padded = Shape (whole)
    longer = Mul (padded, own_frames)
    sizes = Div (longer, frames)
    x = Resize <mode = "linear"> (whole, , , sizes)
}}"""

# Each class has the probabilities of its `entries` together.
_AFTER = """
after (float[batch, frames, N] neck) => (float[batch, frames, {count}] {output}) {{
    product = MatMul (neck, kernel)
    logits = Add (product, bias)
    by_class = Gather <axis = 2> (logits, entries)
    own = Add (by_class, unused)
    summed = ReduceLogSumExp <axes = [3], keepdims = 0> (own)
    {output} = LogSoftmax (summed)
}}"""


class Recogniser:
    def __init__(self, files: RecogniserFiles) -> None:
        self.files = files
        self._model = self._loaded()
        self._input = self._model.graph.input[0].name
        self._last_layers()  # first, as a wrong ending names the cause best
        shape = RECOGNISER_HEIGHT, _PROBED_FRAMES * RECOGNISER_FRAME_WIDTH, 3
        try:
            self._model = simplified(version_converter.convert_version(self._model, OPSET))
            frames, classes = self._scores(np.zeros(shape, np.uint8)).shape
        except Exception as error:  # those of ONNX and its runtime have no common base
            raise self._unknown(f"it cannot read a line {RECOGNISER_HEIGHT} high") from error
        self._neck, self._kernel, self._bias = self._ending()
        if frames != _PROBED_FRAMES:
            raise self._unknown(f"it has no frame for each {RECOGNISER_FRAME_WIDTH} pixels")
        self.dictionary = self._dictionary(classes)

    def read(self, pixels: Pixels) -> str:
        """As it comes: greedily, with its whole dictionary."""
        labels = Alphabet("").topology.labels(self._scores(pixels).argmax(1))
        return "".join(self.dictionary[label] for label in labels).strip()

    def known(self, alphabet: Alphabet) -> str:
        groups = self._masked_to(alphabet)
        return "".join(symbol for symbol, label in alphabet.classes.items() if groups[label])

    def extended(self, alphabet: Alphabet, log_prior: NDArray[np.float32]) -> Self:
        """With an entry for every symbol, and each class's `log_prior` added to its scores."""
        stored, groups = self._weights(), self._masked_to(alphabet)
        kernel, bias = stored[self._kernel], stored[self._bias].copy()
        for group, shift in zip(groups, log_prior, strict=True):
            bias[group] += shift
        # A new symbol starts as the average one: as unlikely, where there is no character.
        others = [entry for group in groups[1:] for entry in group] or slice(1, None)
        new = [symbol for symbol, label in alphabet.classes.items() if not groups[label]]
        kernel, bias = (
            np.concatenate([each, *[each[..., others].mean(-1, keepdims=True)] * len(new)], -1)
            for each in (kernel, bias)
        )
        return self._with({self._kernel: kernel, self._bias: bias}, [*self.dictionary, *new])

    def masked(self, alphabet: Alphabet, channels: int, frame_width: int) -> onnx.ModelProto:
        """From uint8 images to log-probabilities, for symbols that it knows.

        Frames of another width come from stretching the image.
        """
        before = parsed_graph(
            _BEFORE.format(image=INPUT, height=RECOGNISER_HEIGHT, channels=channels),
            colours=[2, 1, 0] if channels == 3 else [0, 0, 0],
            frame=[frame_width],
            frames=[1, 1, 1, frame_width],
            own_frames=[1, 1, 1, RECOGNISER_FRAME_WIDTH],
            zero=[0],
            unpadded=[0] * 7,
            gain=np.float32(0.43),
            faintest=np.float32(2),
            black=np.float32(-1),
            white=np.float32(1),
        )
        stored, groups = self._weights(), self._masked_to(alphabet)
        sizes = np.array(list(map(len, groups)))
        places = np.arange(sizes.max())  # within a class
        used = places < sizes[:, None]
        after = parsed_graph(
            _AFTER.format(output=OUTPUT, count=len(groups)),
            kernel=stored[self._kernel][:, np.concatenate(groups)],
            bias=stored[self._bias][np.concatenate(groups)],
            entries=((sizes.cumsum() - sizes)[:, None] + places) * used,
            unused=np.where(used, 0, _NEVER).astype(np.float32),
        )
        trunk = compose.add_prefix(self._cut(), _PREFIX)
        joined = compose.merge_models(before, trunk, [("x", _PREFIX + self._input)])
        return compose.merge_models(joined, after, [(_PREFIX + self._neck, "neck")])

    def tuned(self, alphabet: Alphabet, weights: Weights) -> Self:
        """With new `weights` for a graph from `masked`. Other entries keep theirs."""
        stored, kept = self._weights(), np.concatenate(self._masked_to(alphabet))
        own = {name.removeprefix(_PREFIX): weights[name] for name in weights if _PREFIX in name}
        for name, masked in (self._kernel, "kernel"), (self._bias, "bias"):
            own[name] = stored[name].copy()
            own[name][..., kept] = weights[masked]
        return self._with(own, self.dictionary)

    def save(self, path: Path) -> None:
        """As a recogniser like any other, with its dictionary inside."""
        onnx.helper.set_model_props(self._model, {_DICTIONARY_KEY: "\n".join(self.dictionary[1:])})
        onnx.save(self._model, path)

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        return session_of(self._model.SerializeToString())

    def _scores(self, pixels: Pixels) -> NDArray[np.float32]:
        bgr = np.broadcast_to(pixels, (*pixels.shape[:2], 3))[..., ::-1].transpose(2, 0, 1)
        wide = np.pad(bgr, [(0, 0), (0, 0), (0, -bgr.shape[2] % RECOGNISER_FRAME_WIDTH)], "edge")
        (scores,) = self._session.run(None, {self._input: wide[None] / np.float32(127.5) - 1})
        return np.asarray(scores[0])

    def _weights(self) -> Weights:
        return {each.name: numpy_helper.to_array(each) for each in self._model.graph.initializer}

    def _with(self, weights: Weights, dictionary: list[str]) -> Self:
        changed = copy.copy(self)
        vars(changed).pop("_session", None)
        changed._model, changed.dictionary = copy.deepcopy(self._model), dictionary
        graph = changed._model.graph
        for tensor in graph.initializer:
            if tensor.name in weights:
                tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
        graph.output[0].type.tensor_type.shape.dim[-1].dim_value = len(dictionary)
        return changed

    def _masked_to(self, alphabet: Alphabet) -> list[list[int]]:
        """For each class, the dictionary's entries that count as it.

        A letter's other case and full-width form count as the letter, and marks that no label has
        count as blank. Other letters are ruled out, so that the next likeliest wins.
        """
        groups: list[list[int]] = [[] for _ in range(alphabet.class_count)]
        for index, entry in enumerate(self.dictionary):
            plain = unicodedata.normalize("NFKC", entry)
            forms = (form for form in (entry, plain, plain.swapcase()) if form in alphabet.classes)
            if symbol := next(forms, None):
                groups[alphabet.classes[symbol]].append(index)
            elif entry <= "\xff" and not entry.isalnum():
                groups[BLANK].append(index)
        return groups

    def _loaded(self) -> onnx.ModelProto:
        path = self.files.network
        try:
            model = onnx.load(path, "protobuf", load_external_data=False)
        except DecodeError:
            model = onnx.ModelProto()
        if not model.graph.node:
            raise GlyphlineError(
                f"{path} is damaged, or is not an ONNX file. train.start_from takes a PP-OCR "
                "recogniser in that format, or a folder that `glyphline train` wrote."
            )
        if any(prop.key == METADATA_KEY for prop in model.metadata_props):
            raise GlyphlineError(
                f"{path} was exported by glyphline. To start from that model, name a copy of the "
                "folder that `glyphline train` wrote."
            )
        if len(model.graph.input) != 1 or len(model.graph.output) != 1:
            raise self._unknown("it does not have one input and one output")
        (output,) = model.graph.output
        if (rank := len(output.type.tensor_type.shape.dim)) == 2:
            raise self._unknown("it gives one answer for a whole image, as a classifier does")
        if rank == 4:
            raise GlyphlineError(
                f"{path} gives a map of the image, as a text detector does. Name a recogniser, "
                "which has `rec` in its name."
            )
        return model

    def _last_layers(self) -> list[onnx.NodeProto]:
        """The softmax, the bias and the product."""
        graph = self._model.graph
        makers = {name: node for node in graph.node for name in node.output}

        def layers_before(name: str) -> Iterator[onnx.NodeProto]:
            while (node := makers.get(name)) and node.input:
                yield from [node] * (node.op_type not in ("Identity", "Reshape", "Flatten"))
                name = node.input[0]

        last = list(islice(layers_before(graph.output[0].name), 3))
        pools = any(node.op_type in _POOLING for node in graph.node)
        if [node.op_type for node in last] != ["Softmax", "Add", "MatMul"] or not pools:
            raise self._unknown("it does not end in pooling, a neck and a softmax over symbols")
        return last

    def _ending(self) -> tuple[str, str, str]:
        """The names of the neck's features, and of the last layer's kernel and bias."""
        _, add, product = self._last_layers()
        if not {product.input[1], add.input[1]} <= self._weights().keys():
            raise self._unknown("its last layer has no plain weights")
        return product.input[0], product.input[1], add.input[1]

    def _dictionary(self, classes: int) -> list[str]:
        """The text of each class. The blank comes first, and a space may have been added last."""
        props = {prop.key: prop.value for prop in self._model.metadata_props}
        inside = props.get(_DICTIONARY_KEY)
        lists = [inside.removesuffix("\n").split("\n")] if inside else []
        lists += map(read_dictionary, self.files.dictionaries)
        for symbols in lists:
            if len(symbols) in (classes - 1, classes - 2):
                return ["", *symbols, " "][:classes]
        found = f"has {len(lists[0]):,} symbols" if lists else "is missing"
        raise GlyphlineError(
            f"{self.files.network} has {classes:,} classes, and its dictionary {found}. Put its "
            "inference.yml beside it, or its symbols in dict.txt, one on each line."
        )

    def _cut(self) -> onnx.ModelProto:
        """The layers up to the neck."""
        graph, needed, nodes = self._model.graph, {self._neck}, []
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        value = onnx.helper.make_tensor_value_info
        cut = onnx.helper.make_graph(
            nodes[::-1],
            "trunk",
            [value(self._input, onnx.TensorProto.FLOAT, [None, 3, RECOGNISER_HEIGHT, None])],
            [value(self._neck, onnx.TensorProto.FLOAT, [None] * 3)],
            [tensor for tensor in graph.initializer if tensor.name in needed],
        )
        return _model_of(cut)

    def _unknown(self, reason: str) -> GlyphlineError:
        return GlyphlineError(
            f"{self.files.network} is not a recogniser of PP-OCRv3 or later: {reason}."
        )


def layer_weights(graph: onnx.GraphProto) -> list[tuple[onnx.NodeProto, onnx.TensorProto]]:
    """Those that can train in a graph from `masked`, each with its layer, from first to last."""
    tensors = {
        each.name: each
        for each in graph.initializer
        if each.data_type == onnx.TensorProto.FLOAT and math.prod(each.dims) > 1
        if each.name != "unused"
    }
    layers = (node for node in graph.node if node.op_type in _WEIGHTED)
    # Batch norm's statistics come after its third input.
    return [(n, tensors.pop(name)) for n in layers for name in n.input[:3] if name in tensors]


def simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """With constants, biases and batch norms folded in, and standard operations only."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = path = str(Path(folder, "simple.onnx"))
        onnxruntime.InferenceSession(
            model.SerializeToString(),
            options,
            ["CPUExecutionProvider"],
            disabled_optimizers=["MatMulAddFusion"],  # which would disguise the last layer
        )
        simple = onnx.load(path)
    del simple.graph.value_info[:]  # whose shapes would not hold for a longer dictionary
    return simple


def parsed_graph(text: str, **constants: ArrayLike) -> onnx.ModelProto:
    graph = parser.parse_graph(text)
    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
    )
    return _model_of(graph)


def _model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
