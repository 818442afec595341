"""The CTC loss, and a gradient for the first steps that keeps training off its plateau.

CTC pulls each frame towards the alignments that the network already favours. An untrained one can
favour the image's edges, whose frames stand out. If labels have a pattern, it then learns to guess
that pattern there, too far from the text ever to see it, and stalls. So training starts flat, with
every alignment counted alike, and comes to trust the network's own by degrees.
"""

from glyphline.alphabet import BLANK
from glyphline.quiet_tensorflow import tf


def losses(labels: tf.SparseTensor, logits: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
    """[batch], from `logits` [batch, most frames, classes] and each sample's own `frames`."""
    # Sparse labels select the native kernel (cuDNN on a GPU); dense ones are far slower.
    return tf.nn.ctc_loss(
        labels, logits, None, logit_length=frames, logits_time_major=False, blank_index=BLANK
    )


def losses_and_gradient(
    labels: tf.SparseTensor, logits: tf.Tensor, frames: tf.Tensor, trust: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The true losses, and a gradient for `logits` whose alignments come from `trust * logits`.

    At a `trust` of 1, that is the gradient of the losses' sum.
    """

    def exact(scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(scores)
            values = losses(labels, scores, frames)
        return values, tape.gradient(values, scores)

    def softened() -> tf.Tensor:
        # CTC's gradient is the softmax less each class's share of the alignments.
        scores = logits * trust
        shares = tf.nn.softmax(scores) - exact(scores)[1]
        own_frames = tf.sequence_mask(frames, tf.shape(logits)[1], logits.dtype)
        return (tf.nn.softmax(logits) - shares) * own_frames[..., None]

    values, gradient = exact(logits)
    return values, tf.cond(trust < 1, softened, lambda: gradient)
