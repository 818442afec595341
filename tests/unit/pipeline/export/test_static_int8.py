import numpy as np
import pytest

from glyphline.core.quiet_tensorflow import keras
from glyphline.model.exporting import reader_as_onnx
from glyphline.model.network import build_base_network, with_standard_layers
from glyphline.pipeline.export.static_int8 import with_channels_first
from glyphline.reading.onnx_model import INPUT, session_of


@pytest.mark.parametrize(
    ("height", "channels", "cell"),
    [(4, 1, (1, 1)), (24, 3, (3, 3)), (32, 1, (4, 4)), (31, 3, (4, 6)), (80, 1, (10, 8))],
)
def test_channels_first_reads_each_image_of_a_batch_the_same(height, channels, cell):
    keras.utils.set_random_seed(0)
    network = with_standard_layers(build_base_network(height, channels, 5, cell))
    noise = np.random.default_rng(0).random((height, 70, channels)) ** 3
    dark, faint, blank = 255 * noise, 200 - 12 * noise, np.full_like(noise, 90)
    images = np.stack([dark, 255 - dark, faint, blank]).astype(np.uint8)
    for _ in range(20):  # so that batch norm keeps the differences between images
        network(images, training=True)
    faster = with_channels_first(converted := reader_as_onnx(network), cell)
    assert len(faster.graph.node) < len(converted.graph.node)
    sessions = [session_of(graph.SerializeToString()) for graph in (faster, converted)]
    for width in 2, 31, 32, 33, 70:
        found, expected = (each.run(None, {INPUT: images[:, :, :width]})[0] for each in sessions)
        np.testing.assert_allclose(found, expected, atol=0.01)
    assert np.abs(found[0] - found[2]).max() > 0.1
