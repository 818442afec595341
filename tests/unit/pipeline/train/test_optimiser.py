import numpy as np
import pytest

from glyphline.core.quiet_tensorflow import tf
from glyphline.pipeline.train.optimiser import Schedule, orthogonalised


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muon_evens_out_singular_values_and_keeps_their_directions(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), False)
    matrix = (left * np.geomspace(50, 1, 8)) @ right
    values = left.T @ orthogonalised(tf.constant(matrix, tf.float32)).numpy() @ right.T
    np.testing.assert_allclose(values, 0.9 * np.eye(8), atol=0.35)
    np.testing.assert_allclose(values - np.diag(values.diagonal()), 0, atol=1e-3)


@pytest.mark.parametrize("steps", [1, 2, 9, 1000])
def test_every_step_of_a_schedule_has_a_rate(steps):
    rates = [Schedule.of(steps, 0.01, 100).rate(step) for step in range(1, steps + 1)]
    assert 0 < min(rates) <= max(rates) <= 0.01
