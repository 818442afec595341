"""The CTC loss with TensorFlow's three options, guarded against the faults of its kernels.

Two of the options only change the labels, and are applied here. So everything goes through
`tf.nn.ctc_loss`, and can run on a GPU, unless repeated outputs are not to be merged.

cuDNN leaves the gradient past a sample's last frame as it found it, can give NaN, and takes no
label of 256 classes. The CPU kernel gives `inf` once the logits rule a label out by about 88. So
the gradient is masked, and a sample that fails is recomputed in float64 with NumPy.
"""

import logging
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc.alphabet import BLANK
from glyphline.ctc.checks import CtcError, blank_class, check_logits, check_per_sample
from glyphline.ctc.topology import CtcTopology

log = logging.getLogger(__name__)

_MAX_CUDNN_LABEL_LENGTH = 255


class LossOptions(NamedTuple):
    collapse_repeated: bool = False
    merge_repeated: bool = True
    ignore_too_long: bool = False


def ctc_loss(
    labels: Any,
    logits: Any,
    lengths: Any = None,
    *,
    blank_index: int = BLANK,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tf.Tensor:
    """Each sample's negative log-probability, [batch]. `tf.GradientTape` gives its gradient.

    `logits` are [time, batch, classes], of which each sample has `lengths` [batch] frames.
    `labels` are rows of class numbers: lists, or a ragged or sparse tensor.
    """
    logits = tf.cast(_tensor("logits", logits), tf.float32)
    check_logits(logits.shape)
    time, batch, _ = tf.unstack(tf.shape(logits))
    lengths = tf.fill([batch], time) if lengths is None else _tensor("lengths", lengths)
    check_per_sample("lengths", lengths.shape, 1, logits.shape)
    rows = _rows(labels)
    check_per_sample("labels", rows.shape, 2, logits.shape)
    if not (lengths.dtype.is_integer and rows.dtype.is_integer):
        raise CtcError("labels and lengths must be whole numbers.")
    lengths, rows = tf.cast(lengths, tf.int32), tf.cast(rows, tf.int32)

    class_count = logits.shape[2]
    blank = blank_class(blank_index, class_count)
    options = LossOptions(
        preprocess_collapse_repeated, ctc_merge_repeated, ignore_longer_outputs_than_inputs
    )
    _require(time * batch > 0, "logits must have at least one frame and one sample.")
    _require((lengths >= 0) & (lengths <= time), "lengths must be from 0 to the logits' frames.")
    _require(
        (rows.values >= 0) & (rows.values < class_count) & (rows.values != blank),
        f"labels must be classes from 0 to {class_count - 1}, other than the blank, {blank}.",
    )
    if not options.ignore_too_long:
        _require(
            _have_enough_frames(rows, lengths, options),
            "A label is too long: it needs a frame for each class, and one between each doubled "
            "pair. ignore_longer_outputs_than_inputs=True gives such samples no loss.",
        )
    # The kernel takes no empty label. Its one path has the blank in every frame.
    empty = rows.row_lengths() == 0
    blanks = tf.transpose(tf.nn.log_softmax(logits)[..., blank])
    all_blank = -tf.reduce_sum(tf.where(tf.sequence_mask(lengths, time), blanks, 0), axis=1)
    labels, frames = with_stand_ins(empty, rows, lengths, blank)
    return tf.where(empty, all_blank, unchecked_losses(labels, logits, frames, blank, options))


def unchecked_losses(
    labels: tf.SparseTensor, logits: tf.Tensor, frames: tf.Tensor, blank: int, options: LossOptions
) -> tf.Tensor:
    """As `ctc_loss`, for arguments that are known to be valid, as in training."""
    if options.ignore_too_long:
        rows = tf.RaggedTensor.from_sparse(labels)
        ignored, strict = (
            ~_have_enough_frames(rows, frames, options),
            options._replace(ignore_too_long=False),
        )
        labels, frames = with_stand_ins(ignored, rows, frames, blank)
        return tf.where(ignored, 0.0, unchecked_losses(labels, logits, frames, blank, strict))
    if options.collapse_repeated:
        labels = _collapsed(tf.RaggedTensor.from_sparse(labels)).to_sparse()
    return guarded_losses(labels, logits, frames, CtcTopology(blank, options.merge_repeated))


def counted_frames(labels: tf.SparseTensor, frames: tf.Tensor, options: LossOptions) -> tf.Tensor:
    """`frames`, with none for a sample that is to be ignored."""
    if not options.ignore_too_long:
        return frames
    return tf.where(
        _have_enough_frames(tf.RaggedTensor.from_sparse(labels), frames, options), frames, 0
    )


def guarded_losses(
    labels: tf.SparseTensor, logits: tf.Tensor, frames: tf.Tensor, topology: CtcTopology
) -> tf.Tensor:
    """[batch], from `logits` [time, batch, classes] in float32."""
    given, given_frames, too_long = labels, frames, tf.zeros_like(frames, tf.bool)
    if tf.config.get_visible_devices("GPU"):
        rows = tf.RaggedTensor.from_sparse(labels)
        too_long = rows.row_lengths() > _MAX_CUDNN_LABEL_LENGTH
        given, given_frames = with_stand_ins(too_long, rows, frames, topology.blank)

    def with_gradient(logits: tf.Tensor) -> tuple[tf.Tensor, Any]:
        with tf.GradientTape() as tape:
            tape.watch(apart := tf.stop_gradient(logits))  # from the caller's own tapes
            losses = native_losses(given, apart, given_frames, topology)
        own_frames = tf.transpose(tf.sequence_mask(frames, tf.shape(logits)[0]))[..., None]
        gradient = tf.where(own_frames, tape.gradient(losses, apart), 0.0)  # 0 times NaN is NaN
        failed = too_long | ~tf.math.is_finite(losses + tf.reduce_sum(gradient, [0, 2]))

        def recomputed() -> list[tf.Tensor]:
            inputs = [losses, gradient, failed, labels.indices[:, 0], labels.values, logits, frames]
            again = tf.numpy_function(
                partial(_recompute_failed, topology), inputs, [tf.float32] * 2, False
            )
            return list(map(tf.ensure_shape, again, (losses.shape, logits.shape)))

        values, slope = tf.cond(tf.reduce_any(failed), recomputed, lambda: [losses, gradient])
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


def _recompute_failed(topology: CtcTopology, *arrays: NDArray[Any]) -> list[NDArray[np.float32]]:
    losses, gradient, failed, owners, labels, logits, frames = arrays
    losses, gradient = losses.copy(), gradient.copy()
    for sample in np.flatnonzero(failed):
        scores = logits[: frames[sample], sample].astype(np.float64)
        if (scores < np.inf).all():  # or the network has broken, and that must show
            _warn_once()
            scores -= np.logaddexp.reduce(scores, 1, keepdims=True)
            own = tuple(labels[owners == sample].tolist())
            losses[sample], gradient[: len(scores), sample] = topology.loss_and_gradient(
                own, scores
            )
        else:
            losses[sample] = np.nan
    return [losses, gradient]


@cache
def _warn_once() -> None:
    log.warning(
        "TensorFlow's CTC kernel failed on a sample. Such samples are recomputed on the CPU, in "
        "float64, which is slower."
    )


def _have_enough_frames(
    rows: tf.RaggedTensor, frames: tf.Tensor, options: LossOptions
) -> tf.Tensor:
    # TensorFlow's own test overlooks the blanks between doubled labels, and gives those `inf`.
    runs = _collapsed(rows).row_lengths()
    needed = runs if options.collapse_repeated else rows.row_lengths()
    if options.merge_repeated:
        needed += needed - runs
    return tf.cast(needed, tf.int32) <= frames


def _collapsed(rows: tf.RaggedTensor) -> tf.RaggedTensor:
    values, row_ids = rows.values, rows.value_rowids()
    doubled = (values[1:] == values[:-1]) & (row_ids[1:] == row_ids[:-1])
    starts = tf.concat([[True], ~doubled], 0)[: tf.size(values)]
    return tf.ragged.boolean_mask(rows, rows.with_values(starts))


def _tensor(name: str, values: Any) -> tf.Tensor:
    try:
        tensor = tf.convert_to_tensor(values)
    except (TypeError, ValueError):
        tensor = None
    if tensor is None or not tensor.dtype.is_numeric:
        raise CtcError(f"{name} must be an array of numbers.")
    return tensor


def _rows(labels: Any) -> Any:
    """Ragged, unless the rank is wrong."""
    if isinstance(labels, tf.SparseTensor):
        return tf.RaggedTensor.from_sparse(labels) if labels.shape.rank == 2 else labels
    if not isinstance(labels, tf.Tensor | tf.RaggedTensor):
        try:
            labels = tf.ragged.constant(labels)
        except (TypeError, ValueError) as error:
            raise CtcError("labels must have rank 2: a row of classes for each sample.") from error
        if isinstance(labels, tf.RaggedTensor) and not labels.flat_values.shape[0]:
            labels = tf.cast(labels, tf.int32)  # with no values, they were taken for floats
    dense = isinstance(labels, tf.Tensor) and labels.shape.rank == 2
    return tf.RaggedTensor.from_tensor(labels) if dense else labels


def _require(holds: tf.Tensor, message: str) -> None:
    if not tf.executing_eagerly():
        tf.debugging.Assert(tf.reduce_all(holds), [message])
    elif not tf.reduce_all(holds):
        raise CtcError(message)
