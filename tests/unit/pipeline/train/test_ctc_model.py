import numpy as np
import pytest
from brute_force import loss_gradient, probabilities, softmax

from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc.loss import LossOptions
from glyphline.pipeline.train.ctc_model import examples, losses_and_gradient

LABELS, FRAMES = ((1, 1), (2,)), (5, 3)
LOGITS = np.random.default_rng(0).normal(0, 2, (2, 5, 3)).astype(np.float32)


@pytest.mark.parametrize("scale", [0, 0.3, 1, 7])
def test_the_loss_is_true_and_the_gradient_follows_the_softened_alignments(scale):
    labels = tf.ragged.constant(LABELS).to_sparse()
    losses, gradient = losses_and_gradient(
        labels,
        tf.constant(LOGITS),
        tf.constant(FRAMES),
        tf.constant(scale, tf.float32),
        LossOptions(),
    )
    for at, (label, count) in enumerate(zip(LABELS, FRAMES, strict=True)):
        own = LOGITS[at, :count]
        scaled = own * min(scale, 1)
        shares = softmax(scaled) - loss_gradient(scaled, label, 0)
        assert float(losses[at]) == pytest.approx(-np.log(probabilities(own, 0)[label]), rel=1e-4)
        np.testing.assert_allclose(gradient[at, :count], softmax(own) - shares, atol=1e-5)
        assert not gradient[at, count:].numpy().any()


def test_the_examples_to_show_do_not_depend_on_the_order_of_the_batches():
    keys = [f"{number}.png" for number in range(300)]
    shown = examples(keys, str)
    assert shown == examples(reversed(keys), str) != keys[: len(shown)]
