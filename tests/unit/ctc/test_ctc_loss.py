from itertools import groupby, product

import numpy as np
import pytest
from brute_force import loss_gradient, probabilities, random_case

from glyphline import GlyphlineError, ctc_loss
from glyphline.core.quiet_tensorflow import tf

LOGITS = np.random.default_rng(0).normal(size=(4, 2, 3)).astype(np.float32)


def with_gradient(labels, logits, *arguments, **options):
    logits = tf.constant(logits)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        losses = ctc_loss(labels, logits, *arguments, **options)
    return losses.numpy(), tape.gradient(losses, logits).numpy()


@pytest.mark.slow
@pytest.mark.parametrize(("collapse", "merge"), list(product([False, True], repeat=2)))
@pytest.mark.parametrize("seed", range(25))
def test_loss_and_gradient_equal_those_of_every_path_written_out(seed, collapse, merge):
    logits, lengths, blank = random_case(seed)
    rng, classes = np.random.default_rng(seed), np.delete(range(logits.shape[2]), blank)
    labels = [rng.choice(classes, rng.integers(5)).tolist() for _ in lengths]
    options = {
        "blank_index": blank,
        "preprocess_collapse_repeated": collapse,
        "ctc_merge_repeated": merge,
    }
    losses, gradient = with_gradient(
        labels, logits, lengths, ignore_longer_outputs_than_inputs=True, **options
    )
    all_fit = True
    for at, (label, length) in enumerate(zip(labels, lengths, strict=True)):
        target = tuple(one for one, _ in groupby(label)) if collapse else tuple(label)
        own, expected = logits[:length, at], np.zeros(logits[:, at].shape)
        if chance := probabilities(own, blank, merge).get(target):
            expected[:length] = loss_gradient(own, target, blank, merge)
        all_fit &= bool(chance)
        assert losses[at] == pytest.approx(-np.log(chance) if chance else 0, rel=1e-4, abs=1e-5)
        np.testing.assert_allclose(gradient[:, at], expected, atol=1e-4)
    if all_fit:
        np.testing.assert_array_equal(ctc_loss(labels, logits, lengths, **options), losses)
    else:
        with pytest.raises(GlyphlineError, match="too long"):
            ctc_loss(labels, logits, lengths, **options)


def test_the_defaults_go_through_tf_nn_ctc_loss_with_sparse_labels(monkeypatch):
    real, seen = tf.nn.ctc_loss, []
    monkeypatch.setattr(tf.nn, "ctc_loss", lambda *a, **k: seen.append(a[0]) or real(*a, **k))
    ctc_loss([[1, 2], [2]], LOGITS)
    assert [type(labels) for labels in seen] == [tf.SparseTensor]


def test_labels_may_come_in_any_form_and_inside_a_graph():
    rows = [[1, 2], [2, 2]]
    expected, ragged = ctc_loss(rows, LOGITS), tf.ragged.constant(rows)
    for labels in np.array(rows), tf.constant(rows), ragged, ragged.to_sparse():
        np.testing.assert_array_equal(ctc_loss(labels, LOGITS), expected)
    specs = [tf.RaggedTensorSpec([None, None], tf.int32), tf.TensorSpec([None, None, 3])]
    in_graph = tf.function(lambda labels, logits: ctc_loss(labels, logits), input_signature=specs)
    np.testing.assert_allclose(in_graph(ragged, LOGITS), expected)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too long"):
        in_graph(ragged, LOGITS[:2])


@pytest.mark.parametrize(
    ("labels", "logits", "lengths", "message"),
    [
        ([[1], [1]], LOGITS[0], None, "logits must have rank 3"),
        ([[1]], LOGITS, None, "labels has a batch of 1, and logits one of 2"),
        ([1, 1], LOGITS, None, "labels must have rank 2"),
        ([[1], [1]], LOGITS, [4], "lengths has a batch of 1"),
        ([[1], [1]], LOGITS, [[4, 4]], "lengths must have rank 1"),
        ([[1], [1]], LOGITS, [4, 5], "lengths must be from 0"),
        ([[1], [0]], LOGITS, None, "other than the blank"),
        ([[1], [3]], LOGITS, None, "classes from 0 to 2"),
        ([[1.5], [1]], LOGITS, None, "whole numbers"),
        (["a", "b"], LOGITS, None, "rank 2"),
        ([[1], [1]], "text", None, "array of numbers"),
    ],
)
def test_a_wrong_argument_is_named(labels, logits, lengths, message):
    with pytest.raises(GlyphlineError, match=message):
        ctc_loss(labels, logits, lengths)
