from itertools import groupby, product

import numpy as np
import pytest

from glyphline.learning import ctc
from glyphline.quiet_tensorflow import tf

LABELS, FRAMES = ([1, 1], [2]), (5, 3)
LOGITS = np.random.default_rng(0).normal(0, 2, (2, 5, 3)).astype(np.float32)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


def by_enumeration(label, scores):
    """The label's probability, and each class's share of its alignments in each frame."""
    weights = np.zeros(scores.shape)
    frames = range(len(scores))
    for path in product(range(3), repeat=len(scores)):
        if [symbol for symbol, _ in groupby(path) if symbol] == label:
            weights[frames, path] += softmax(scores)[frames, path].prod()
    return weights[0].sum(), weights / weights[0].sum()


@pytest.mark.parametrize("trust", [0, 0.3, 1, 7])
def test_the_loss_is_true_and_the_gradient_follows_the_softened_alignments(trust):
    labels = tf.ragged.constant(LABELS).to_sparse()
    losses, gradient = ctc.losses_and_gradient(
        labels, tf.constant(LOGITS), tf.constant(FRAMES), tf.constant(trust, tf.float32)
    )
    for at, (label, count) in enumerate(zip(LABELS, FRAMES, strict=True)):
        own = LOGITS[at, :count]
        shares = by_enumeration(label, own * min(trust, 1))[1]
        assert float(losses[at]) == pytest.approx(-np.log(by_enumeration(label, own)[0]), rel=1e-4)
        np.testing.assert_allclose(gradient[at, :count], softmax(own) - shares, atol=1e-5)
        assert not gradient[at, count:].numpy().any()
