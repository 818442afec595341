"""A PP-OCR recogniser: checking its graph, and cutting out the part that stays frozen.

Every generation ends alike. A pooling layer leaves one row of the backbone's features, a neck mixes
them along the line, and one matrix scores the dictionary. Only that shape is relied on: no name is.
"""

import unicodedata
from collections.abc import Iterator

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import compose, numpy_helper, parser, version_converter

from glyphline.core.errors import GlyphlineError
from glyphline.core.starts import RECOGNISER_HEIGHT
from glyphline.ctc.alphabet import BLANK, Alphabet
from glyphline.images.decoding import Pixels
from glyphline.model.recogniser_files import RecogniserFiles, read_dictionary
from glyphline.model.shapes import RECOGNISER_FRAME_WIDTH
from glyphline.reading.onnx_model import INPUT, METADATA_KEY, session_of

OPSET, IR_VERSION = 17, 8
FEATURES = "features"  # float32 [batch, 1, frames, features]; the last are the classes' scores

_POOLING = "AveragePool", "MaxPool"
_MIN_PROBABILITY = 6e-6  # where a symbol starts that the dictionary lacks
_PROBED_FRAMES = 5

# Pixels as the recogniser takes them: BGR from -1 to 1, widened to whole frames. Each image is
# first brought to one brightness and contrast, as frozen layers cannot learn to see faint text.
_BEFORE = """
before (uint8[batch, {height}, width, {channels}] {image}) => (float[batch, 3, {height}, wide] x) {{
    colours = Constant <value_ints = {colours}> ()
    frame = Constant <value_ints = [{frame_width}]> ()
    zero = Constant <value_ints = [0]> ()
    unpadded = Constant <value_ints = [0, 0, 0, 0, 0, 0, 0]> ()
    scales = Constant <value_floats = [1.0, 1.0, 1.0, {stretch}]> ()
    gain = Constant <value_float = 0.43> ()
    faintest = Constant <value_float = 2.0> ()
    black = Constant <value_float = -1.0> ()
    white = Constant <value_float = 1.0> ()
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
    x = Resize <mode = "linear"> (whole, , scales)
}}"""

# Each frame's features, standardised, and then its log-probabilities over the user's alphabet.
_AFTER = """
after (float[batch, C, 1, frames] pooled, float[batch, frames, N] neck)
    => (float[batch, 1, frames, {count}] {features}) {{
    second = Constant <value_ints = [1]> ()
    fourth = Constant <value_ints = [3]> ()
    deep = Transpose <perm = [0, 2, 3, 1]> (pooled)
    mixed = Unsqueeze (neck, second)
    even_deep = LayerNormalization (deep, deep_scale)
    even_mixed = LayerNormalization (mixed, mixed_scale)
    product = MatMul (mixed, kernel)
    logits = Add (product, bias)
    each = Softmax (logits)
    total = ReduceSum (each, fourth)
    floor = Mul (total, least)
    shape = Shape (each)
    places = Expand (classes, shape)
    summed = ScatterElements <axis = 3, reduction = "add"> (floor, places, each)
    masked = Log (summed)
    {features} = Concat <axis = 3> (even_deep, even_mixed, masked)
}}"""


class Recogniser:
    def __init__(self, files: RecogniserFiles) -> None:
        self.files = files
        self._model = model = self._loaded()
        self._input = model.graph.input[0].name
        self._pooled, self._neck, self._kernel, self._bias = self._ending()
        self.dictionary = self._dictionary()
        try:
            self._model = version_converter.convert_version(model, OPSET)
            self._whole = session_of(model.SerializeToString())
            self._trunk = self._cut()
            shape = 1, 3, RECOGNISER_HEIGHT, _PROBED_FRAMES * RECOGNISER_FRAME_WIDTH
            probe = {self._input: np.zeros(shape, np.float32)}
            pooled, neck = session_of(self._trunk.SerializeToString()).run(None, probe)
        except Exception as error:  # those of ONNX and its runtime have no common base
            raise self._unknown(f"it cannot read a line {RECOGNISER_HEIGHT} high") from error
        if pooled.shape[2:] != (1, _PROBED_FRAMES) or neck.shape[1:-1] != (_PROBED_FRAMES,):
            raise self._unknown(f"it has no frame for each {RECOGNISER_FRAME_WIDTH} pixels")
        self._depths = pooled.shape[1], neck.shape[2]

    def read(self, pixels: Pixels) -> str:
        """As it comes: greedily, with its whole dictionary."""
        bgr = np.broadcast_to(pixels, (*pixels.shape[:2], 3))[..., ::-1].transpose(2, 0, 1)
        wide = np.pad(bgr, [(0, 0), (0, 0), (0, -bgr.shape[2] % RECOGNISER_FRAME_WIDTH)], "edge")
        (scores,) = self._whole.run(None, {self._input: wide[None] / np.float32(127.5) - 1})
        labels = Alphabet("").topology.labels(scores[0].argmax(1))
        return "".join(self.dictionary[label] for label in labels).strip()

    def known(self, alphabet: Alphabet) -> str:
        groups = self._masked_to(alphabet)
        return "".join(symbol for symbol, label in alphabet.classes.items() if groups[label])

    def frozen(self, alphabet: Alphabet, channels: int, frame_width: int) -> onnx.ModelProto:
        """From uint8 images to `FEATURES`. Narrower frames come from stretching the image."""
        before = _parsed(
            _BEFORE.format(
                image=INPUT,
                height=RECOGNISER_HEIGHT,
                channels=channels,
                colours=[2, 1, 0] if channels == 3 else [0, 0, 0],
                frame_width=frame_width,
                stretch=RECOGNISER_FRAME_WIDTH / frame_width,
            )
        )
        groups = self._masked_to(alphabet)
        kept = [index for group in groups for index in group]
        count = sum(self._depths) + len(groups)
        after = _parsed(_AFTER.format(features=FEATURES, count=count))
        constants = {
            "deep_scale": np.ones(self._depths[0], np.float32),
            "mixed_scale": np.ones(self._depths[1], np.float32),
            "kernel": self._kernel[:, kept],
            "bias": self._bias[kept],
            "classes": np.repeat(range(len(groups)), list(map(len, groups))),
            "least": np.full(len(groups), _MIN_PROBABILITY, np.float32),
        }
        after.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
        trunk = compose.add_prefix(self._trunk, "ppocr/")
        joined = compose.merge_models(before, trunk, [("x", f"ppocr/{self._input}")])
        ends = [(f"ppocr/{self._pooled}", "pooled"), (f"ppocr/{self._neck}", "neck")]
        return compose.merge_models(joined, after, ends)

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

    def _ending(self) -> tuple[str, str, NDArray[np.float32], NDArray[np.float32]]:
        """The names of the pooled features and the neck's, and the last layer's weights."""
        graph = self._model.graph
        makers = {name: node for node in graph.node for name in node.output}
        constants = {tensor.name: tensor for tensor in graph.initializer} | {
            node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
        }

        def layers_before(name: str) -> Iterator[onnx.NodeProto]:
            while (node := makers.get(name)) and node.input:
                yield from [node] * (node.op_type != "Identity")
                name = node.input[0]

        last = [
            node for node, _ in zip(layers_before(graph.output[0].name), range(3), strict=False)
        ]
        pools = [node for node in graph.node if node.op_type in _POOLING]
        if [node.op_type for node in last] != ["Softmax", "Add", "MatMul"] or not pools:
            raise self._unknown("it does not end in pooling, a neck and a softmax over symbols")
        _, add, product = last
        if not {product.input[1], add.input[1]} <= constants.keys():
            raise self._unknown("its last layer has no plain weights")
        kernel, bias = (numpy_helper.to_array(constants[node.input[1]]) for node in (product, add))
        return pools[-1].output[0], product.input[0], kernel, bias.ravel()

    def _dictionary(self) -> list[str]:
        """The text of each class. The blank comes first, and a space may have been added last."""
        props = {prop.key: prop.value for prop in self._model.metadata_props}
        own = [props["character"].removesuffix("\n").split("\n")] if "character" in props else []
        classes, lists = len(self._bias), [*own, *map(read_dictionary, self.files.dictionaries)]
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
        graph, needed, nodes = self._model.graph, {self._pooled, self._neck}, []
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        value = onnx.helper.make_tensor_value_info
        cut = onnx.helper.make_graph(
            nodes[::-1],
            "trunk",
            [value(self._input, onnx.TensorProto.FLOAT, [None, 3, RECOGNISER_HEIGHT, None])],
            [
                value(self._pooled, onnx.TensorProto.FLOAT, [None] * 4),
                value(self._neck, onnx.TensorProto.FLOAT, [None] * 3),
            ],
            [tensor for tensor in graph.initializer if tensor.name in needed],
        )
        return _model_of(cut)

    def _unknown(self, reason: str) -> GlyphlineError:
        return GlyphlineError(
            f"{self.files.network} is not a recogniser of PP-OCRv3 or later: {reason}."
        )


def _parsed(text: str) -> onnx.ModelProto:
    return _model_of(parser.parse_graph(text))


def _model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
