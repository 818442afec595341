"""Carrying a network's first and last layer over to other colours and another alphabet."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from glyphline.ctc.alphabet import BLANK, Alphabet

Weights = list[NDArray[np.float32]]

_GREY_MIX = np.array([0.299, 0.587, 0.114], np.float32)  # Pillow's, of red, green and blue


def for_channels(kernel: NDArray[np.float32], channels: int) -> NDArray[np.float32]:
    if kernel.shape[2] == channels:
        return kernel
    return kernel.sum(2, keepdims=True) if channels == 1 else kernel * _GREY_MIX[:, None]


def for_alphabet(
    old: Weights, new: Weights, alphabet: Alphabet, sources: Mapping[str, Sequence[int]]
) -> Weights:
    """The kernel and bias `new`, with the mean of each symbol's `sources` among those of `old`."""
    for source, target in zip(old, new, strict=True):
        # A new symbol starts as the average one: as unlikely, where there is no character.
        target += np.delete(source, BLANK, -1).mean(-1, keepdims=True)
        target[..., BLANK] = source[..., BLANK]
        for symbol, classes in sources.items():
            target[..., alphabet.classes[symbol]] = source[..., classes].mean(-1)
    return new
