"""An exported model file: its metadata and checksum, and running it with ONNX Runtime.

The checksum is the SHA-256 of the file without the metadata entry that states it.
"""

import base64
import hashlib
import os
import tempfile
import zlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from glyphline.core.errors import GlyphlineError
from glyphline.core.scores import Candidate, Score
from glyphline.ctc.alphabet import Alphabet
from glyphline.images.boxes import Box, BoxLike
from glyphline.images.decoding import (
    MAX_WIDTH,
    ImageLike,
    Pixels,
    decode,
    in_mode,
    preprocess,
    to_image,
    to_pixels,
)
from glyphline.model_info import LocatorInfo, ModelInfo
from glyphline.reading.confidence import Calibration, Threshold
from glyphline.reading.constraints import allowed_texts
from glyphline.reading.locator import Locator
from glyphline.reading.profile import Profile
from glyphline.reading.search import Search

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime starts

INPUT = "image"  # uint8 [batch, height, width, channels]
OUTPUT = "log_probs"  # float32 [batch, frames, classes]
NOVELTY = "glyphline_novelty"  # float32 [batch]: above 1, an image is unlike those in training
METADATA_KEY = "glyphline"
CHECKSUM_KEY = "glyphline_sha256"
# Each is a whole ONNX model in base64, so that the file's own graph stays as it is.
# The second is compressed with zlib.
LOCATOR_KEY, INT8_KEY = "glyphline_locator", "glyphline_int8"

# Its entry in protobuf: field 14 of the model, of 84 bytes, with a key of 16 and a value of 64.
_CHECKSUM_ENTRY_START = b"\x72\x54\x0a\x10" + CHECKSUM_KEY.encode() + b"\x12\x40"
_CHECKSUM_DIGITS = 64
# The file has one output, for programs that run it themselves. Protobuf merges what is appended:
# field 7 of the model, its graph, with field 12, an output, whose field 1 is the name.
NOVELTY_OUTPUT = b"\x3a\x15\x62\x13\x0a\x11" + NOVELTY.encode()


class Output(NamedTuple):
    log_probs: NDArray[np.float32]  # [frames, classes]
    novelty: float = 0.0


class UsualFormat(BaseModel, frozen=True, allow_inf_nan=False):
    """A format prior: a text that fits `pattern` wins, unless another is `odds` times as likely."""

    pattern: str
    odds: float = Field(ge=1)


class ExportedInfo(ModelInfo):
    """The model's description, with what `export` adds. Format 1 has none of these fields."""

    pattern: str | None = None
    usual_format: UsualFormat | None = None
    calibration: Calibration | None = None
    threshold: Threshold | None = None
    estimate: Score | None = None  # on the held-out labels that both of those come from
    multi_view: bool = False  # test-time augmentation for every image, with five crops of it
    profile: Profile | None = None
    compared: list[Candidate] = Field(default_factory=list)  # as in `TrainedModel`
    # Read from files of earlier releases, and never written: see `SampleFacts`.
    hard_samples: dict[str, float] = Field(default_factory=dict, exclude=True)

    def as_alphabet(self) -> Alphabet:
        return Alphabet(self.alphabet, self.merge_repeated, self.preprocessing.right_to_left)


class OnnxModel:
    def __init__(self, path: Path | bytes, name: str | None = None) -> None:
        """`name` stands for a path that would mean nothing to the user, or for the file's bytes."""
        name = name or str(path)
        advice = "Name the .onnx file that `glyphline export` wrote."
        if isinstance(path, Path) and not path.is_file():
            raise GlyphlineError(
                f"{path} {'is not a file' if path.exists() else 'does not exist'}. {advice}"
            )
        self.content = content = path.read_bytes() if isinstance(path, Path) else path
        if (intact := is_intact(content)) is False:
            raise GlyphlineError(
                f"{name} is damaged: it does not match its checksum. Copy or export it again. If "
                f"you changed it on purpose, remove `{CHECKSUM_KEY}` from its metadata."
            )
        self.tests_novelty = NOVELTY.encode() in content
        try:
            self._session = session_of(content + NOVELTY_OUTPUT * self.tests_novelty)
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise GlyphlineError(f"{name} is damaged, or is not an ONNX file. {advice}") from error
        metadata = self._session.get_modelmeta().custom_metadata_map
        if METADATA_KEY not in metadata:
            raise GlyphlineError(f"{name} is not a glyphline model. {advice}")
        self.info = ExportedInfo.parse(metadata[METADATA_KEY], name)
        self.alphabet = self.info.as_alphabet()
        if intact and INT8_KEY in metadata:  # without a checksum, the graph may have been changed
            self._session = session_of(zlib.decompress(base64.b64decode(metadata[INT8_KEY])))
        self.locator = None
        if self.info.locator:
            try:
                self.locator_graph = base64.b64decode(metadata[LOCATOR_KEY])
                self.locator = load_locator(self.locator_graph, self.info.locator)
            except Exception as error:
                raise GlyphlineError(f"{name} has lost its locator. Export it again.") from error

    def __reduce__(self) -> tuple[Callable[[bytes], "OnnxModel"], tuple[bytes]]:
        """A session cannot be pickled, so it is made again from the file's bytes."""
        return _unpickled, (self.content,)

    def default_search(self, beam_width: int | None = None, top: int = 1) -> Search:
        """A search with the pattern or the format prior that the file holds."""
        alphabet, usual = self.alphabet, self.info.usual_format
        search = Search(
            alphabet.topology, allowed_texts(alphabet, self.info.pattern), beam_width, top
        )
        if usual and (texts := allowed_texts(alphabet, usual.pattern)):
            search.prefer(texts, usual.odds)
        return search

    def line(self, image: ImageLike, box: BoxLike | None = None) -> Pixels:
        """The text as one level line in the model's colours, at the image's own size."""
        whole = decode(image, self.info.preprocessing.bit_depth)
        if box is not None:
            turned = self.info.locator and self.info.locator.turned
            whole = (Box.of(box).as_listed() if turned else Box.of(box)).cut_from(whole)
        return to_pixels(self.info.preprocessing.as_line(in_mode(whole, self.info.channels)))

    def fitted(self, line: Pixels) -> Pixels:
        """At the model's height, as in its records."""
        if len(line) == self.info.height and line.shape[1] <= MAX_WIDTH:
            return line
        return preprocess(to_image(line), self.info.height, self.info.channels)

    def run(self, pixels: Pixels) -> Output:
        """For one image. Images are never padded, so none affects another."""
        names = [OUTPUT, NOVELTY] if self.tests_novelty else [OUTPUT]
        return Output(*(batch[0] for batch in self._session.run(names, {INPUT: pixels[None]})))

    def log_probs(self, pixels: Pixels) -> NDArray[np.float32]:
        return self.run(pixels).log_probs


@lru_cache(2)  # a pool's worker may be sent the same reader with every image
def _unpickled(content: bytes) -> OnnxModel:
    return OnnxModel(content, "The pickled model")


def load_model(model: str) -> OnnxModel:
    """By its path, or by its address in the MLflow registry."""
    if not model.startswith("models:/"):
        return OnnxModel(Path(model))
    try:
        from glyphline.tracking.download import download_model
    except ModuleNotFoundError as error:
        raise GlyphlineError(
            f"Loading {model} needs MLflow. Run `pip install mlflow`, or name an .onnx file."
        ) from error
    with tempfile.TemporaryDirectory() as folder:
        return OnnxModel(download_model(model, Path(folder)), name=model)


def load_locator(graph: bytes, info: LocatorInfo) -> Locator:
    return Locator(runner_of(graph), info)


def runner_of(graph: bytes) -> Callable[[Pixels], NDArray[np.float32]]:
    """From one image to the first output for it."""
    session = session_of(graph)
    return lambda pixels: session.run(None, {INPUT: pixels[None]})[0][0]


def session_of(graph: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # one line is too small to share out
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def is_intact(content: bytes) -> bool | None:
    """Whether a file matches its checksum. None if it has none, as in earlier releases."""
    if (start := content.rfind(_CHECKSUM_ENTRY_START)) < 0:
        return None
    end, whole = start + len(_CHECKSUM_ENTRY_START) + _CHECKSUM_DIGITS, memoryview(content)
    digest = hashlib.sha256(whole[:start])
    digest.update(whole[end:])
    return digest.hexdigest().encode() == content[end - _CHECKSUM_DIGITS : end]
