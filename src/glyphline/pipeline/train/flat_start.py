"""The CTC loss, and a gradient for the first steps that keeps training off its plateau.

CTC pulls each frame towards the alignments that the network already favours. An untrained one can
favour the image's edges, whose frames stand out. If labels have a pattern, it then learns to guess
that pattern there, too far from the text ever to see it, and stalls. So training starts flat, with
every alignment counted alike, and comes to trust the network's own by degrees.
"""

from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc.alphabet import BLANK
from glyphline.ctc.loss import LossOptions, counted_frames, unchecked_losses


def losses(
    labels: tf.SparseTensor, logits: tf.Tensor, frames: tf.Tensor, options: LossOptions
) -> tf.Tensor:
    """[batch], from `logits` [batch, most frames, classes] and each sample's own `frames`."""
    return unchecked_losses(labels, tf.transpose(logits, [1, 0, 2]), frames, BLANK, options)


def losses_and_gradient(
    labels: tf.SparseTensor,
    logits: tf.Tensor,
    frames: tf.Tensor,
    alignment_scale: tf.Tensor,
    options: LossOptions,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The true losses, and a gradient for `logits` whose alignments come from scaled logits.

    At an `alignment_scale` of 1, that is the gradient of the losses' sum.
    """

    def exact(scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(scores)
            values = losses(labels, scores, frames, options)
        return values, tape.gradient(values, scores)

    def softened() -> tf.Tensor:
        # CTC's gradient is the softmax less each class's share of the alignments.
        scores = logits * alignment_scale
        shares = tf.nn.softmax(scores) - exact(scores)[1]
        counted = counted_frames(labels, frames, options)
        own_frames = tf.sequence_mask(counted, tf.shape(logits)[1], logits.dtype)
        return (tf.nn.softmax(logits) - shares) * own_frames[..., None]

    values, gradient = exact(logits)
    return values, tf.cond(alignment_scale < 1, softened, lambda: gradient)
