"""The built-in base as it is stored in the package. `docs/base.md` is its model card."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FILE = Path(__file__).with_name("builtin.npz")


class Base(NamedTuple):
    alphabet: str
    weights: Sequence[NDArray[np.float32]]  # of `build_base_network`, for grey images

    @property
    def sha256(self) -> str:
        return hashlib.sha256(b"".join(weight.tobytes() for weight in self.weights)).hexdigest()

    @classmethod
    def load(cls, file: Path = FILE) -> "Base":
        with np.load(file) as stored:
            count = len(stored.files) - 1
            weights = [stored[f"arr_{at}"].astype(np.float32) for at in range(count)]
            return cls(str(stored["alphabet"]), weights)

    def save(self, file: Path) -> None:
        """Kernels take half the room as float16. Batch norm's variances would overflow it."""
        weights = [w.astype(np.float16) if w.ndim > 1 else w for w in self.weights]
        np.savez_compressed(file, *weights, alphabet=self.alphabet)
