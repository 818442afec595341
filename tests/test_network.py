import numpy as np
import pytest
from support import plain_records

from glyphline.alphabet import Alphabet
from glyphline.learning.feed import validation_batches
from glyphline.learning.frames import frame_count
from glyphline.learning.fused_norm import with_standard_layers
from glyphline.learning.job import Job
from glyphline.learning.muon import orthogonalised
from glyphline.learning.network import build_network
from glyphline.learning.padding import logits_without_padding
from glyphline.learning.settings import TrainSettings
from glyphline.quiet_tensorflow import tf
from glyphline.reading.onnx_model import OnnxModel
from glyphline.scores import score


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


@pytest.mark.slow
def test_validation_on_mixed_widths_scores_as_the_exported_file_does(project):
    model, alphabet = OnnxModel(project / "model.onnx"), Alphabet("0123457")
    outputs = [
        (text, model.log_probs(pixels))
        for text, pixels in plain_records(project / "records", "val").values()
    ]
    job = Job(project / "records", TrainSettings(start_from=project / "keras"))
    one_bucket = validation_batches([project / "records/val-00000.tfrecord"], job.manifest, [999])
    measured = job.trainer().validate(one_bucket)
    losses = [-np.log(alphabet.probability(text, scores)) for text, scores in outputs]
    assert measured.loss == pytest.approx(np.mean(losses), rel=1e-2)
    assert measured.score == score([(text, alphabet.decode(scores)) for text, scores in outputs])


def test_fused_batch_norm_acts_as_the_standard_layer_that_is_saved():
    fused = build_network(16, 1, 5, 4)
    standard = with_standard_layers(fused)
    assert all(type(layer).__module__.startswith("keras.") for layer in standard.layers)
    images = np.random.default_rng(0).integers(0, 256, (32, 16, 128, 1), np.uint8)
    for training in (True, False):
        expected = standard(images, training=training)
        np.testing.assert_allclose(fused(images, training=training), expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muon_evens_out_singular_values_and_keeps_their_directions(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), False)
    matrix = (left * np.geomspace(50, 1, 8)) @ right
    values = left.T @ orthogonalised(tf.constant(matrix, tf.float32)).numpy() @ right.T
    np.testing.assert_allclose(values, 0.9 * np.eye(8), atol=0.35)
    np.testing.assert_allclose(values - np.diag(values.diagonal()), 0, atol=1e-3)
