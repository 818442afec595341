import numpy as np
import pytest

from glyphline.core.quiet_tensorflow import tf
from glyphline.model.network import (
    build_base_network,
    build_network,
    logits_without_padding,
    with_standard_layers,
)
from glyphline.model.shapes import frame_count


@pytest.mark.parametrize(
    ("height", "frame_width", "size"),
    [(4, 1, "small"), (19, 2, "small"), (32, 4, "medium"), (44, 8, "large")],
)
def test_an_image_gives_the_same_frames_alone_and_padded(height, frame_width, size):
    network, rng = build_network(height, 3, 5, frame_width, size), np.random.default_rng(0)
    images, widths = rng.integers(0, 256, (4, height, 70, 3), np.uint8), [1, 30, 33, 70]
    network(images, training=True)  # so that batch norm shifts what a plain zero would become
    padded = logits_without_padding(network, tf.constant(images), tf.constant(widths))
    for at, width in enumerate(widths):
        alone = network(images[:, :, :width])[at]
        assert alone.shape == (frame_count(width, frame_width), 5)
        np.testing.assert_allclose(padded[at, : len(alone)], alone, atol=1e-5)
    assert np.abs(network(images)[1] - padded[1])[: frame_count(30, frame_width)].max() > 1e-3


def test_fused_batch_norm_acts_as_the_standard_layer_that_is_saved():
    fused = build_network(16, 1, 5, 4)
    standard = with_standard_layers(fused)
    assert all(type(layer).__module__.startswith("keras.") for layer in standard.layers)
    images = np.random.default_rng(0).integers(0, 256, (32, 16, 128, 1), np.uint8)
    for training in (True, False):
        expected = standard(images, training=training)
        np.testing.assert_allclose(fused(images, training=training), expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(
    ("height", "cell"), [(4, (1, 1)), (24, (3, 3)), (32, (4, 4)), (31, (4, 5)), (48, (6, 2))]
)
def test_the_bases_network_ignores_padding_and_polarity(height, cell):
    network, rng = build_base_network(height, 3, 5, cell), np.random.default_rng(0)
    images, widths = rng.integers(0, 256, (4, height, 70, 3), np.uint8), [2, 31, 33, 70]
    network(images, training=True)
    padded = logits_without_padding(network, tf.constant(images), tf.constant(widths))
    for at, width in enumerate(widths):
        alone = network(images[:, :, :width])[at]
        assert alone.shape == (frame_count(width, cell[1]), 5)
        np.testing.assert_allclose(padded[at, : len(alone)], alone, atol=1e-4)
    np.testing.assert_allclose(network(255 - images), network(images), atol=1e-4)
