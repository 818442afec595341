"""The built-in base and locator: their stored weights, and running them without TensorFlow."""

import hashlib
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from threadpoolctl import ThreadpoolController

from glyphline.ctc.alphabet import Alphabet
from glyphline.images.decoding import Pixels
from glyphline.model.shapes import BASE_FRAME_WIDTH, BASE_HEIGHT, BASE_POOLS
from glyphline.reading.locator import Locator
from glyphline.reading.spotting import ANY_TEXT

FILE = Path(__file__).with_name("builtin.npz")
LOCATOR_FILE = FILE.with_name("locator.npz")  # the weights of `build_locator`

_Values = NDArray[np.float32]  # [rows, columns, features]

_EPSILON = 1e-3
_PIXELS_PER_CHARACTER = 2.5 * BASE_FRAME_WIDTH  # at least
_MIN_WIDTH, _MAX_WIDTH = 16, 512

# NumPy parses each array's header with `ast`, which is not thread-safe in early releases of
# Python 3.11 (CPython issue 106905).
_loading = threading.RLock()


class Base(NamedTuple):
    alphabet: str
    weights: Sequence[NDArray[np.float32]]  # of `build_base_network`, for grey images

    @property
    def sha256(self) -> str:
        return hashlib.sha256(b"".join(weight.tobytes() for weight in self.weights)).hexdigest()

    @classmethod
    def load(cls, file: Path = FILE) -> "Base":
        with _loading, np.load(file) as stored:
            return cls(str(stored["alphabet"]), load_weights(file))

    def save(self, file: Path) -> None:
        save_weights(file, self.weights, alphabet=self.alphabet)


def load_weights(file: Path | IO[bytes]) -> list[NDArray[np.float32]]:
    with _loading, np.load(file) as stored:
        return [stored[name].astype(np.float32) for name in stored if name.startswith("arr_")]


def save_weights(file: Path | IO[bytes], weights: Sequence[NDArray[Any]], **facts: Any) -> None:
    """Kernels take half the room as float16. Batch norm's variances would overflow it."""
    np.savez_compressed(
        file, *(w.astype(np.float16) if w.ndim > 1 else w for w in weights), **facts
    )


class BaseReader:
    """In NumPy, as `convert` and `label` must not wait for TensorFlow.

    It follows `build_base_network`, and a test holds the two together.
    """

    def __init__(self, base: Base) -> None:
        self.alphabet = Alphabet(base.alphabet)
        *inner, self._kernel, self._bias = base.weights
        self._threads, self._layers = ThreadpoolController(), _with_batch_norms(inner)

    def read(self, image: Image.Image) -> tuple[str, float]:
        """The greedy text, and its probability."""
        scores, topology = self.scores(image), self.alphabet.topology
        labels = topology.labels(scores.argmax(1))
        return self.alphabet.text(labels), float(np.exp(topology.log_probability(labels, scores)))

    def scores(self, image: Image.Image, characters: int = 0) -> _Values:
        """`log_probs` of any image, which is widened if it is too narrow for its `characters`."""
        width = min(max(image.width * BASE_HEIGHT / image.height, _MIN_WIDTH), _MAX_WIDTH)
        size = round(max(width, _PIXELS_PER_CHARACTER * characters)), BASE_HEIGHT
        grey = np.asarray(image.convert("L").resize(size, Image.Resampling.BILINEAR))
        with self._threads.limit(limits=1, user_api="blas"):  # on a busy machine, more only spin
            return self.log_probs(grey)

    def log_probs(self, grey: NDArray[np.uint8]) -> _Values:
        """[frames, classes], of [`BASE_HEIGHT`, width]."""
        x = grey[..., None].astype(np.float32) / 127.5
        x -= x.mean()
        x *= np.sign((x**3).mean() + 1e-9) / np.sqrt(np.square(x).mean() + _EPSILON)
        layers = iter(self._layers)
        for pool, (kernel, scale, shift) in zip(BASE_POOLS, layers, strict=False):
            x = _convolved(x, kernel)
            x = np.maximum((_pooled(x, pool) if pool else x) * scale + shift, 0)
        kernel, scale, shift = next(layers)
        x = np.maximum(_convolved(x, kernel, padded=False) * scale + shift, 0).max(0, keepdims=True)
        for kernel, scale, shift in layers:
            x = x + np.maximum(_convolved(x, kernel) * scale + shift, 0)
        logits = _convolved(x, self._kernel)[0] + self._bias
        return np.asarray(logits - np.logaddexp.reduce(logits, 1, keepdims=True))


@cache
def base_locator() -> Locator:
    """It finds lines of any kind. This follows `build_locator`, as `BaseReader` does the base."""
    *inner, last_kernel, bias = load_weights(LOCATOR_FILE)
    stored = _with_batch_norms(inner)

    def cells(pixels: Pixels) -> _Values:
        layers = iter(stored)

        def block(x: _Values, stride: int = 1) -> _Values:
            kernel, scale, shift = next(layers)
            return np.maximum(_convolved(x, kernel, stride=stride) * scale + shift, 0)

        fine = block(block(block(block(pixels.astype(np.float32) / 127.5 - 1, 2), 2), 2))
        x = block(fine, 2)
        for _ in range(4):
            x = x + block(x)
        x = _doubled(_doubled(block(x)).swapaxes(0, 1)).swapaxes(0, 1)
        return _convolved(block(x + fine), last_kernel) + bias

    return Locator(cells, ANY_TEXT)


def _with_batch_norms(weights: Sequence[_Values]) -> list[tuple[_Values, _Values, _Values]]:
    """Each kernel, with the scale and the shift that follow it."""
    layers = []
    for at in range(0, len(weights), 5):
        kernel, gain, shift, mean, variance = weights[at : at + 5]
        scale = gain / np.sqrt(variance + _EPSILON)
        layers.append((kernel, scale, shift - mean * scale))
    return layers


def _convolved(x: _Values, kernel: _Values, padded: bool = True, stride: int = 1) -> _Values:
    """A stride must divide both sides."""
    rows, columns = kernel.shape[:2]
    if padded:
        x = np.pad(x, [(rows // 2,) * 2, (columns // 2,) * 2, (0, 0)])
    centres = slice(stride - 1, None, stride)
    windows = sliding_window_view(x, kernel.shape[:3])[centres, centres, 0]
    return np.tensordot(windows, kernel, 3)


def _doubled(x: _Values) -> _Values:
    """Twice the rows, by linear interpolation."""
    edged = np.concatenate([x[:1], x, x[-1:]])
    both = np.stack([0.75 * x + 0.25 * edged[:-2], 0.75 * x + 0.25 * edged[2:]], 1)
    return both.reshape(-1, *x.shape[1:])


def _pooled(x: _Values, pool: tuple[int, int]) -> _Values:
    """The last window of each axis may be short."""
    rows, columns = pool
    pooled = x[::rows, ::columns].copy()
    for row, column in np.ndindex(pool):
        others = x[row::rows, column::columns]
        within = pooled[: others.shape[0], : others.shape[1]]
        np.maximum(within, others, out=within)
    return pooled
