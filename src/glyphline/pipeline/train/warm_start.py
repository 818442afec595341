"""Starting from an earlier model, whose alphabet and colour may differ from the records'."""

from pathlib import Path

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.core.quiet_tensorflow import keras
from glyphline.ctc.alphabet import Alphabet
from glyphline.model.network import FusedBatchNorm
from glyphline.model.trained import TrainedModel
from glyphline.pipeline.train.transfer import for_alphabet, for_channels
from glyphline.records.manifest import Manifest


class WarmStart:
    def __init__(self, folder: Path, manifest: Manifest, frame_width: int | None) -> None:
        folder = folder.expanduser()
        if not (folder / TrainedModel.FILE).is_file():
            raise GlyphlineError(
                f"train.start_from={folder} is not a folder that `glyphline train` wrote. Name "
                "one, such as a copy of models/keras, or a PP-OCR recogniser, `builtin` or "
                "`scratch`."
            )
        self.trained = TrainedModel.load(folder)
        if self.trained.frozen_sha256:
            raise GlyphlineError(
                f"{folder} is a tuned PP-OCR, which cannot be tuned again. Name the recogniser "
                "itself in train.start_from, with the old labels and the new."
            )
        self._file = self.trained.checked_network(folder)
        self._manifest = manifest
        info = self.trained.info
        if info.height != manifest.height:
            raise GlyphlineError(
                f"{folder} reads images {info.height} high, and the records are "
                f"{manifest.height}. Convert them with convert.height={info.height}."
            )
        if frame_width not in (None, info.frame_width):
            raise GlyphlineError(
                f"{folder} has a frame width of {info.frame_width}. Unset train.frame_width."
            )

    def network(self, alphabet: Alphabet) -> keras.Model:
        """The earlier layers and weights. Only the outputs for new symbols start at random."""
        earlier = keras.saving.load_model(self._file)
        classes = Alphabet(self.trained.info.alphabet).classes
        sources = {symbol: [classes[symbol]] for symbol in alphabet.symbols if symbol in classes}
        first, *_, last = (op for op in earlier.layers if isinstance(op, keras.layers.Conv2D))

        def renewed(layer: keras.Layer) -> keras.Layer:
            config = layer.get_config()
            if isinstance(layer, keras.layers.BatchNormalization):
                return FusedBatchNorm.from_config(config)
            if layer is last:
                config["filters"] = alphabet.class_count
            elif _depends_on_parity(layer):
                config["kernel_size"] = layer.kernel_size[0], layer.kernel_size[1] + 1
            return type(layer).from_config(config)

        shape = self._manifest.height, None, self._manifest.channels
        images = keras.Input(shape, dtype="uint8", name="image")
        network = keras.models.clone_model(earlier, images, clone_function=renewed)
        for old, new in zip(earlier.layers, network.layers, strict=True):
            weights = old.get_weights()
            if _depends_on_parity(old):
                weights[0] = np.pad(weights[0], [(0, 0), (1, 0), (0, 0), (0, 0)])
            if old is first:
                weights[0] = for_channels(weights[0], self._manifest.channels)
            if old is last:
                weights = for_alphabet(weights, new.get_weights(), alphabet, sources)
            new.set_weights(weights)
        return network


def _depends_on_parity(layer: keras.Layer) -> bool:
    """Some stored networks have odd, strided kernels, which shift by whether the width is even.

    Padding would then change their output. One more column, of zeros, ends that.
    """
    strided = isinstance(layer, keras.layers.Conv2D) and layer.strides[1] > 1
    return strided and bool(layer.kernel_size[1] % 2)
