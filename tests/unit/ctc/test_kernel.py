"""Stand-ins behave as cuDNN is reported to. The CPU kernel's fault is its own."""

import numpy as np
import pytest

from glyphline import ctc_loss
from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc import loss
from glyphline.ctc.loss import LossOptions
from glyphline.pipeline.train.ctc_model import losses_and_gradient

LABELS, FRAMES = [[1, 1, 2], [4], [3, 2]], [12, 5, 9]
LOGITS = np.random.default_rng(0).normal(size=(12, 3, 5)).astype(np.float32)
REAL = loss.native_losses


def of_public(labels=LABELS, logits=LOGITS, frames=FRAMES, **options):
    with tf.GradientTape() as tape:
        tape.watch(scores := tf.constant(logits))
        losses = ctc_loss(labels, scores, frames, **options)
        weighted = losses * [1.0, 2.0, 3.0][: len(labels)]
    return losses, tape.gradient(weighted, scores)


def of_training(scale):
    labels, logits = tf.ragged.constant(LABELS).to_sparse(), LOGITS.transpose(1, 0, 2)
    given = labels, tf.constant(logits), tf.constant(FRAMES), tf.constant(scale), LossOptions()
    return tf.function(losses_and_gradient, autograph=False)(*given)


def corrupting(corrupt):
    def stand_in(labels, logits, frames, topology):
        @tf.custom_gradient
        def faulty(logits):
            with tf.GradientTape() as tape:
                tape.watch(apart := tf.stop_gradient(logits))
                losses = REAL(labels, apart, frames, topology)
            losses, gradient = corrupt(losses, tape.gradient(losses, apart), frames)
            return losses, lambda upstream: gradient * upstream[None, :, None]

        return faulty(logits)

    return stand_in


def rubbish_past_the_end(losses, gradient, frames):
    own = tf.transpose(tf.sequence_mask(frames, 12))[..., None]
    return losses, tf.where(own, gradient, [np.nan, 1e30, 7, np.inf, -3])


def nan_in_a_loss(losses, gradient, _):
    return losses * [1, np.nan, 1], gradient * tf.constant([1, 0, 1.0])[:, None]


def nan_in_a_gradient(losses, gradient, _):
    return losses, gradient * tf.constant([np.nan, 1, np.nan])[:, None]


@pytest.mark.parametrize("corrupt", [rubbish_past_the_end, nan_in_a_loss, nan_in_a_gradient])
@pytest.mark.parametrize(
    "compute",
    [
        of_public,
        lambda: of_public(ctc_merge_repeated=False, labels=[[1, 1, 2], [0], [3, 2]], blank_index=4),
        lambda: of_training(1.0),
        lambda: of_training(0.3),
    ],
)
def test_a_faulty_kernel_changes_no_loss_or_gradient(monkeypatch, caplog, corrupt, compute):
    expected = compute()
    monkeypatch.setattr(loss, "native_losses", corrupting(corrupt))
    monkeypatch.setattr(loss.log, "warning", (said := []).append)
    loss._warn_once.cache_clear()
    for _ in range(2):
        for found, wanted in zip(compute(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4, equal_nan=False)
    assert len(said) == (corrupt is not rubbish_past_the_end)


def test_with_a_gpu_the_kernel_never_gets_a_label_of_256(monkeypatch):
    def limited(labels, *rest):
        assert labels.dense_shape[1] < 256
        return REAL(labels, *rest)

    rng = np.random.default_rng(0)
    given = [[1, 2] * 128, [3]], rng.normal(size=(400, 2, 5)).astype(np.float32), [400, 7]
    expected = of_public(*given)
    monkeypatch.setattr(loss, "native_losses", limited)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])
    for found, wanted in zip(of_public(*given), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("gap", [90, 200, 10_000])
def test_logits_that_rule_a_label_out_give_a_finite_loss_and_pull_towards_it(gap):
    losses, gradient = of_public([[1]], np.array([[[0, -gap, 0]]], np.float32), [1])
    assert float(losses[0]) == pytest.approx(gap + np.log(2))
    np.testing.assert_allclose(gradient[0, 0], [0.5, -1, 0.5], atol=1e-6)


def test_a_broken_network_still_shows():
    assert np.isnan(of_public([[1]], np.array([[[0, np.nan, 0]]], np.float32), [1])[0][0])
