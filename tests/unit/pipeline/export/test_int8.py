import numpy as np

from glyphline.pipeline.export import int8


def test_passing_errors_on_beats_plain_rounding():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(500, 8)) @ rng.normal(size=(8, 40)) + rng.normal(0, 0.1, (500, 40))
    weights = rng.uniform(-100, 100, (16, 40))
    plain, ours = (
        np.abs(inputs @ (steps - weights).T).mean()
        for steps in (weights.round(), int8._rounded(weights, inputs.T @ inputs))
    )
    assert ours < 0.7 * plain
