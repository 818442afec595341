"""Starting from the built-in base, for any alphabet, colour and height."""

from glyphline.core.quiet_tensorflow import keras
from glyphline.ctc.alphabet import Alphabet
from glyphline.model.base import Base
from glyphline.model.network import build_base_network
from glyphline.pipeline.train.transfer import for_alphabet, for_channels
from glyphline.records.manifest import Manifest

_FROZEN = 2  # convolutions. They see little but edges, and take a third of a step's time.


def base_network(
    base: Base, manifest: Manifest, cell: tuple[int, int], folds_case: bool, frozen: bool
) -> keras.Model:
    """With `folds_case`, a letter that the alphabet has in one case starts as both."""
    alphabet, classes = Alphabet(manifest.alphabet), Alphabet(base.alphabet).classes
    sources = {}
    for symbol in filter(classes.__contains__, alphabet.symbols):
        both = folds_case and symbol.swapcase() not in alphabet.classes
        sources[symbol] = [classes[symbol], classes[symbol.swapcase() if both else symbol]]

    network = build_base_network(manifest.height, manifest.channels, alphabet.class_count, cell)
    first, *inner, kernel, bias = base.weights
    last = for_alphabet([kernel, bias], network.get_weights()[-2:], alphabet, sources)
    network.set_weights([for_channels(first, manifest.channels), *inner, *last])
    if frozen:
        for layer in [layer for layer in network.layers if layer.weights][: 2 * _FROZEN]:
            layer.trainable = False  # a convolution, or its batch norm
    return network
