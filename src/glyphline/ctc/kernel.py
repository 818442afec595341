"""TensorFlow's CTC kernels, with what they get wrong put right.

cuDNN leaves the gradient past a sample's last frame as it found it, can give NaN, and takes no
label of 256 classes. The CPU's gives `inf` once logits rule a label out by about 88. So the
gradient is masked, and a sample that fails is worked out again, in float64 with NumPy.
"""

import logging
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc.topology import CtcTopology

log = logging.getLogger(__name__)

_LONGEST_FOR_CUDNN = 255


def guarded_losses(
    labels: tf.SparseTensor, logits: tf.Tensor, frames: tf.Tensor, topology: CtcTopology
) -> tf.Tensor:
    """[batch], from `logits` [time, batch, classes] in float32."""
    given, given_frames, too_long = labels, frames, tf.zeros_like(frames, tf.bool)
    if tf.config.get_visible_devices("GPU"):
        rows = tf.RaggedTensor.from_sparse(labels)
        too_long = rows.row_lengths() > _LONGEST_FOR_CUDNN
        given, given_frames = with_stand_ins(too_long, rows, frames, topology.blank)

    def with_gradient(logits: tf.Tensor) -> tuple[tf.Tensor, Any]:
        with tf.GradientTape() as tape:
            tape.watch(apart := tf.stop_gradient(logits))  # from the caller's own tapes
            losses = native_losses(given, apart, given_frames, topology)
        own_frames = tf.transpose(tf.sequence_mask(frames, tf.shape(logits)[0]))[..., None]
        gradient = tf.where(own_frames, tape.gradient(losses, apart), 0.0)  # 0 times NaN is NaN
        failed = too_long | ~tf.math.is_finite(losses + tf.reduce_sum(gradient, [0, 2]))

        def mended() -> list[tf.Tensor]:
            inputs = [losses, gradient, failed, labels.indices[:, 0], labels.values, logits, frames]
            again = tf.numpy_function(partial(_again, topology), inputs, [tf.float32] * 2, False)
            return list(map(tf.ensure_shape, again, (losses.shape, logits.shape)))

        values, slope = tf.cond(tf.reduce_any(failed), mended, lambda: [losses, gradient])
        return values, lambda upstream: slope * upstream[None, :, None]

    return tf.custom_gradient(with_gradient)(logits)


def native_losses(
    labels: tf.SparseTensor, logits: tf.Tensor, frames: tf.Tensor, topology: CtcTopology
) -> tf.Tensor:
    """Sparse labels select the native kernel, which on a GPU is cuDNN's."""
    blank = topology.blank
    if topology.merge_repeated:
        return tf.nn.ctc_loss(labels, logits, None, logit_length=frames, blank_index=blank)
    # Only the first API has this option, and there the blank is the last class.
    order = [*range(blank), *range(blank + 1, logits.shape[2]), blank]
    shifted = labels.with_values(labels.values - tf.cast(labels.values > blank, tf.int32))
    return tf.compat.v1.nn.ctc_loss(
        shifted, tf.gather(logits, order, axis=2), frames, ctc_merge_repeated=False
    )


def with_stand_ins(
    chosen: tf.Tensor, rows: tf.RaggedTensor, frames: tf.Tensor, blank: int
) -> tuple[tf.SparseTensor, tf.Tensor]:
    """The `chosen` samples get one label and one frame, which any kernel takes."""
    kept = tf.ragged.boolean_mask(rows, rows.with_values(~tf.gather(chosen, rows.value_rowids())))
    counts = tf.cast(chosen, tf.int64)
    stand_ins = tf.fill([tf.reduce_sum(counts)], int(blank == 0))
    labels = tf.concat([kept, tf.RaggedTensor.from_row_lengths(stand_ins, counts)], axis=1)
    return labels.to_sparse(), tf.where(chosen, 1, frames)


def _again(topology: CtcTopology, *arrays: NDArray[Any]) -> list[NDArray[np.float32]]:
    losses, gradient, failed, owners, labels, logits, frames = arrays
    losses, gradient = losses.copy(), gradient.copy()
    for sample in np.flatnonzero(failed):
        scores = logits[: frames[sample], sample].astype(np.float64)
        if (scores < np.inf).all():  # or the network has broken, and that must show
            _say_once()
            scores -= np.logaddexp.reduce(scores, 1, keepdims=True)
            own = tuple(labels[owners == sample].tolist())
            losses[sample], gradient[: len(scores), sample] = topology.loss_and_gradient(
                own, scores
            )
        else:
            losses[sample] = np.nan
    return [losses, gradient]


@cache
def _say_once() -> None:
    log.warning(
        "TensorFlow's CTC kernel failed on a sample. Such samples are worked out on the CPU, in "
        "float64, which is slower."
    )
